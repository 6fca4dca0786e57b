//! The form for Q8_0. Arm has dot products only of bytes, so each input comes as two digits.

use std::arch::asm;

use crate::input::{DIGIT_BASE, Input, WideBlock};
use crate::simd::forms::{Form, Weights, add_wide_dots, broadcast, values_of};
use crate::simd::lanes::Lanes;
use crate::simd::unpack::Slab;

/// `weight = scale * value`, with signed bytes as values.
pub(in crate::simd) struct Wide;

impl Wide {
    /// A step's values from 32 signed bytes.
    #[inline(always)]
    pub unsafe fn values<L: Lanes>(slab: Slab, offset: usize, step: usize) -> L {
        L::load(slab.at(offset + 4 * step))
    }
}

impl Form for Wide {
    type Block = WideBlock;
    const STEPS: usize = 8;
    const FACTORS: usize = 1;

    fn blocks(input: &Input) -> &[WideBlock] {
        &input.wide
    }

    #[inline(always)]
    unsafe fn accumulate<L: Lanes, W: Weights<Form = Self>, const G: usize, const T: usize>(
        weights: [W; G],
        input: &[WideBlock; T],
        sums: &mut [[L; G]; T],
    ) {
        let mut dots = [[L::splat(0); G]; T];
        add_digit(weights, input, 0, &mut dots);
        for token in 0..T {
            for group in 0..G {
                dots[token][group] = dots[token][group].times_integer(DIGIT_BASE.into());
            }
        }
        // Makes the compiler load the weights again. Keeping them would take every register.
        asm!("", options(nostack, preserves_flags));
        add_digit(weights, input, 1, &mut dots);
        add_wide_dots(weights, input, dots, sums);
    }
}

#[inline(always)]
unsafe fn add_digit<L: Lanes, W: Weights, const G: usize, const T: usize>(
    weights: [W; G],
    input: &[WideBlock; T],
    digit: usize,
    dots: &mut [[L; G]; T],
) {
    for step in 0..Wide::STEPS {
        let values = values_of(weights, step);
        for token in 0..T {
            let x = broadcast(&raw const input[token].values, digit * Wide::STEPS + step);
            for group in 0..G {
                dots[token][group] = dots[token][group].add_full_byte_products(values[group], x);
            }
        }
    }
}
