//! What a caller asks for.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use tokenmill_engine::Adapter;
use tokenmill_engine::transfer::Transfer;
use tokenmill_grammar::Grammar;
use tokenmill_sampling::Mirostat;

use super::overrides::SamplingOverrides;
use super::preferences::Preferences;
use crate::prompt::Conversation;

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
}
