//! Softmax arithmetic in plain `f32` operations, which the compiler vectorises and which give the
//! same bits on every machine.

use crate::scan::{BLOCK, LANES};

/// Divides logits by a temperature. The largest is moved to zero first, so nothing overflows.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    max: f32,
    factor: f32,
}

impl Scale {
    pub fn new(max: f32, temperature: f32) -> Self {
        Self { max, factor: temperature.recip().clamp(f32::MIN_POSITIVE, f32::MAX) }
    }

    #[inline]
    pub fn apply(self, logit: f32) -> f32 {
        (logit - self.max) * self.factor
    }

    /// A logit below which [`Self::apply`] gives less than `scaled`, with room for rounding.
    pub fn floor(self, scaled: f32) -> f32 {
        (self.max + (scaled - 0.01) / self.factor).next_down()
    }

    /// The softmax denominator.
    pub fn mass(self, logits: &[f32]) -> f64 {
        let (blocks, rest) = logits.as_chunks::<BLOCK>();
        let whole: f64 = blocks.iter().map(|block| self.block_mass(block)).sum();
        whole + rest.iter().map(|&logit| f64::from(exp(self.apply(logit)))).sum::<f64>()
    }

    /// Sums are short in `f32` and long in `f64`, so the error does not grow with the vocabulary.
    fn block_mass(self, block: &[f32; BLOCK]) -> f64 {
        let mut weights = [0.0; BLOCK];
        for (weight, &logit) in weights.iter_mut().zip(block) {
            *weight = exp(self.apply(logit));
        }
        let mut sums = [0.0f32; LANES];
        for group in weights.as_chunks::<LANES>().0 {
            for lane in 0..LANES {
                sums[lane] += group[lane];
            }
        }
        sums.into_iter().map(f64::from).sum()
    }
}

/// `e^x` for `x <= 0`, to about one part in ten million.
#[inline]
pub(crate) fn exp(x: f32) -> f32 {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 in two parts; the first is short enough to multiply exactly.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    // Lower results count as zero, well before they become slow subnormal numbers.
    const CUTOFF: f32 = -80.0;

    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = x - n * LN_2_HIGH - n * LN_2_LOW;
    let r2 = r * r;
    let tail = (0.5 + r * (1.0 / 6.0))
        + r2 * ((1.0 / 24.0 + r * (1.0 / 120.0)) + r2 * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    let near_one = 1.0 + (r + r2 * tail);
    let value = f32::from_bits(near_one.to_bits().wrapping_add(shifted.to_bits() << 23));
    if x < CUTOFF { 0.0 } else { value }
}

#[cfg(test)]
mod tests {
    use super::exp;

    #[test]
    fn exp_is_accurate_over_its_range() {
        for step in 0..800_000 {
            let x = step as f32 * -1e-4;
            let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 1.5e-7, "exp({x}) is off by {error}");
        }
        assert_eq!([exp(0.0), exp(-1e30), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
    }
}
