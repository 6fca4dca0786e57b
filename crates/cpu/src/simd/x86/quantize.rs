//! Rounding a matmul's input to integers, a block at a time.

use std::arch::x86_64::*;

use crate::input::{HALVES_ZERO, NIBBLE_ZERO, NarrowBlock, SMALLEST_PEAK, WideBlock, first_blocks};
use crate::layout::BLOCK;
use crate::simd::lanes::Lanes;

/// The scale that maps a block's largest value to `limit`, and the block in units of it.
#[inline(always)]
unsafe fn quantize(values: &[f32; BLOCK], limit: f32) -> (f32, [__m256i; 4]) {
    // Compared as integers, NaN is the largest magnitude, so it reaches the scale.
    let mut peaks = _mm256_setzero_si256();
    for part in 0..4 {
        let bits = _mm256_loadu_si256(values.as_ptr().add(8 * part).cast());
        peaks = _mm256_max_epi32(peaks, _mm256_and_si256(bits, _mm256_set1_epi32(i32::MAX)));
    }
    let four = _mm_max_epi32(_mm256_castsi256_si128(peaks), _mm256_extracti128_si256::<1>(peaks));
    let two = _mm_max_epi32(four, _mm_shuffle_epi32::<0b1110>(four));
    let largest = _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(two, _mm_shuffle_epi32::<1>(two))));

    let inverse = _mm256_set1_ps(limit / largest.max(SMALLEST_PEAK));
    let mut rounded = [_mm256_setzero_si256(); 4];
    for part in 0..4 {
        let scaled = _mm256_mul_ps(_mm256_loadu_ps(values.as_ptr().add(8 * part)), inverse);
        rounded[part] = _mm256_cvtps_epi32(scaled);
    }
    (largest / limit, rounded)
}

#[target_feature(enable = "avx2,fma,f16c")]
pub(in crate::simd) unsafe fn narrow<L: Lanes>(
    rows: &[f32],
    stride: usize,
    out: &mut [NarrowBlock],
) {
    for (values, out) in first_blocks(rows, stride).zip(out) {
        let (scale, [a, b, c, d]) = quantize(values, i8::MAX.into());
        // Packing works within each half of a register, which the permutation undoes.
        let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256(out.values.as_mut_ptr().cast(), bytes);

        // Each half of the register ends with its half's start in every lane, as two words.
        let pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(HALVES_ZERO as i8), bytes);
        let pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32::<0b01_00_11_10>(pairs));
        let pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32::<0b10_11_00_01>(pairs));
        let words = _mm256_sub_epi16(_mm256_setzero_si256(), pairs);
        let integers = _mm256_madd_epi16(words, _mm256_set1_epi16(1));
        let [words, integers]: [[i32; 8]; 2] = bytemuck::cast([words, integers]);
        let starts = if L::HAS_BYTE_DOTS { integers } else { words };
        out.scale = scale;
        out.shift = scale * (NIBBLE_ZERO / HALVES_ZERO as f32 * (integers[0] + integers[4]) as f32);
        out.half_starts = [starts[0], starts[4]];
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
pub(in crate::simd) unsafe fn wide(rows: &[f32], stride: usize, out: &mut [WideBlock]) {
    for (values, out) in first_blocks(rows, stride).zip(out) {
        let (scale, rounded) = quantize(values, WideBlock::LIMIT.into());
        for half in 0..2 {
            let words = _mm256_packs_epi32(rounded[2 * half], rounded[2 * half + 1]);
            let words = _mm256_permute4x64_epi64::<0b11_01_10_00>(words);
            _mm256_storeu_si256(out.values.as_mut_ptr().add(16 * half).cast(), words);
        }
        out.scale = scale;
    }
}
