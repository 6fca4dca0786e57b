//! What the engine is asked to do.

use std::sync::Arc;

use tokenmill_model::{Abilities, Adapter, Head, MediaSpan};
use tokenmill_sampling::{Constraint, Report, SamplingParams};

use crate::Core;
use crate::transfer::Transfer;

/// How a prompt's states become one vector.
#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    pub head: Head,
    /// Where the second text of a pair starts, if it has a token type of its own.
    pub second_segment: Option<usize>,
    /// Leading tokens that are an instruction, which some models leave out of the pool.
    pub skipped: usize,
}

/// One continuation of one prompt, or one vector for it.
#[derive(Clone)]
pub struct Job {
    pub prompt: Arc<[u32]>,
    /// The prompt's rows that have embeddings, ascending.
    pub media: Arc<[MediaSpan]>,
    /// Ascending lengths of the prompt from which a later one may well go on differently. A model
    /// with windows or recurrent layers keeps snapshots at some of them.
    pub message_ends: Arc<[usize]>,
    /// Clamped to the context. With 0 the prompt is only computed and scored.
    pub max_tokens: usize,
    pub sampling: SamplingParams,
    /// Jobs that differ only in this draw different tokens.
    pub choice: u32,
    /// Every job gets its own fork of it.
    pub constraint: Option<Arc<dyn Constraint>>,
    /// These end the reply at any length, since a grammar may leave nothing else to draw.
    pub final_tokens: Vec<u32>,
    /// These end the reply once it is longer than `sampling.min_tokens`.
    pub stop_tokens: Vec<u32>,
    /// Score each generated token, with this many alternatives.
    pub logprobs: Option<usize>,
    /// Applies to `logprobs` and `draft_logprobs`.
    pub report: Report,
    /// Have the draft model, if there is one, score each generated token too. It then drafts none.
    pub draft_logprobs: bool,
    /// Score each prompt token but the first, with this many alternatives.
    pub prompt_logprobs: Option<usize>,
    /// Lower goes first.
    pub priority: i64,
    /// Jobs share cached prefixes only if their salts are equal.
    pub cache_salt: Option<Arc<str>>,
    pub pooling: Option<Pooling>,
    /// An activated one applies from the prompt's last trigger on, and not at all without one.
    pub adapter: Option<Arc<Adapter>>,
    /// The replica to go to, if it exists, takes work and has room.
    pub replica: Option<usize>,
    pub transfer: Option<Transfer>,
}

impl Job {
    pub fn new(prompt: impl Into<Arc<[u32]>>) -> Self {
        Self {
            prompt: prompt.into(),
            media: Arc::default(),
            message_ends: Arc::default(),
            max_tokens: usize::MAX,
            sampling: SamplingParams::default(),
            choice: 0,
            final_tokens: Vec::new(),
            stop_tokens: Vec::new(),
            constraint: None,
            logprobs: None,
            report: Report::default(),
            draft_logprobs: false,
            prompt_logprobs: None,
            priority: 0,
            cache_salt: None,
            pooling: None,
            adapter: None,
            replica: None,
            transfer: None,
        }
    }

    pub fn pooled(prompt: impl Into<Arc<[u32]>>, pooling: Pooling) -> Self {
        Self { max_tokens: 0, pooling: Some(pooling), ..Self::new(prompt) }
    }

    pub(crate) fn check(&self, bounds: &Bounds) -> Result<(), SubmitError> {
        let Bounds { context, vocab_size, abilities, max_rows } = *bounds;
        let is_able = match self.pooling.map(|pooling| pooling.head) {
            None => abilities.generates,
            Some(Head::Embedding) => abilities.embedding_size.is_some(),
            Some(Head::Scores) => abilities.labels.is_some(),
        };
        if !is_able {
            return Err(SubmitError::Unable);
        }
        let tokens = self.prompt.len();
        if tokens == 0 {
            return Err(SubmitError::EmptyPrompt);
        }
        if tokens + self.max_tokens.min(1) > context {
            return Err(SubmitError::TooLong { tokens, context });
        }
        MediaSpan::check(&self.media, tokens).map_err(SubmitError::BadMedia)?;
        if self.media.iter().any(|span| !span.is_causal && span.len > max_rows) {
            return Err(SubmitError::BadMedia("an image has more rows than the cache can take"));
        }
        let mut ids = self.prompt.iter().chain(&self.stop_tokens);
        match ids.find(|&&id| id as usize >= vocab_size) {
            Some(&token) => Err(SubmitError::UnknownToken { token, vocab_size }),
            None => Ok(()),
        }
    }
}

/// What a job must keep within.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub context: usize,
    pub vocab_size: usize,
    pub abilities: Abilities,
    /// Of one job in one step.
    max_rows: usize,
}

impl Bounds {
    pub fn new(core: &mut impl Core, context: usize) -> Self {
        let max_rows = core.memory().max_rows().min(context);
        Self { context, vocab_size: core.vocab_size(), abilities: core.abilities(), max_rows }
    }

    /// Those that hold for both, if they are of the same model and context.
    pub fn within(self, other: Self) -> Option<Self> {
        let max_rows = self.max_rows.min(other.max_rows);
        Some(Self { max_rows, ..self }).filter(|&both| both == Self { max_rows, ..other })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubmitError {
    #[error("the prompt is empty")]
    EmptyPrompt,
    /// The prompt exceeds the context, or fills it and leaves no room for a reply.
    #[error("the maximum context length is {context} tokens, and the prompt alone has {tokens}")]
    TooLong { tokens: usize, context: usize },
    #[error("token id {token} is outside the vocabulary of {vocab_size}")]
    UnknownToken { token: u32, vocab_size: usize },
    #[error("{0}")]
    BadMedia(&'static str),
    #[error("the model cannot serve this kind of request")]
    Unable,
    #[error("too many requests are waiting")]
    QueueFull,
    #[error("the engine has stopped")]
    Stopped,
}
