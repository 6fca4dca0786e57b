//! The exponential, and the activations that use it.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use tokenmill_backend::Activation;

use super::lanes::Lanes;

/// Below this the exponential counts as zero, which keeps slow subnormals out of later sums.
const EXP_FLOOR: f32 = -60.0;

/// Coefficients come highest power first.
#[inline(always)]
unsafe fn polynomial<L: Lanes, const N: usize>(x: L, coefficients: [f32; N]) -> L {
    let mut sum = L::splat_float(coefficients[0]);
    for index in 1..N {
        sum = L::splat_float(coefficients[index]).add_product(sum, x);
    }
    sum
}

/// `e^x` for `x` up to 88, to about two units in the last place. NaN stays NaN.
#[inline(always)]
pub(super) unsafe fn exp<L: Lanes>(x: L) -> L {
    // Adding this leaves the nearest integer in the low bits.
    let rounder = L::splat_float(12_582_912.0);
    let shifted = rounder.add_product(x, L::splat_float(LOG2_E));
    let twos = shifted.minus(rounder);
    // ln 2 in two parts, the first short enough for an exact product.
    let rest = x.add_product(twos, L::splat_float(-355.0 / 512.0));
    let rest = rest.add_product(twos, L::splat_float(2.121_944_4e-4));
    let series = polynomial(rest, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    let power = shifted.shift_left(23).add_integers(L::splat_float(1.0));
    series.times(power).zero_below(x, L::splat_float(EXP_FLOOR))
}

/// `x / (1 + e^exponent)`
#[inline(always)]
unsafe fn logistic<L: Lanes>(x: L, exponent: L) -> L {
    x.over(L::splat_float(1.0).plus(exp(L::splat_float(-EXP_FLOOR).min(exponent))))
}

/// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7.
#[inline(always)]
unsafe fn gelu<L: Lanes>(x: L) -> L {
    const TAIL: [f32; 5] = [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8];
    let (one, size) = (L::splat_float(1.0), x.and(L::splat(i32::MAX)));
    let t = one.over(one.add_product(size, L::splat_float(0.327_591_1 * FRAC_1_SQRT_2)));
    let tail = polynomial(t, TAIL).times(t).times(exp(x.times(x).times(L::splat_float(-0.5))));
    L::splat(0).max(x).minus(size.times(tail))
}

#[inline(always)]
unsafe fn activation_of<L: Lanes>(activation: Activation, x: L) -> L {
    match activation {
        Activation::Silu => logistic(x, L::splat(0).minus(x)),
        Activation::Gelu => gelu(x),
        Activation::GeluTanh => {
            const SLOPE: f32 = -1.595_769_2;
            logistic(x, x.times(polynomial(x.times(x), [0.044715 * SLOPE, SLOPE])))
        }
        Activation::Relu => L::splat(0).max(x),
        Activation::Sigmoid => logistic(L::splat_float(1.0), L::splat(0).minus(x)),
        Activation::ClampedSwish { slope, limit } => {
            let x = L::splat_float(limit).min(x);
            logistic(x, x.times(L::splat_float(-slope)))
        }
        Activation::Tanh => {
            logistic(L::splat_float(2.0), x.times(L::splat_float(-2.0))).minus(L::splat_float(1.0))
        }
    }
}

pub(super) unsafe fn activate<L: Lanes>(kind: Activation, row: &mut [f32], times: Option<&[f32]>) {
    let (whole, rest) = row.as_chunks_mut::<16>();
    let (factors, other_factors) = times.unwrap_or_default().as_chunks::<16>();
    activate_vectors::<L>(kind, whole, factors);
    if !rest.is_empty() {
        let (mut last, mut factors) = ([[0.0; 16]], [[0.0; 16]]);
        last[0][..rest.len()].copy_from_slice(rest);
        factors[0][..other_factors.len()].copy_from_slice(other_factors);
        activate_vectors::<L>(kind, &mut last, &factors[..usize::from(times.is_some())]);
        rest.copy_from_slice(&last[0][..rest.len()]);
    }
}

unsafe fn activate_vectors<L: Lanes>(kind: Activation, all: &mut [[f32; 16]], times: &[[f32; 16]]) {
    enabled!(for (index, values) in all.iter_mut().enumerate() {
        let mut result = activation_of(kind, L::load(values.as_ptr().cast()));
        if let Some(factors) = times.get(index) {
            let mut factors = L::load(factors.as_ptr().cast());
            if let Activation::ClampedSwish { limit, .. } = kind {
                let held = L::splat_float(-limit).max(L::splat_float(limit).min(factors));
                factors = held.plus(L::splat_float(1.0));
            }
            result = result.times(factors);
        }
        values.as_mut_ptr().cast::<L>().write_unaligned(result);
    });
}
