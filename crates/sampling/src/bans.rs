//! Logit bias, bad words, and end tokens that come too early.

use crate::SamplingParams;
use crate::candidates::MASKED;

/// Adds the bias and masks the bad words that would follow `output`.
pub(crate) fn apply(params: &SamplingParams, output: &[u32], logits: &mut [f32]) {
    for &(token, bias) in &*params.logit_bias {
        if let Some(logit) = logits.get_mut(token as usize).filter(|logit| logit.is_finite()) {
            // A bias neither masks a token nor looks like a broken model.
            *logit = (*logit + bias).clamp(f32::MIN, f32::MAX);
        }
    }
    let last_tokens = params.bad_words.iter().filter_map(|word| word.split_last());
    mask(logits, last_tokens.filter(|(_, rest)| output.ends_with(rest)).map(|(last, _)| last));

    // A text that its grammar calls complete cannot be made longer.
    let is_open =
        |(token, logit): (u32, &f32)| *logit != MASKED && !params.end_tokens.contains(&token);
    if output.len() < params.min_tokens && (0..).zip(&*logits).any(is_open) {
        mask(logits, &*params.end_tokens);
    }
}

fn mask<'a>(logits: &mut [f32], tokens: impl IntoIterator<Item = &'a u32>) {
    for &token in tokens {
        if let Some(logit) = logits.get_mut(token as usize) {
            *logit = MASKED;
        }
    }
}

/// Masks every token whose bit is not set.
pub(crate) fn keep_only(allowed: &[u32], logits: &mut [f32]) {
    let words = allowed.iter().copied().chain(std::iter::repeat(0));
    for (logits, word) in logits.chunks_mut(32).zip(words) {
        if word == 0 {
            logits.fill(MASKED);
            continue;
        }
        let mut forbidden = !word;
        while let Some(logit) = logits.get_mut(forbidden.trailing_zeros() as usize) {
            *logit = MASKED;
            forbidden &= forbidden - 1;
        }
    }
}
