//! The settings of a sampler.

use std::sync::Arc;

use crate::Mirostat;

/// How to choose tokens. The default draws from the model's own distribution.
#[derive(Clone, Debug, PartialEq)]
pub struct SamplingParams {
    /// 0 is greedy.
    pub temperature: f32,
    /// Keeps this many of the best tokens. 0 is off.
    pub top_k: usize,
    /// Keeps the fewest best tokens whose probabilities add up to this. 1 is off.
    pub top_p: f32,
    /// Keeps tokens at least this many times as likely as the best. 0 is off.
    pub min_p: f32,
    /// Divides positive and multiplies negative logits of tokens in the prompt or output. 1 is off.
    pub repetition_penalty: f32,
    /// Subtracted once for each time that a token was generated.
    pub frequency_penalty: f32,
    /// Subtracted from tokens that were generated.
    pub presence_penalty: f32,
    pub seed: u64,
    /// Replaces top-k, top-p and min-p.
    pub mirostat: Option<Mirostat>,
    /// Added to these tokens' logits.
    pub logit_bias: Arc<[(u32, f32)]>,
    /// Each one's last token is banned once the rest has been generated.
    pub bad_words: Arc<[Vec<u32>]>,
    /// Until this many tokens are generated, `end_tokens` are banned unless nothing else is left.
    pub min_tokens: usize,
    pub end_tokens: Arc<[u32]>,
}

impl Default for SamplingParams {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            seed: 0,
            mirostat: None,
            logit_bias: Arc::default(),
            bad_words: Arc::default(),
            min_tokens: 0,
            end_tokens: Arc::default(),
        }
    }
}
