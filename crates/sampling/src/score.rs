//! Logprobs: the log-softmax of a row of logits, for the few tokens that are reported.

use crate::candidates::{self, Candidate, MASKED};
use crate::scan::Scan;
use crate::softmax::Scale;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scored {
    pub token: u32,
    pub logprob: f32,
    /// 1 is best.
    pub rank: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenScores {
    pub chosen: Scored,
    /// Best first. Masked tokens are left out.
    pub top: Vec<Scored>,
    /// The chosen token's logprob under the default [`Report`].
    pub plain_logprob: f32,
}

/// Changes how logprobs are reported, and nothing about which token is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Report {
    /// Logits are divided by this first. 0, which is greedy, counts as 1.
    pub temperature: f32,
    /// Probabilities are renormalised over the top-p set, and other tokens get minus infinity.
    pub top_p: f32,
}

impl Default for Report {
    fn default() -> Self {
        Self { temperature: 1.0, top_p: 1.0 }
    }
}

/// Scores `token` and the `top` best tokens. A token beyond the logits counts as masked.
pub fn score(logits: &[f32], token: u32, top: usize) -> TokenScores {
    Report::default().score(logits, token, top)
}

impl Report {
    pub(crate) fn score(self, logits: &[f32], token: u32, top: usize) -> TokenScores {
        let (mut peaks, mut list) = (Vec::new(), Vec::new());
        let scan = Scan::new(logits, &mut peaks);
        let temperature = if self.temperature > 0.0 { self.temperature } else { 1.0 };
        let scale = Scale::new(scan.max(), temperature);
        let (mass, last_rank) = if self.top_p < 1.0 {
            scan.nucleus(scale, self.top_p, &mut list);
            (candidates::mass(&list, scale), list.len() as u32)
        } else {
            (scale.mass(logits), u32::MAX)
        };
        let log_mass = mass.ln();
        let scored = |Candidate { token, logit }, rank| {
            let scaled = (f64::from(logit) - f64::from(scan.max())) / f64::from(temperature);
            let logprob =
                if rank <= last_rank { (scaled - log_mass) as f32 } else { f32::NEG_INFINITY };
            Scored { token, logprob, rank }
        };

        list.clear();
        if top > 0 {
            scan.top(top, &mut list, &mut Vec::new());
            list.sort_unstable_by(candidates::best_first);
        }
        let logit = logits.get(token as usize).copied().unwrap_or(MASKED);
        let (before, after) = logits.split_at(logits.len().min(token as usize));
        let ahead = count(before, |other| other >= logit) + count(after, |other| other > logit);
        let chosen = scored(Candidate { token, logit }, ahead + 1);
        let is_plain = self == Self::default();
        TokenScores {
            chosen,
            plain_logprob: if is_plain {
                chosen.logprob
            } else {
                score(logits, token, 0).plain_logprob
            },
            top: list
                .into_iter()
                .zip(1..)
                .map(|(candidate, rank)| scored(candidate, rank))
                .collect(),
        }
    }
}

/// Counting in 32 bits keeps the loop vectorised.
fn count(logits: &[f32], wanted: impl Fn(f32) -> bool) -> u32 {
    logits.iter().fold(0, |count, &logit| count.wrapping_add(wanted(logit).into()))
}
