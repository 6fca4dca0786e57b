//! The forms that take 8-bit input.

use super::forms::{Form, Weights, broadcast, release_sums, values_of};
use super::lanes::Lanes;
use crate::input::{HALVES_ZERO, Input, NIBBLE_ZERO, NarrowBlock};

/// Adds the products of `RUN` steps from `first` on to running sums.
#[inline(always)]
unsafe fn add_run<L: Lanes, W: Weights, const G: usize, const T: usize, const RUN: usize>(
    weights: [W; G],
    input: &[NarrowBlock; T],
    first: usize,
    running: &mut [[L; G]; T],
) {
    unrolled!(RUN, |index| {
        let values = values_of(weights, first + index);
        for token in 0..T {
            let x = broadcast(&raw const input[token].values, first + index);
            for group in 0..G {
                running[token][group] = running[token][group].add_byte_products(values[group], x);
            }
        }
    });
}

/// `weight = scale * (value - NIBBLE_ZERO)`, with values under 16.
pub(super) struct Nibbles;

impl Form for Nibbles {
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
        let mut running = [[L::splat(0); G]; T];
        add_run::<L, W, G, T, 8>(weights, input, 0, &mut running);
        for group in 0..G {
            let scales = weights[group].factors(0);
            for token in 0..T {
                let (block, sum) = (&input[token], &mut sums[token][group]);
                let dot = running[token][group].byte_products_total().to_floats();
                let (shift, scale) = (L::splat_float(block.shift), L::splat_float(block.scale));
                *sum = sum.add_product(shift.add_product(dot, scale), scales);
            }
        }
    }
}

/// `weight = scale * value - NIBBLE_ZERO * offset`, with unsigned values so small that the products
/// of `RUN` steps, four or eight, fit in 16 bits.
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
        let (mut early, mut running) = ([[L::splat(0); G]; T], [[L::splat(0); G]; T]);
        add_run::<L, W, G, T, 4>(weights, input, 0, &mut running);
        let is_split = RUN < 8 && !L::HAS_BYTE_DOTS;
        if is_split {
            std::mem::swap(&mut early, &mut running);
        }
        add_run::<L, W, G, T, 4>(weights, input, 4, &mut running);
        for group in 0..G {
            let (scales, offsets) = (weights[group].factors(0), weights[group].factors(1));
            for token in 0..T {
                let (block, sum) = (&input[token], &mut sums[token][group]);
                let mut dot = running[token][group].byte_products_total();
                if is_split {
                    dot = dot.add_integers(early[token][group].byte_products_total());
                }
                *sum = sum
                    .add_product(offsets, L::splat_float(block.shift))
                    .add_product(dot.to_floats().times(scales), L::splat_float(block.scale));
            }
        }
    }
}

/// A scale for each half of a block. Without `OFFSETS`, `weight = scale * (value - HALVES_ZERO)`,
/// with values under 64. With them, the values are under 32 and the halves' offsets follow the scales.
pub(super) struct Halves<const OFFSETS: bool>;

impl<const OFFSETS: bool> Halves<OFFSETS> {
    #[inline(always)]
    unsafe fn add_half<L: Lanes, W: Weights, const G: usize, const T: usize>(
        weights: [W; G],
        input: &[NarrowBlock; T],
        half: usize,
        sums: &mut [[L; G]; T],
    ) {
        let mut running = [[L::splat(0); G]; T];
        // Sums in 16 bits may wrap on the way: from this start they end within range.
        if !OFFSETS {
            for token in 0..T {
                running[token] = [L::splat(input[token].half_starts[half]); G];
            }
        }
        add_run::<L, W, G, T, 4>(weights, input, 4 * half, &mut running);
        for group in 0..G {
            let scales = weights[group].factors(half);
            for token in 0..T {
                let (block, sum) = (&input[token], &mut sums[token][group]);
                let dot = running[token][group].byte_products_total();
                let mut products = dot.to_floats().times(scales);
                if OFFSETS {
                    let start = L::splat(block.half_starts[half]).byte_products_total();
                    let unit = L::splat_float(NIBBLE_ZERO / HALVES_ZERO as f32);
                    let offsets = unit.times(weights[group].factors(2 + half));
                    products = products.add_product(offsets, start.to_floats());
                }
                *sum = sum.add_product(products, L::splat_float(block.scale));
            }
        }
    }
}

impl<const OFFSETS: bool> Form for Halves<OFFSETS> {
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
        release_sums::<L>();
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
            let offsets = scales.times(L::splat_float(f32::from(L::FULL_BIAS) / NIBBLE_ZERO));
            for token in 0..T {
                let (block, sum) = (&input[token], &mut sums[token][group]);
                if L::FULL_BIAS != 0 {
                    *sum = sum.add_product(offsets, L::splat_float(block.shift));
                }
                let products = dots[token][group].to_floats().times(scales);
                *sum = sum.add_product(products, L::splat_float(block.scale));
            }
        }
    }
}
