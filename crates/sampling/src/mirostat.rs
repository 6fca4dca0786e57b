//! Mirostat: truncation that steers the text's surprise toward a target.

use crate::candidates::{self, Candidate};
use crate::scan::Scan;
use crate::softmax::Scale;

/// How many of the best tokens the first version fits Zipf's law to.
const FITTED_TOKENS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MirostatVersion {
    One,
    Two,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mirostat {
    pub version: MirostatVersion,
    /// The surprise per token to aim for, in bits.
    pub tau: f32,
    /// How fast to correct toward it.
    pub eta: f32,
}

#[derive(Clone, Copy)]
pub(crate) struct Steering {
    settings: Mirostat,
    /// The most surprise that the next token may have.
    pub limit: f64,
    /// Of the latest draw, among the tokens that were kept.
    surprise: f64,
    fitted_tokens: usize,
    /// Without it, the number of logits.
    vocab_size: Option<usize>,
}

impl Steering {
    pub fn new(settings: Mirostat) -> Self {
        let tau = f64::from(settings.tau);
        Self {
            settings,
            limit: 2.0 * tau,
            surprise: tau,
            fitted_tokens: FITTED_TOKENS,
            vocab_size: None,
        }
    }

    /// Fits the first version to other numbers of tokens than the usual ones.
    pub fn fitting(self, fitted_tokens: usize, vocab_size: usize) -> Self {
        Self { fitted_tokens, vocab_size: Some(vocab_size), ..self }
    }

    /// Leaves the tokens within the limit in `list`, and always the best.
    pub fn truncate(
        &self,
        scan: &Scan,
        scale: Scale,
        list: &mut Vec<Candidate>,
        spare: &mut Vec<f32>,
    ) {
        match self.settings.version {
            MirostatVersion::One => {
                scan.top(self.fitted_tokens, list, spare);
                list.sort_unstable_by(candidates::best_first);
                let vocab_size = self.vocab_size.unwrap_or(scan.logits().len());
                scan.top(self.zipf_count(list, scale, vocab_size), list, spare);
            }
            MirostatVersion::Two => {
                let least = scale.mass(scan.logits()).ln() - self.limit * std::f64::consts::LN_2;
                let least = least.min(0.0) as f32;
                scan.gather(scale.floor(least), list);
                list.retain(|candidate| scale.apply(candidate.logit) >= least);
            }
        }
    }

    pub fn observe(&mut self, drawn_logit: f32, kept: &[Candidate], scale: Scale) {
        let logprob = f64::from(scale.apply(drawn_logit)) - candidates::mass(kept, scale).ln();
        self.surprise = -logprob / std::f64::consts::LN_2;
    }

    pub fn accept(&mut self) {
        self.limit -= f64::from(self.settings.eta) * (self.surprise - f64::from(self.settings.tau));
    }

    /// The `k` of top-k that would give the limit's surprise if the ranks followed Zipf's law.
    fn zipf_count(&self, best: &[Candidate], scale: Scale, vocab_size: usize) -> usize {
        let (mut products, mut squares) = (0.0, 0.0);
        for (rank, pair) in (1..).map(f64::from).zip(best.windows(2)) {
            let step = ((rank + 1.0) / rank).ln();
            products += step * f64::from(scale.apply(pair[0].logit) - scale.apply(pair[1].logit));
            squares += step * step;
        }
        let exponent = products / squares;
        let excess = exponent - 1.0;
        let count = excess * self.limit.exp2() / (1.0 - (vocab_size as f64).powf(-excess));
        // NaN, from a single token or an extreme temperature, becomes 0.
        (count.powf(exponent.recip()) as usize).max(1)
    }
}
