//! What a caller asks for, and the limits on it.

use std::sync::Arc;
use std::time::Instant;

use super::error::{OutOfRange, ensure};
use super::overrides::SamplingOverrides;
use crate::prompt::Conversation;

const MAX_CHOICES_PER_PROMPT: u32 = 128;
const MAX_CHOICES: usize = 1024;
const MAX_STOP_STRINGS: usize = 256;
const MAX_STOP_BYTES: usize = 4096;
const MAX_STOP_TOKENS: usize = 1024;
const MAX_SALT_BYTES: usize = 1024;

/// The input that a reply continues.
pub enum Prompt {
    /// Rendered by the model's chat template.
    Conversation(Conversation),
    /// Raw text, in which the text of a special token becomes its id.
    Text(String),
    /// Ids, used untouched.
    Tokens(Vec<u32>),
}

/// A request for generated text. [`Request::new`] gives the defaults.
pub struct Request {
    pub prompts: Vec<Prompt>,
    /// Choices per prompt. Choice `j` of prompt `p` has the index `p * choices + j`.
    pub choices: u32,
    pub sampling: SamplingOverrides,
    /// Clamped to the context, which `None` may fill. Zero only scores the prompt.
    pub max_tokens: Option<usize>,
    /// A choice ends just before the first of these. Empty strings never match.
    pub stop: Vec<String>,
    /// A choice ends at any of these ids, which is counted but gives no text.
    pub stop_tokens: Vec<u32>,
    /// Go on past the model's own end tokens.
    pub ignore_eos: bool,
    /// Score every token, and list this many of the likeliest tokens beside it.
    pub logprobs: Option<usize>,
    /// Start each choice with its prompt, which is scored too if `logprobs` is set.
    pub echo: bool,
    /// Lower goes first.
    pub priority: i64,
    /// Requests share cached prefixes only if their salts are equal.
    pub cache_salt: Option<Arc<str>>,
    /// When the caller first heard of the request, which its timings count from.
    pub arrival: Instant,
}

impl Request {
    /// One choice for one prompt, sampled as the model's files say until the model ends it.
    pub fn new(prompt: Prompt) -> Self {
        Self {
            prompts: vec![prompt],
            choices: 1,
            sampling: SamplingOverrides::default(),
            max_tokens: None,
            stop: Vec::new(),
            stop_tokens: Vec::new(),
            ignore_eos: false,
            logprobs: None,
            echo: false,
            priority: 0,
            cache_salt: None,
            arrival: Instant::now(),
        }
    }

    pub(super) fn validate(&self, vocab_size: usize) -> Result<(), OutOfRange> {
        self.sampling.validate()?;
        ensure(
            (1..=MAX_CHOICES_PER_PROMPT).contains(&self.choices),
            "n",
            format_args!("between 1 and {MAX_CHOICES_PER_PROMPT}"),
        )?;
        ensure(
            self.prompts.len() <= MAX_CHOICES / self.choices as usize,
            "prompt",
            format_args!("few enough prompts for at most {MAX_CHOICES} choices in all"),
        )?;
        ensure(
            self.stop.len() <= MAX_STOP_STRINGS
                && self.stop.iter().all(|stop| stop.len() <= MAX_STOP_BYTES),
            "stop",
            format_args!("at most {MAX_STOP_STRINGS} strings of at most {MAX_STOP_BYTES} bytes"),
        )?;
        ensure(
            self.stop_tokens.len() <= MAX_STOP_TOKENS,
            "stop_token_ids",
            format_args!("at most {MAX_STOP_TOKENS} ids"),
        )?;
        // An empty salt is more likely a tenant's missing name than a tenant.
        ensure(
            self.cache_salt.as_ref().is_none_or(|salt| (1..=MAX_SALT_BYTES).contains(&salt.len())),
            "cache_salt",
            format_args!("between 1 and {MAX_SALT_BYTES} bytes long"),
        )?;
        ensure(
            self.logprobs.is_none_or(|top| top <= vocab_size),
            "logprobs",
            format_args!("at most the size of the vocabulary, {vocab_size}"),
        )
    }
}
