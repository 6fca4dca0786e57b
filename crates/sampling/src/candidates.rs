//! The candidate list and the stages that narrow it. No stage needs the list in any order.

use std::cmp::Ordering;

use crate::scan::larger;
use crate::softmax::{Scale, exp};

/// The logit of a token that cannot be chosen.
pub(crate) const MASKED: f32 = f32::NEG_INFINITY;

#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub token: u32,
    pub logit: f32,
}

/// Working memory for [`Sampler::sample`](crate::Sampler::sample). It carries nothing from one call
/// to the next, so one value serves every sequence, and sampling stops allocating once it has grown.
#[derive(Default)]
pub struct Candidates {
    pub(crate) list: Vec<Candidate>,
    pub(crate) adjusted: Vec<f32>,
    pub(crate) peaks: Vec<f32>,
    pub(crate) spare: Vec<f32>,
}

pub(crate) fn best_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.partial_cmp(&a.logit).unwrap_or(Ordering::Equal).then(a.token.cmp(&b.token))
}

pub(crate) fn max_logit(list: &[Candidate]) -> f32 {
    list.iter().fold(f32::NEG_INFINITY, |max, candidate| larger(max, candidate.logit))
}

/// The list's share of a softmax denominator.
pub(crate) fn mass(list: &[Candidate], scale: Scale) -> f64 {
    list.iter().map(|candidate| f64::from(exp(scale.apply(candidate.logit)))).sum()
}

/// Keeps the `k` best.
pub(crate) fn top_k(list: &mut Vec<Candidate>, k: usize) {
    if k < list.len() {
        list.select_nth_unstable_by(k, best_first);
        list.truncate(k);
    }
}

/// Keeps the fewest best candidates whose mass reaches `wanted`, and always one. It halves the
/// undecided range by selection, which takes linear time in all.
pub(crate) fn top_p(list: &mut Vec<Candidate>, scale: Scale, mut wanted: f64) {
    let (mut kept, mut end) = (0, list.len());
    while end - kept > 1 {
        let half = (end - kept) / 2;
        let (better, ..) = list[kept..end].select_nth_unstable_by(half, best_first);
        let better = mass(better, scale);
        if better >= wanted {
            end = kept + half;
        } else {
            wanted -= better;
            kept += half;
        }
    }
    list.truncate(end);
}

/// Keeps the candidates that are at least `ratio` times as likely as the best.
pub(crate) fn min_p(list: &mut Vec<Candidate>, scale: Scale, ratio: f32) {
    let floor = ratio.ln();
    list.retain(|candidate| scale.apply(candidate.logit) >= floor);
}
