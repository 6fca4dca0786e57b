//! The arithmetic for one block of a group, in each form that weights unpack into.
//!
//! A group's sixteen rows are two *halves* of eight, a register each. Input values are broadcast
//! four bytes at a time, which is one *step*. This is the only place where products are summed, so
//! prefill and decode cannot differ.

use std::arch::asm;
use std::arch::x86_64::*;

use crate::input::{FloatBlock, Input, NarrowBlock, WideBlock};

/// One block of one group.
pub(super) trait Weights: Copy {
    type Form: Form;

    unsafe fn values(self, step: usize, half: usize) -> __m256i;

    unsafe fn factors(self, _index: usize, _half: usize) -> __m256 {
        unreachable!("floats have no factors")
    }
}

pub(super) trait Form {
    type Block;
    const STEPS: usize;
    /// Scales and offsets that each row has for a block.
    const FACTORS: usize;
    /// The tokens whose sums fit in registers together.
    const TILE: usize;

    fn blocks(input: &Input) -> &[Self::Block];

    unsafe fn accumulate<W: Weights<Form = Self>, const T: usize>(
        weights: W,
        input: [*const Self::Block; T],
        sums: &mut [[__m256; 2]; T],
    );
}

/// Stops the compiler from regrouping integer sums into a tree, which spills registers.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn in_order(mut sum: __m256i) -> __m256i {
    asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    sum
}

#[inline(always)]
unsafe fn broadcast<T>(values: *const T, step: usize) -> __m256i {
    _mm256_set1_epi32(values.cast::<i32>().add(step).read_unaligned())
}

/// `weight = scale * value + offset`, with unsigned values so small that the products of `RUN`
/// steps fit in 16 bits. A block has `PARTS` scales, each followed by its offset.
pub(super) struct Narrow<const RUN: usize, const PARTS: usize>;

impl<const RUN: usize, const PARTS: usize> Form for Narrow<RUN, PARTS> {
    type Block = NarrowBlock;
    const STEPS: usize = 8;
    const FACTORS: usize = 2 * PARTS;
    const TILE: usize = 4;

    fn blocks(input: &Input) -> &[NarrowBlock] {
        &input.narrow
    }

    #[inline(always)]
    unsafe fn accumulate<W: Weights<Form = Self>, const T: usize>(
        weights: W,
        input: [*const NarrowBlock; T],
        sums: &mut [[__m256; 2]; T],
    ) {
        let runs = Self::STEPS / PARTS / RUN;
        for part in 0..PARTS {
            let mut dots = [[_mm256_setzero_si256(); 2]; T];
            for run in 0..runs {
                let mut short = [[_mm256_setzero_si256(); 2]; T];
                for index in 0..RUN {
                    let step = (part * runs + run) * RUN + index;
                    let values = [weights.values(step, 0), weights.values(step, 1)];
                    for token in 0..T {
                        let x = broadcast(&raw const (*input[token]).values, step);
                        for half in 0..2 {
                            let pairs = _mm256_maddubs_epi16(values[half], x);
                            short[token][half] =
                                in_order(_mm256_add_epi16(short[token][half], pairs));
                        }
                    }
                }
                for token in 0..T {
                    for half in 0..2 {
                        let dot = _mm256_madd_epi16(short[token][half], _mm256_set1_epi16(1));
                        dots[token][half] = _mm256_add_epi32(dots[token][half], dot);
                    }
                }
            }
            let scales = [weights.factors(2 * part, 0), weights.factors(2 * part, 1)];
            let offsets = [weights.factors(2 * part + 1, 0), weights.factors(2 * part + 1, 1)];
            for token in 0..T {
                let block = &*input[token];
                let sum =
                    _mm256_set1_ps(if PARTS == 1 { block.sum } else { block.half_sums[part] });
                for half in 0..2 {
                    let dot = _mm256_mul_ps(_mm256_cvtepi32_ps(dots[token][half]), scales[half]);
                    let total = _mm256_fmadd_ps(offsets[half], sum, sums[token][half]);
                    sums[token][half] = _mm256_fmadd_ps(dot, _mm256_set1_ps(block.scale), total);
                }
            }
        }
    }
}

/// `weight = scale * value`, with signed values widened to 16 bits.
pub(super) struct Wide;

impl Form for Wide {
    type Block = WideBlock;
    const STEPS: usize = 16;
    const FACTORS: usize = 1;
    const TILE: usize = 4;

    fn blocks(input: &Input) -> &[WideBlock] {
        &input.wide
    }

    #[inline(always)]
    unsafe fn accumulate<W: Weights<Form = Self>, const T: usize>(
        weights: W,
        input: [*const WideBlock; T],
        sums: &mut [[__m256; 2]; T],
    ) {
        let mut dots = [[_mm256_setzero_si256(); 2]; T];
        for step in 0..Self::STEPS {
            let values = [weights.values(step, 0), weights.values(step, 1)];
            for token in 0..T {
                let x = broadcast(&raw const (*input[token]).values, step);
                for half in 0..2 {
                    let pairs = _mm256_madd_epi16(values[half], x);
                    dots[token][half] = in_order(_mm256_add_epi32(dots[token][half], pairs));
                }
            }
        }
        let scales = [weights.factors(0, 0), weights.factors(0, 1)];
        for token in 0..T {
            let scale = _mm256_set1_ps((*input[token]).scale);
            for half in 0..2 {
                let dot = _mm256_mul_ps(_mm256_cvtepi32_ps(dots[token][half]), scales[half]);
                sums[token][half] = _mm256_fmadd_ps(dot, scale, sums[token][half]);
            }
        }
    }
}

/// Values that are the weights themselves, as f32.
pub(super) struct Float;

impl Form for Float {
    type Block = FloatBlock;
    const STEPS: usize = 32;
    const FACTORS: usize = 0;
    const TILE: usize = 6;

    fn blocks(input: &Input) -> &[FloatBlock] {
        &input.float
    }

    #[inline(always)]
    unsafe fn accumulate<W: Weights<Form = Self>, const T: usize>(
        weights: W,
        input: [*const FloatBlock; T],
        sums: &mut [[__m256; 2]; T],
    ) {
        // In pairs, so that an unpacker knows at compile time which of two values it is asked for.
        for pair in 0..Self::STEPS / 2 {
            for step in [2 * pair, 2 * pair + 1] {
                let values = [weights.values(step, 0), weights.values(step, 1)];
                for token in 0..T {
                    let x = _mm256_set1_ps(*input[token].cast::<f32>().add(step));
                    for half in 0..2 {
                        let weight = _mm256_castsi256_ps(values[half]);
                        sums[token][half] = _mm256_fmadd_ps(weight, x, sums[token][half]);
                    }
                }
            }
        }
    }
}
