//! The forms that take 8-bit input.

use super::forms::{Form, Weights, broadcast, values_of};
use super::lanes::Lanes;
use crate::input::{HALVES_ZERO, Input, NarrowBlock};

/// Adds the products of `RUN` steps from `first` on to integers.
#[inline(always)]
unsafe fn add_run<L: Lanes, W: Weights, const G: usize, const T: usize, const RUN: usize>(
    weights: [W; G],
    input: &[NarrowBlock; T],
    first: usize,
    dots: &mut [[L; G]; T],
) {
    let mut running = if L::HAS_BYTE_DOTS { *dots } else { [[L::splat(0); G]; T] };
    for index in 0..RUN {
        let values = values_of(weights, first + index);
        for token in 0..T {
            let x = broadcast(&raw const input[token].values, first + index);
            for group in 0..G {
                running[token][group] = running[token][group].add_byte_products(values[group], x);
            }
        }
    }
    for token in 0..T {
        for group in 0..G {
            let (dot, total) =
                (&mut dots[token][group], running[token][group].byte_products_total());
            *dot = if L::HAS_BYTE_DOTS { total } else { dot.add_integers(total) };
        }
    }
}

/// `weight = scale * value + offset`, with unsigned values so small that the products of `RUN`
/// steps, four or eight, fit in 16 bits.
pub(super) struct Narrow<const RUN: usize>;

impl<const RUN: usize> Form for Narrow<RUN> {
    type Block = NarrowBlock;
    const STEPS: usize = 8;
    const FACTORS: usize = 2;

    fn blocks(input: &Input) -> &[NarrowBlock] {
        &input.narrow
    }

    #[inline(always)]
    unsafe fn accumulate<L: Lanes, W: Weights<Form = Self>, const G: usize, const T: usize>(
        weights: [W; G],
        input: &[NarrowBlock; T],
        sums: &mut [[L; G]; T],
    ) {
        let mut dots = [[L::splat(0); G]; T];
        // The compiler does not always unroll a loop over runs.
        add_run::<L, W, G, T, RUN>(weights, input, 0, &mut dots);
        if const { RUN < 8 } {
            add_run::<L, W, G, T, RUN>(weights, input, RUN, &mut dots);
        }
        for group in 0..G {
            let (scales, offsets) = (weights[group].factors(0), weights[group].factors(1));
            for token in 0..T {
                let (block, sum) = (&input[token], &mut sums[token][group]);
                *sum = sum.add_product(offsets, L::splat_float(block.sum)).add_product(
                    dots[token][group].to_floats().times(scales),
                    L::splat_float(block.scale),
                );
            }
        }
    }
}

/// Like [`Narrow`], with a scale for each half of a block and a `RUN` of two or four. Without
/// `OFFSETS`, `weight = scale * (value - HALVES_ZERO)`. With them, the halves' offsets follow the
/// scales.
pub(super) struct Halves<const RUN: usize, const OFFSETS: bool>;

impl<const RUN: usize, const OFFSETS: bool> Halves<RUN, OFFSETS> {
    #[inline(always)]
    unsafe fn add_half<L: Lanes, W: Weights, const G: usize, const T: usize>(
        weights: [W; G],
        input: &[NarrowBlock; T],
        half: usize,
        sums: &mut [[L; G]; T],
    ) {
        let mut dots = [[L::splat(0); G]; T];
        // Byte dots take a first term for free. Without them, it would only hold registers.
        if !OFFSETS && L::HAS_BYTE_DOTS {
            for token in 0..T {
                dots[token] = [L::splat(input[token].half_starts[half]); G];
            }
        }
        add_run::<L, W, G, T, RUN>(weights, input, 4 * half, &mut dots);
        if const { RUN < 4 } {
            add_run::<L, W, G, T, RUN>(weights, input, 4 * half + RUN, &mut dots);
        }
        for group in 0..G {
            let scales = weights[group].factors(half);
            for token in 0..T {
                let (block, sum) = (&input[token], &mut sums[token][group]);
                let (dot, start) = (dots[token][group], L::splat(block.half_starts[half]));
                let dot = if OFFSETS || L::HAS_BYTE_DOTS { dot } else { dot.add_integers(start) };
                let mut products = dot.to_floats().times(scales);
                if OFFSETS {
                    let unit = L::splat_float(-1.0 / HALVES_ZERO as f32);
                    let offsets = unit.times(weights[group].factors(2 + half));
                    products = products.add_product(offsets, start.to_floats());
                }
                *sum = sum.add_product(products, L::splat_float(block.scale));
            }
        }
    }
}

impl<const RUN: usize, const OFFSETS: bool> Form for Halves<RUN, OFFSETS> {
    type Block = NarrowBlock;
    const STEPS: usize = 8;
    const FACTORS: usize = if OFFSETS { 4 } else { 2 };

    fn blocks(input: &Input) -> &[NarrowBlock] {
        &input.narrow
    }

    #[inline(always)]
    unsafe fn accumulate<L: Lanes, W: Weights<Form = Self>, const G: usize, const T: usize>(
        weights: [W; G],
        input: &[NarrowBlock; T],
        sums: &mut [[L; G]; T],
    ) {
        Self::add_half(weights, input, 0, sums);
        Self::add_half(weights, input, 1, sums);
    }
}

/// `weight = scale * value`, with values that fill a byte, plus [`Lanes::FULL_BIAS`].
pub(super) struct Full;

impl Form for Full {
    type Block = NarrowBlock;
    const STEPS: usize = 8;
    const FACTORS: usize = 1;

    fn blocks(input: &Input) -> &[NarrowBlock] {
        &input.narrow
    }

    #[inline(always)]
    unsafe fn accumulate<L: Lanes, W: Weights<Form = Self>, const G: usize, const T: usize>(
        weights: [W; G],
        input: &[NarrowBlock; T],
        sums: &mut [[L; G]; T],
    ) {
        let mut dots = [[L::splat(0); G]; T];
        for step in 0..Self::STEPS {
            let values = values_of(weights, step);
            for token in 0..T {
                let x = broadcast(&raw const input[token].values, step);
                for group in 0..G {
                    let dot = &mut dots[token][group];
                    *dot = dot.add_full_byte_products(values[group], x);
                }
            }
        }
        for group in 0..G {
            let scales: L = weights[group].factors(0);
            let offsets = scales.times(L::splat_float(-f32::from(L::FULL_BIAS)));
            for token in 0..T {
                let (block, sum) = (&input[token], &mut sums[token][group]);
                if L::FULL_BIAS != 0 {
                    *sum = sum.add_product(offsets, L::splat_float(block.sum));
                }
                let products = dots[token][group].to_floats().times(scales);
                *sum = sum.add_product(products, L::splat_float(block.scale));
            }
        }
    }
}
