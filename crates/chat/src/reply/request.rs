//! What a caller asks for, and the limits on it.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use tokenmill_engine::Adapter;
use tokenmill_engine::transfer::Transfer;
use tokenmill_grammar::Grammar;
use tokenmill_sampling::Mirostat;

use super::error::{GenerateError, OutOfRange, ensure, ensure_known};
use super::overrides::SamplingOverrides;
use super::preferences::Preferences;
use crate::prompt::Conversation;

const MAX_CHOICES_PER_PROMPT: u32 = 128;
const MAX_CHOICES: usize = 1024;
const MAX_STOP_STRINGS: usize = 256;
const MAX_STOP_BYTES: usize = 4096;
const MAX_STOP_TOKENS: usize = 1024;
const MAX_SALT_BYTES: usize = 1024;
const MAX_STOP_SENTENCE_BYTES: usize = 4096;
/// Bytes of suffix and resumed ids that the prompts after the first repeat.
const MAX_REPEATED: usize = 256 << 10;
/// Ids and log probabilities in one reply: enough for 20 alternatives over 128K tokens.
const MAX_REPLY_ENTRIES: usize = 3_000_000;

/// The input that a reply continues.
pub enum Prompt {
    /// Rendered by the request's chat template, or else the model's.
    Conversation(Conversation),
    /// Raw text, in which the text of a special token becomes its id.
    Text(String),
    /// Ids, used untouched.
    Tokens(Vec<u32>),
    /// The reply is the text between these two.
    Infill { prefix: String, suffix: Arc<str> },
}

/// A request for generated text. [`Request::new`] gives the defaults.
pub struct Request {
    pub prompts: Vec<Prompt>,
    /// Jinja source to use in place of the model's template.
    pub template: Option<String>,
    /// An answer's first tokens, to go on from. They count as prompt, and `grammar` covers them.
    pub resumed: Vec<u32>,
    /// Choices per prompt. Choice `j` of prompt `p` has the index `p * choices + j`.
    pub choices: u32,
    /// Generate this many per prompt, and keep those with the best mean logprob. If that leaves
    /// some out, each choice comes as a single delta.
    pub best_of: Option<u32>,
    pub sampling: SamplingOverrides,
    pub mirostat: Option<Mirostat>,
    pub preferences: Preferences,
    /// Holds for the answer, which starts when thinking ends.
    pub grammar: Option<Grammar>,
    /// How the model may call the conversation's tools.
    pub tool_use: ToolUse,
    pub thinking: ThinkingLimit,
    pub raw_reply: RawReply,
    /// Clamped to the context. Zero only scores the prompt.
    pub max_tokens: Option<usize>,
    /// Applies if neither the request nor the generator sets a limit. `None` may fill the context.
    pub fallback_max_tokens: Option<usize>,
    /// No stop applies to this many first tokens.
    pub min_tokens: usize,
    /// A choice ends just before the first of these in its text, which leaves out reasoning and
    /// calls. Empty strings never match.
    pub stop: Vec<String>,
    /// A choice ends at any of these ids, which is counted but gives no text.
    pub stop_tokens: Vec<u32>,
    /// End the text with the match of `stop` or `stop_tokens`, rather than before it.
    pub keep_stop: bool,
    /// Go on past the model's own end tokens.
    pub ignore_eos: bool,
    pub scoring: Scoring,
    /// Start each choice with its prompt, which is scored too if `scoring.logprobs` is set.
    pub echo: bool,
    /// Also give the prompt and the output as the model saw them.
    pub verbatim: bool,
    /// Merge this many of a choice's tokens into one delta.
    pub tokens_per_delta: usize,
    /// Lower goes first.
    pub priority: i64,
    /// Requests share cached prefixes only if their salts are equal.
    pub cache_salt: Option<Arc<str>>,
    pub adapter: Option<Arc<Adapter>>,
    /// The replica to go to. If that one cannot serve, another does.
    pub replica: Option<usize>,
    /// Has the prompts' pages copied for another worker, or taken from one.
    pub transfer: Option<Transfer>,
    /// When the caller first heard of the request, which its timings count from.
    pub arrival: Instant,
}

/// How to read the reply to a prompt that is not a conversation.
pub enum RawReply {
    /// All of it is text.
    Whole,
    /// Reasoning and calls, of any tool, are taken out of the text.
    Split,
    /// As the next turn of a conversation with these tools.
    Turn { tools: Vec<Value> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolUse {
    pub choice: ToolChoice,
    /// Whether a reply may make more than one call.
    pub parallel: bool,
}

impl Default for ToolUse {
    fn default() -> Self {
        Self { choice: ToolChoice::Auto, parallel: true }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    /// Exactly one call, of this tool.
    Named(String),
    Among {
        names: Vec<String>,
        required: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThinkingLimit {
    /// After this many tokens of thinking, its closing marker is forced.
    pub max_tokens: Option<usize>,
    /// Forced before that marker.
    pub stop_sentence: Option<String>,
}

/// Which log probabilities to report. None of this changes the tokens.
#[derive(Clone, Copy, Default)]
pub struct Scoring {
    /// Score every token, and list this many of the likeliest tokens beside it.
    pub logprobs: Option<usize>,
    /// The same for the prompt's tokens.
    pub prompt_logprobs: Option<usize>,
    /// Have the draft model, if there is one, score every token too.
    pub by_draft_model: bool,
    /// Divide by the temperature before scoring generated tokens.
    pub at_temperature: bool,
    /// Renormalise their scores over the top-p set.
    pub within_top_p: bool,
}

impl Request {
    /// One choice for one prompt, sampled as the model's files say until the model ends it.
    pub fn new(prompt: Prompt) -> Self {
        Self::batch(vec![prompt])
    }

    /// The same for each of several prompts.
    pub fn batch(prompts: Vec<Prompt>) -> Self {
        Self {
            prompts,
            template: None,
            resumed: Vec::new(),
            choices: 1,
            best_of: None,
            sampling: SamplingOverrides::default(),
            mirostat: None,
            preferences: Preferences::default(),
            grammar: None,
            tool_use: ToolUse::default(),
            thinking: ThinkingLimit::default(),
            raw_reply: RawReply::Whole,
            max_tokens: None,
            fallback_max_tokens: None,
            min_tokens: 0,
            stop: Vec::new(),
            stop_tokens: Vec::new(),
            keep_stop: false,
            ignore_eos: false,
            scoring: Scoring::default(),
            echo: false,
            verbatim: false,
            tokens_per_delta: 1,
            priority: 0,
            cache_salt: None,
            adapter: None,
            replica: None,
            transfer: None,
            arrival: Instant::now(),
        }
    }

    /// How many continuations of each prompt are generated.
    pub fn candidates(&self) -> u32 {
        self.best_of.unwrap_or(self.choices)
    }

    /// Whether the text starts without a grammar's hold on it, and ends as the model pleases.
    pub(super) fn is_free_text(&self) -> bool {
        matches!(self.grammar, None | Some(Grammar::StructuralTag { .. }))
    }

    pub(super) fn validate(&self, vocab_size: usize) -> Result<(), GenerateError> {
        self.sampling.validate()?;
        self.validate_ranges(vocab_size)?;
        self.preferences.validate(vocab_size)?;
        ensure_known(&self.stop_tokens, "stop_token_ids", vocab_size)?;
        ensure_known(&self.resumed, "completion_token_ids", vocab_size)?;
        if self.candidates() < self.choices {
            return Err(GenerateError::Conflict { field: "best_of", problem: "is below n".into() });
        }
        if let Some(limit) = self.max_tokens.filter(|&limit| limit < self.min_tokens) {
            let problem = format!("is above max_tokens, which is {limit}");
            return Err(GenerateError::Conflict { field: "min_tokens", problem });
        }
        Ok(())
    }

    fn validate_ranges(&self, vocab_size: usize) -> Result<(), OutOfRange> {
        for (field, count) in [("n", self.choices), ("best_of", self.candidates())] {
            let valid = (1..=MAX_CHOICES_PER_PROMPT).contains(&count);
            ensure(valid, field, format_args!("between 1 and {MAX_CHOICES_PER_PROMPT}"))?;
        }
        ensure(
            self.prompts.len() <= MAX_CHOICES / self.candidates() as usize,
            "prompt",
            format_args!("few enough prompts for at most {MAX_CHOICES} choices in all"),
        )?;
        let repeated = self.prompts.iter().skip(1).map(|prompt| match prompt {
            Prompt::Infill { suffix, .. } => suffix.len() + self.resumed.len(),
            _ => self.resumed.len(),
        });
        ensure(
            repeated.sum::<usize>() <= MAX_REPEATED,
            "prompt",
            format_args!(
                "few enough to repeat at most {MAX_REPEATED} suffix bytes and resumed ids"
            ),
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
        ensure(
            self.thinking
                .stop_sentence
                .as_ref()
                .is_none_or(|it| it.len() <= MAX_STOP_SENTENCE_BYTES),
            "think_stop_sentence",
            format_args!("at most {MAX_STOP_SENTENCE_BYTES} bytes long"),
        )?;
        check_salt(self.cache_salt.as_deref())?;
        ensure(self.tokens_per_delta > 0, "max_streaming_response_tokens", "at least 1")?;
        let Scoring { logprobs, prompt_logprobs, .. } = self.scoring;
        for (field, top) in [("logprobs", logprobs), ("prompt_logprobs", prompt_logprobs)] {
            let expected = format!("at most the size of the vocabulary, {vocab_size}");
            ensure(top.is_none_or(|top| top <= vocab_size), field, expected)?;
        }
        Ok(())
    }

    /// Refuses a reply that could grow too large, given the number of tokens in each prompt.
    pub(super) fn check_reply_size(
        &self,
        prompt_lengths: impl Iterator<Item = usize>,
        context: usize,
    ) -> Result<(), GenerateError> {
        let (read, generated) = prompt_lengths.fold((0, 0), |(read, generated), length| {
            (read + length, generated + self.max_tokens.unwrap_or(context).min(context - length))
        });
        let Scoring { logprobs, prompt_logprobs, by_draft_model, .. } = self.scoring;
        let width = |top: Option<usize>| top.map_or(0, |top| top + 1);
        let per_token = 1 + logprobs.unwrap_or(0);
        let parts = [
            ("echo", read, usize::from(self.echo && logprobs.is_none())),
            ("logprobs", generated + if self.echo { read } else { 0 }, width(logprobs)),
            ("prompt_logprobs", read, width(prompt_logprobs)),
            ("include_draft_logprobs", generated, if by_draft_model { per_token } else { 0 }),
            ("return_token_ids", read, usize::from(self.verbatim)),
        ];
        let parts = parts.map(|(field, tokens, width)| {
            (tokens.saturating_mul(width).saturating_mul(self.candidates() as usize), field)
        });
        let entries = parts.iter().fold(0usize, |sum, (part, _)| sum.saturating_add(*part));
        match parts.into_iter().max() {
            Some((_, field)) if entries > MAX_REPLY_ENTRIES => {
                Err(GenerateError::ReplyTooLarge { field, entries, limit: MAX_REPLY_ENTRIES })
            }
            _ => Ok(()),
        }
    }
}

/// An empty salt is more likely a tenant's missing name than a tenant.
pub(crate) fn check_salt(salt: Option<&str>) -> Result<(), OutOfRange> {
    let valid = salt.is_none_or(|salt| (1..=MAX_SALT_BYTES).contains(&salt.len()));
    ensure(valid, "cache_salt", format_args!("between 1 and {MAX_SALT_BYTES} bytes long"))
}
