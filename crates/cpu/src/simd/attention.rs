//! Attention over one segment, for a tile of queries at a time.
//!
//! Scores and outputs are both sums of a broadcast float times a stored run, taken in index order,
//! so the shape of a tile does not affect them.

use std::mem::MaybeUninit;
use std::ops::Range;

use half::f16;
use tokenmill_backend::PAGE_TOKENS;

use super::arch::prefetch_far;
use super::lanes::Lanes;
use super::math::exp;
use crate::kernels::{SEGMENT, Segment, partial_len};

/// Tiles with fewer queries than this wait for memory rather than for arithmetic.
const FEW_QUERIES: usize = 6;

#[repr(align(64))]
struct Scores<const T: usize>([[f32; SEGMENT]; T]);

/// A number in a page.
pub(super) trait Stored: Sized {
    /// Whether each slot has a scale for its key and one for its value.
    const IS_SCALED: bool = false;

    unsafe fn load<L: Lanes>(sixteen: *const Self) -> L;
}

impl Stored for f32 {
    #[inline(always)]
    unsafe fn load<L: Lanes>(sixteen: *const Self) -> L {
        L::load(sixteen.cast())
    }
}

impl Stored for f16 {
    #[inline(always)]
    unsafe fn load<L: Lanes>(sixteen: *const Self) -> L {
        L::floats_from_f16(sixteen.cast())
    }
}

impl Stored for i8 {
    const IS_SCALED: bool = true;

    #[inline(always)]
    unsafe fn load<L: Lanes>(sixteen: *const Self) -> L {
        L::integers_from_i8(sixteen.cast()).to_floats()
    }
}

pub(super) unsafe fn attend<L: Lanes, S: Stored>(
    segment: &Segment,
    queries: &[f32],
    visible: &[Range<usize>],
    partials: &mut [f32],
) {
    let (size, most) = (segment.head_size, L::QUERY_TILE);
    assert!(size.is_multiple_of(16) && segment.pages.len() * PAGE_TOKENS <= SEGMENT);
    let slot_bytes = size * size_of::<S>() + usize::from(S::IS_SCALED) * size_of::<f32>();
    let (Some(first), Some(last)) = (visible.first(), visible.last()) else { return };
    let seen = &segment.pages[first.start / PAGE_TOKENS..last.end.div_ceil(PAGE_TOKENS)];
    assert!(seen.iter().all(|page| page.len() == 2 * PAGE_TOKENS * slot_bytes));
    assert!(visible.is_sorted_by(|a, b| a.start <= b.start && a.end <= b.end));
    assert!(visible.iter().all(|slots| !slots.is_empty()));
    let results = partials.chunks_mut(most * partial_len(size));
    for ((queries, visible), partials) in
        queries.chunks(most * size).zip(visible.chunks(most)).zip(results)
    {
        assert!(queries.len() == visible.len() * size);
        assert!(partials.len() == visible.len() * partial_len(size));
        // Runs are as wide as the registers allow, to keep enough sums in flight.
        macro_rules! by_queries {
            ($($count:literal)+) => {
                match visible.len() {
                    $($count if const { $count <= L::WIDE_QUERY_TILE } => {
                        enabled!(tile::<L, S, $count, 2>(segment, queries, visible, partials))
                    }
                    $count if const { $count <= L::QUERY_TILE } => {
                        enabled!(tile::<L, S, $count, 1>(segment, queries, visible, partials))
                    })+
                    _ => unreachable!("no instruction set has a larger tile"),
                }
            };
        }
        by_queries!(1 2 3 4 5 6 7 8);
    }
}

/// `T` queries, over runs of `W` vectors.
#[inline(always)]
unsafe fn tile<L: Lanes, S: Stored, const T: usize, const W: usize>(
    segment: &Segment,
    queries: &[f32],
    visible: &[Range<usize>],
    partials: &mut [f32],
) {
    let (size, slots) =
        (segment.head_size, &(visible[0].start / PAGE_TOKENS * PAGE_TOKENS..visible[T - 1].end));
    let mut storage = MaybeUninit::<Scores<T>>::uninit();
    let scores = (&raw mut (*storage.as_mut_ptr()).0).cast::<f32>();

    for first in slots.clone().step_by(16 * W) {
        let page = segment.pages[first / PAGE_TOKENS].as_ptr().cast::<S>();
        let keys = page.add(first % PAGE_TOKENS);
        let mut sums = [[L::splat(0); W]; T];
        let values = page.add(size * PAGE_TOKENS);
        accumulate(&mut sums, (queries.as_ptr(), size), (keys, PAGE_TOKENS), size, values);
        store(&sums, scores.add(first), SEGMENT);
    }
    for query in 0..T {
        let results = &mut partials[query * partial_len(size) + size..];
        let scores = scores.add(query * SEGMENT);
        apply_scales::<L, S>(segment, 0, scores, slots);
        (results[0], results[1]) = softmax::<L>(scores, &visible[query], slots);
        apply_scales::<L, S>(segment, 1, scores, slots);
    }
    let mut first = 0;
    while first + 16 * W <= size {
        weigh::<L, S, T, W>(segment, scores, slots, first, partials);
        first += 16 * W;
    }
    if W > 1 && first < size {
        weigh::<L, S, T, 1>(segment, scores, slots, first, partials);
    }
}

/// Multiplies a number per slot by the scale of its key (part 0) or value (part 1), if it has one.
#[inline(always)]
unsafe fn apply_scales<L: Lanes, S: Stored>(
    segment: &Segment,
    part: usize,
    numbers: *mut f32,
    slots: &Range<usize>,
) {
    if S::IS_SCALED {
        for first in slots.clone().step_by(16) {
            let page = segment.pages[first / PAGE_TOKENS].as_ptr();
            let scales = page.add(2 * segment.head_size * PAGE_TOKENS).cast::<f32>();
            let scales = L::load(scales.add(part * PAGE_TOKENS + first % PAGE_TOKENS).cast());
            let place = numbers.add(first).cast::<L>();
            *place = (*place).times(scales);
        }
    }
}

/// Sums the slots' values, from column `first` on, by their weights.
#[inline(always)]
unsafe fn weigh<L: Lanes, S: Stored, const T: usize, const W: usize>(
    segment: &Segment,
    weights: *const f32,
    slots: &Range<usize>,
    first: usize,
    partials: &mut [f32],
) {
    let size = segment.head_size;
    let mut sums = [[L::splat(0); W]; T];
    for slot in slots.clone().step_by(PAGE_TOKENS) {
        let index = slot / PAGE_TOKENS;
        let page = segment.pages[index];
        let values = page.as_ptr().cast::<S>().add(size * PAGE_TOKENS + first);
        let upcoming = segment
            .upcoming
            .get(index)
            .filter(|next| !next.is_empty())
            .unwrap_or(&page)
            .as_ptr()
            .cast::<S>();
        let count = PAGE_TOKENS.min(slots.end - slot);
        let fetch = upcoming.add(first * PAGE_TOKENS);
        accumulate(&mut sums, (weights.add(slot), SEGMENT), (values, size), count, fetch);
    }
    store(&sums, partials.as_mut_ptr().add(first), partial_len(size));
}

/// Adds `factors[row][i] * runs[i]` for `i` below `count`; each comes with its stride. With few
/// rows memory is the limit, so as much as is read is requested from `fetch` on.
#[inline(always)]
unsafe fn accumulate<L: Lanes, S: Stored, const T: usize, const W: usize>(
    sums: &mut [[L; W]; T],
    (factors, factor_stride): (*const f32, usize),
    (runs, run_stride): (*const S, usize),
    count: usize,
    fetch: *const S,
) {
    for index in 0..count {
        let run = runs.add(index * run_stride);
        if T < FEW_QUERIES {
            prefetch_far(fetch.wrapping_add(index * 32));
        }
        // Whichever of rows and vectors are fewer stay in registers.
        if 2 * W > T {
            let mut broadcasts = [L::splat(0); T];
            for row in 0..T {
                broadcasts[row] = L::splat_float(*factors.add(row * factor_stride + index));
            }
            for vector in 0..W {
                let values = S::load(run.add(16 * vector));
                for row in 0..T {
                    sums[row][vector] = sums[row][vector].add_product(broadcasts[row], values);
                }
            }
        } else {
            let mut values = [L::splat(0); W];
            for vector in 0..W {
                values[vector] = S::load(run.add(16 * vector));
            }
            for row in 0..T {
                let factor = L::splat_float(*factors.add(row * factor_stride + index));
                for vector in 0..W {
                    sums[row][vector] = sums[row][vector].add_product(factor, values[vector]);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn store<L: Lanes, const T: usize, const W: usize>(
    sums: &[[L; W]; T],
    to: *mut f32,
    stride: usize,
) {
    for row in 0..T {
        for vector in 0..W {
            to.add(row * stride + 16 * vector).cast::<L>().write_unaligned(sums[row][vector]);
        }
    }
}

/// Turns the `visible` scores into weights and the rest of `slots` into zeros. Gives the
/// highest score and the weights' sum.
#[inline(always)]
unsafe fn softmax<L: Lanes>(
    scores: *mut f32,
    visible: &Range<usize>,
    slots: &Range<usize>,
) -> (f32, f32) {
    let vectors = slots.len().div_ceil(16);
    for hidden in [slots.start..visible.start, visible.end..slots.start + 16 * vectors] {
        for slot in hidden {
            scores.add(slot).write(f32::NEG_INFINITY);
        }
    }
    let scores = std::slice::from_raw_parts_mut(scores.add(slots.start).cast::<L>(), vectors);
    let mut peaks = L::splat_float(f32::NEG_INFINITY);
    for scores in &*scores {
        peaks = scores.max(peaks);
    }
    let (peak, mut sum) = (peaks.highest(), L::splat(0));
    for scores in scores {
        *scores = exp(scores.minus(L::splat_float(peak)));
        sum = sum.plus(*scores);
    }
    (peak, sum.total())
}
