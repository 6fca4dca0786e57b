//! The form for Q8_0, in products of words.

use crate::input::{Input, WideBlock};
use crate::simd::forms::{Form, Weights, add_wide_dots, broadcast, values_of};
use crate::simd::lanes::Lanes;
use crate::simd::unpack::Slab;

/// `weight = scale * value`, with signed values widened to 16 bits.
pub(in crate::simd) struct Wide;

impl Wide {
    /// A step's values from 32 signed bytes.
    #[inline(always)]
    pub unsafe fn values<L: Lanes>(slab: Slab, offset: usize, step: usize) -> L {
        L::words_from_i8(slab.at(offset + 2 * step))
    }
}

impl Form for Wide {
    type Block = WideBlock;
    const STEPS: usize = 16;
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
        unrolled!(Self::STEPS, |step| {
            let values = values_of(weights, step);
            for token in 0..T {
                let x = broadcast(&raw const input[token].values, step);
                for group in 0..G {
                    dots[token][group] = dots[token][group].add_word_products(values[group], x);
                }
            }
        });
        add_wide_dots(weights, input, dots, sums);
    }
}
