//! The arithmetic for one block of `G` groups and `T` tokens, in each form that weights unpack into.
//!
//! Input values are broadcast four bytes at a time, which is one *step*. Products are summed only
//! in a [`Form`], so prefill and decode cannot differ.

use std::sync::atomic::{Ordering, compiler_fence};

use super::lanes::Lanes;
use crate::input::{FloatBlock, Input, WideBlock};

/// One block of one group.
pub(super) trait Weights: Copy {
    type Form: Form;

    unsafe fn values<L: Lanes>(self, step: usize) -> L;

    unsafe fn factors<L: Lanes>(self, _index: usize) -> L {
        unreachable!("floats have no factors")
    }
}

pub(super) trait Form {
    type Block;
    const STEPS: usize;
    /// Scales and offsets that each row has for a block.
    const FACTORS: usize;

    fn blocks(input: &Input) -> &[Self::Block];

    unsafe fn accumulate<L: Lanes, W: Weights<Form = Self>, const G: usize, const T: usize>(
        weights: [W; G],
        input: &[Self::Block; T],
        sums: &mut [[L; G]; T],
    );
}

#[inline(always)]
pub(super) unsafe fn broadcast<L: Lanes, T>(values: *const T, step: usize) -> L {
    L::splat(values.cast::<i32>().add(step).read_unaligned())
}

#[inline(always)]
pub(super) unsafe fn values_of<L: Lanes, W: Weights, const G: usize>(
    weights: [W; G],
    step: usize,
) -> [L; G] {
    let mut values = [L::splat(0); G];
    for group in 0..G {
        values[group] = weights[group].values(step);
    }
    values
}

/// Sends a tile's sums back to memory where the next products need their registers. The compiler
/// would keep some anyway, and spill the rest to unaligned places.
#[inline(always)]
pub(super) fn release_sums<L: Lanes>() {
    if !L::HOLDS_SUMS {
        compiler_fence(Ordering::SeqCst);
    }
}

/// Scales a block's integer sums in the form for Q8_0, which is each architecture's own.
#[inline(always)]
pub(super) unsafe fn add_wide_dots<L: Lanes, W: Weights, const G: usize, const T: usize>(
    weights: [W; G],
    input: &[WideBlock; T],
    dots: [[L; G]; T],
    sums: &mut [[L; G]; T],
) {
    for group in 0..G {
        let scales = weights[group].factors(0);
        for token in 0..T {
            let (scale, sum) = (L::splat_float(input[token].scale), &mut sums[token][group]);
            *sum = sum.add_product(dots[token][group].to_floats().times(scales), scale);
        }
    }
}

/// Values that are the weights themselves, as f32.
pub(super) struct Float;

impl Form for Float {
    type Block = FloatBlock;
    const STEPS: usize = 32;
    const FACTORS: usize = 0;

    fn blocks(input: &Input) -> &[FloatBlock] {
        &input.float
    }

    #[inline(always)]
    unsafe fn accumulate<L: Lanes, W: Weights<Form = Self>, const G: usize, const T: usize>(
        weights: [W; G],
        input: &[FloatBlock; T],
        sums: &mut [[L; G]; T],
    ) {
        // In pairs, so that an unpacker knows at compile time which of two values it is asked for.
        for pair in 0..Self::STEPS / 2 {
            for step in [2 * pair, 2 * pair + 1] {
                let values = values_of(weights, step);
                for token in 0..T {
                    let x = L::splat_float(input[token][step]);
                    for group in 0..G {
                        sums[token][group] = sums[token][group].add_product(values[group], x);
                    }
                }
            }
        }
    }
}
