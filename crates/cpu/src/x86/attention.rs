//! Attention over one segment, for a tile of queries at a time.
//!
//! Scores and outputs are both sums of a broadcast float times a stored run, taken in index order,
//! so the shape of a tile does not affect them.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use half::f16;
use tokenmill_backend::{CacheShape, CacheType, PAGE_TOKENS};

use super::math::{exp, highest, prefetch_far, total};
use crate::kernels::{SEGMENT, Segment, partial_len};

const TILE: usize = 6;

#[repr(align(64))]
struct Scores<const T: usize>([[f32; SEGMENT]; T]);

/// A number in the cache.
pub(super) trait Stored {
    const TYPE: CacheType;

    unsafe fn load(eight: *const Self) -> __m256;
}

impl Stored for f16 {
    const TYPE: CacheType = CacheType::F16;

    #[inline(always)]
    unsafe fn load(eight: *const Self) -> __m256 {
        _mm256_cvtph_ps(_mm_loadu_si128(eight.cast()))
    }
}

impl Stored for i8 {
    const TYPE: CacheType = CacheType::Int8;

    #[inline(always)]
    unsafe fn load(eight: *const Self) -> __m256 {
        _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(eight.cast())))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn attend<S: Stored>(
    segment: &Segment,
    queries: &[f32],
    visible: &[usize],
    partials: &mut [f32],
) {
    let size = segment.head_size;
    assert!(size.is_multiple_of(16) && segment.pages.len() * PAGE_TOKENS <= SEGMENT);
    let page_bytes = CacheShape { heads: 1, head_size: size }.page_bytes(S::TYPE);
    assert!(segment.pages.iter().all(|page| page.len() == page_bytes));
    assert!(visible.is_sorted() && visible.last() <= Some(&(segment.pages.len() * PAGE_TOKENS)));
    let results = partials.chunks_mut(TILE * partial_len(size));
    for ((queries, visible), partials) in
        queries.chunks(TILE * size).zip(visible.chunks(TILE)).zip(results)
    {
        assert!(queries.len() == visible.len() * size);
        assert!(partials.len() == visible.len() * partial_len(size));
        // Fewer queries take wider runs, to keep enough sums in flight.
        match visible.len() {
            1 => tile::<S, 1, 4>(segment, queries, visible, partials),
            2 => tile::<S, 2, 4>(segment, queries, visible, partials),
            3 => tile::<S, 3, 4>(segment, queries, visible, partials),
            4 => tile::<S, 4, 2>(segment, queries, visible, partials),
            5 => tile::<S, 5, 2>(segment, queries, visible, partials),
            _ => tile::<S, 6, 2>(segment, queries, visible, partials),
        }
    }
}

/// `T` queries, over runs of `W` vectors.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn tile<S: Stored, const T: usize, const W: usize>(
    segment: &Segment,
    queries: &[f32],
    visible: &[usize],
    partials: &mut [f32],
) {
    let (size, slots) = (segment.head_size, visible[T - 1]);
    let mut storage = MaybeUninit::<Scores<T>>::uninit();
    let scores = (&raw mut (*storage.as_mut_ptr()).0).cast::<f32>();

    for first in (0..slots).step_by(8 * W) {
        let page = segment.pages[first / PAGE_TOKENS].as_ptr().cast::<S>();
        let keys = page.add(first % PAGE_TOKENS);
        let mut sums = [[_mm256_setzero_ps(); W]; T];
        let values = page.add(size * PAGE_TOKENS);
        accumulate(&mut sums, (queries.as_ptr(), size), (keys, PAGE_TOKENS), size, values);
        store(&sums, scores.add(first), SEGMENT);
    }
    for query in 0..T {
        let results = &mut partials[query * partial_len(size) + size..];
        let scores = scores.add(query * SEGMENT);
        apply_scales::<S>(segment, 0, scores, slots);
        (results[0], results[1]) = softmax(scores, visible[query], slots);
        apply_scales::<S>(segment, 1, scores, slots);
    }
    let mut first = 0;
    while first + 8 * W <= size {
        weigh::<S, T, W>(segment, scores, slots, first, partials);
        first += 8 * W;
    }
    if first < size {
        weigh::<S, T, 2>(segment, scores, slots, first, partials);
    }
}

/// Multiplies a number per slot by the scale of its key (part 0) or value (part 1), if it has one.
#[inline(always)]
unsafe fn apply_scales<S: Stored>(segment: &Segment, part: usize, numbers: *mut f32, slots: usize) {
    if S::TYPE == CacheType::Int8 {
        for first in (0..slots).step_by(8) {
            let page = segment.pages[first / PAGE_TOKENS].as_ptr();
            let scales = page.add(2 * segment.head_size * PAGE_TOKENS).cast::<f32>();
            let scales = _mm256_loadu_ps(scales.add(part * PAGE_TOKENS + first % PAGE_TOKENS));
            let place = numbers.add(first);
            _mm256_store_ps(place, _mm256_mul_ps(_mm256_load_ps(place), scales));
        }
    }
}

/// Sums the slots' values, from column `first` on, by their weights.
#[inline(always)]
unsafe fn weigh<S: Stored, const T: usize, const W: usize>(
    segment: &Segment,
    weights: *const f32,
    slots: usize,
    first: usize,
    partials: &mut [f32],
) {
    let size = segment.head_size;
    let mut sums = [[_mm256_setzero_ps(); W]; T];
    for (index, slot) in (0..slots).step_by(PAGE_TOKENS).enumerate() {
        let page = segment.pages[index];
        let values = page.as_ptr().cast::<S>().add(size * PAGE_TOKENS + first);
        let upcoming = segment.upcoming.get(index).unwrap_or(&page).as_ptr().cast::<S>();
        let count = PAGE_TOKENS.min(slots - slot);
        let fetch = upcoming.add(first * PAGE_TOKENS);
        accumulate(&mut sums, (weights.add(slot), SEGMENT), (values, size), count, fetch);
    }
    store(&sums, partials.as_mut_ptr().add(first), partial_len(size));
}

/// Adds `factors[row][i] * runs[i]` for `i` below `count`; each comes with its stride. With few
/// rows memory is the limit, so as much as is read is requested from `fetch` on.
#[inline(always)]
unsafe fn accumulate<S: Stored, const T: usize, const W: usize>(
    sums: &mut [[__m256; W]; T],
    (factors, factor_stride): (*const f32, usize),
    (runs, run_stride): (*const S, usize),
    count: usize,
    fetch: *const S,
) {
    for index in 0..count {
        let run = runs.add(index * run_stride);
        if T < TILE {
            prefetch_far(fetch.wrapping_add(index * 32));
        }
        // Whichever of rows and vectors are fewer stay in registers.
        if W > T {
            let mut broadcasts = [_mm256_setzero_ps(); T];
            for row in 0..T {
                broadcasts[row] = _mm256_set1_ps(*factors.add(row * factor_stride + index));
            }
            for vector in 0..W {
                let values = S::load(run.add(8 * vector));
                for row in 0..T {
                    sums[row][vector] = _mm256_fmadd_ps(broadcasts[row], values, sums[row][vector]);
                }
            }
        } else {
            let mut values = [_mm256_setzero_ps(); W];
            for vector in 0..W {
                values[vector] = S::load(run.add(8 * vector));
            }
            for row in 0..T {
                let factor = _mm256_set1_ps(*factors.add(row * factor_stride + index));
                for vector in 0..W {
                    sums[row][vector] = _mm256_fmadd_ps(factor, values[vector], sums[row][vector]);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn store<const T: usize, const W: usize>(
    sums: &[[__m256; W]; T],
    to: *mut f32,
    stride: usize,
) {
    for row in 0..T {
        for vector in 0..W {
            _mm256_storeu_ps(to.add(row * stride + 8 * vector), sums[row][vector]);
        }
    }
}

/// Turns the first `visible` scores into weights and the rest of `slots` into zeros. Gives the
/// highest score and the weights' sum.
#[inline(always)]
unsafe fn softmax(scores: *mut f32, visible: usize, slots: usize) -> (f32, f32) {
    let end = slots.next_multiple_of(16);
    for slot in visible..end {
        scores.add(slot).write(f32::NEG_INFINITY);
    }
    let mut peaks = [_mm256_set1_ps(f32::NEG_INFINITY); 2];
    for first in (0..end).step_by(16) {
        for half in 0..2 {
            peaks[half] = _mm256_max_ps(_mm256_load_ps(scores.add(first + 8 * half)), peaks[half]);
        }
    }
    let peak = highest(_mm256_max_ps(peaks[0], peaks[1]));
    let mut sum = _mm256_setzero_ps();
    for first in (0..end).step_by(8) {
        let weights = exp(_mm256_sub_ps(_mm256_load_ps(scores.add(first)), _mm256_set1_ps(peak)));
        _mm256_store_ps(scores.add(first), weights);
        sum = _mm256_add_ps(sum, weights);
    }
    (peak, total(sum))
}
