//! The Gumbel-max draw: add noise to every scaled logit and take the largest.
//!
//! A token's noise is a hash of the seed, the choice, the position and its id. The result therefore
//! does not depend on the order of the candidates or on earlier draws, and a draft model with similar
//! logits usually draws the same token.

use crate::candidates::Candidate;
use crate::softmax::Scale;

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
const TWO_TO_32: f64 = 4_294_967_296.0;

/// A counter-based source of random bits (SplitMix64).
#[derive(Clone, Copy)]
pub(crate) struct Noise(u64);

impl Noise {
    pub fn new(seed: u64, choice: u32) -> Self {
        Self(seed).at(0).at(choice.into())
    }

    /// An independent source for each `counter`.
    #[inline]
    pub fn at(self, counter: u64) -> Self {
        let mut x = self.0.wrapping_add(counter.wrapping_add(1).wrapping_mul(GOLDEN_RATIO));
        x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(x ^ (x >> 31))
    }

    #[inline]
    fn bits(self, token: u32) -> u32 {
        (self.at(token.into()).0 >> 32) as u32
    }

    /// Strictly between 0 and 1.
    #[inline]
    pub fn uniform(self, token: u32) -> f64 {
        (f64::from(self.bits(token)) + 0.5) / TWO_TO_32
    }

    /// Standard Gumbel noise. Small bits give large noise: it is below `-ln(uniform)`.
    pub fn gumbel(self, token: u32) -> f64 {
        -(-(-self.uniform(token)).ln_1p()).ln()
    }
}

pub(crate) struct Draw {
    noise: Noise,
    scale: Scale,
    leader: u32,
    score: f64,
}

impl Draw {
    /// Starting from the most likely token lets most others be dismissed early.
    pub fn new(noise: Noise, scale: Scale, best: Candidate) -> Self {
        let mut draw = Self { noise, scale, leader: best.token, score: f64::NEG_INFINITY };
        draw.enter(best);
        draw
    }

    /// Enters candidates whose logits are at most `peak`.
    pub fn enter_group(&mut self, peak: f32, group: impl Iterator<Item = Candidate>) {
        // To take the lead a token needs `uniform < exp(scaled - score)`. Testing its bits against
        // that bound spares nearly every token the two logarithms.
        let bound = (f64::from(self.scale.apply(peak)) - self.score).exp() * TWO_TO_32;
        if bound < 0.25 {
            return;
        }
        let (noise, bound) = (self.noise, bound as u32);
        for candidate in group {
            if noise.bits(candidate.token) <= bound {
                self.enter(candidate);
            }
        }
    }

    #[inline(never)]
    fn enter(&mut self, Candidate { token, logit }: Candidate) {
        let score = f64::from(self.scale.apply(logit)) + self.noise.gumbel(token);
        if score > self.score || (score == self.score && token < self.leader) {
            (self.leader, self.score) = (token, score);
        }
    }

    pub fn winner(self) -> u32 {
        self.leader
    }
}
