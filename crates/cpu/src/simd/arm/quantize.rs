//! Rounding a matmul's input to integers, a block at a time.

use std::arch::aarch64::*;

use crate::input::{
    DIGIT_BASE, HALVES_ZERO, NIBBLE_ZERO, NarrowBlock, SMALLEST_PEAK, WideBlock, first_blocks,
};
use crate::layout::BLOCK;

/// The scale that maps a block's largest value to `limit`, and the block in units of it.
#[inline(always)]
unsafe fn quantize(values: &[f32; BLOCK], limit: f32) -> (f32, [int32x4_t; 8]) {
    let values: [float32x4_t; 8] = std::mem::transmute(*values);
    // These maxima keep NaN, so it reaches the scale.
    let mut peaks = vabsq_f32(values[0]);
    for part in 1..8 {
        peaks = vmaxq_f32(peaks, vabsq_f32(values[part]));
    }
    let largest = vmaxvq_f32(peaks);
    let inverse = limit / largest.max(SMALLEST_PEAK);
    (largest / limit, values.map(|four| vcvtnq_s32_f32(vmulq_n_f32(four, inverse))))
}

/// Each half's values, which fit in bytes.
#[inline(always)]
unsafe fn bytes(values: [int32x4_t; 8]) -> [int8x16_t; 2] {
    let words = |at: usize| vmovn_high_s32(vmovn_s32(values[at]), values[at + 1]);
    [0, 4].map(|at| vmovn_high_s16(vmovn_s16(words(at)), words(at + 2)))
}

pub(in crate::simd) unsafe fn narrow<L>(rows: &[f32], stride: usize, out: &mut [NarrowBlock]) {
    for (values, out) in first_blocks(rows, stride).zip(out) {
        let (scale, rounded) = quantize(values, i8::MAX.into());
        let halves = bytes(rounded);
        let [first, second] = halves.map(|half| i32::from(vaddlvq_s8(half)));
        out.values.as_mut_ptr().cast::<[int8x16_t; 2]>().write_unaligned(halves);
        out.scale = scale;
        out.shift = scale * (-NIBBLE_ZERO * (first + second) as f32);
        out.half_starts = [-HALVES_ZERO * first, -HALVES_ZERO * second];
    }
}

pub(in crate::simd) unsafe fn wide(rows: &[f32], stride: usize, out: &mut [WideBlock]) {
    // With an odd base no quotient is near a tie, so floats find the right digit.
    let inverse = 1.0 / f32::from(DIGIT_BASE);
    for (values, out) in first_blocks(rows, stride).zip(out) {
        let (scale, mut low) = quantize(values, WideBlock::LIMIT.into());
        let high = low.map(|four| vcvtnq_s32_f32(vmulq_n_f32(vcvtq_f32_s32(four), inverse)));
        for part in 0..8 {
            low[part] = vmlsq_n_s32(low[part], high[part], DIGIT_BASE.into());
        }
        let digits = [bytes(high), bytes(low)];
        out.values.as_mut_ptr().cast::<[[int8x16_t; 2]; 2]>().write_unaligned(digits);
        out.scale = scale;
    }
}
