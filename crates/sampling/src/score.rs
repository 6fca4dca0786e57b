//! Logprobs: the log-softmax of a row of logits, for the few tokens that are reported.

use crate::candidates::{self, Candidate};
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
}

/// Scores `token` and the `top` best tokens. A token beyond the logits counts as masked.
pub fn score(logits: &[f32], token: u32, top: usize) -> TokenScores {
    let mut peaks = Vec::new();
    let scan = Scan::new(logits, &mut peaks);
    let log_mass = Scale::new(scan.max(), 1.0).mass(logits).ln();
    let scored = |Candidate { token, logit }, rank| {
        let logprob = (f64::from(logit) - f64::from(scan.max()) - log_mass) as f32;
        Scored { token, logprob, rank }
    };

    let mut list = Vec::new();
    if top > 0 {
        scan.gather(scan.floor_of_top(top, &mut Vec::new()), &mut list);
        candidates::top_k(&mut list, top);
        list.sort_unstable_by(candidates::best_first);
    }

    let logit = logits.get(token as usize).copied().unwrap_or(f32::NEG_INFINITY);
    let (before, after) = logits.split_at(logits.len().min(token as usize));
    let ahead = count(before, |other| other >= logit) + count(after, |other| other > logit);
    TokenScores {
        chosen: scored(Candidate { token, logit }, ahead + 1),
        top: list.into_iter().zip(1..).map(|(candidate, rank)| scored(candidate, rank)).collect(),
    }
}

/// Counting in 32 bits keeps the loop vectorised.
fn count(logits: &[f32], wanted: impl Fn(f32) -> bool) -> u32 {
    logits.iter().fold(0, |count, &logit| count.wrapping_add(wanted(logit).into()))
}
