//! Why a request was refused, or a reply broke off.

use std::fmt::Display;

use tokenmill_engine::SubmitError;
use tokenmill_grammar::GrammarError;
use tokenmill_media::MediaError;
use tokenmill_tools::InvalidTool;

use crate::Unable;
use crate::prompt::PromptError;

/// Why a request was not started.
#[derive(Debug, thiserror::Error)]
pub enum GenerateError {
    #[error(transparent)]
    Unable(#[from] Unable),
    #[error(transparent)]
    OutOfRange(#[from] OutOfRange),
    #[error("{field} {problem}")]
    Conflict { field: &'static str, problem: String },
    #[error(transparent)]
    Grammar(#[from] GrammarError),
    /// `index` is the tool's place in the conversation's list.
    #[error("tools[{index}]: {problem}")]
    Tool { index: usize, problem: String },
    /// `name` is that of the file.
    #[error("{name}: {error}")]
    Media { name: String, error: MediaError },
    #[error(transparent)]
    MediaSettings(MediaError),
    #[error("this model has no tokens for filling in the middle of a text")]
    NoInfill,
    #[error("this model has no chat template; give it a raw prompt instead")]
    NoTemplate,
    #[error(transparent)]
    Template(#[from] PromptError),
    #[error(transparent)]
    Tokenizer(#[from] tokenmill_tokenizer::TokenizerError),
    /// The prompt's size alone rules it out, so it was not tokenized.
    #[error("the maximum context length is {context} tokens, and the prompt has at least {tokens}")]
    FarTooLong { tokens: usize, context: usize },
    #[error("token id {token} in {field} is outside the vocabulary of {vocab_size} tokens")]
    UnknownToken { field: &'static str, token: u32, vocab_size: usize },
    /// `field` is the one that adds the most.
    #[error(
        "the reply could hold {entries} prompt tokens and log probabilities, and the limit is \
         {limit}; ask for fewer tokens, choices or top log probabilities"
    )]
    ReplyTooLarge { field: &'static str, entries: usize, limit: usize },
    #[error(transparent)]
    Submit(#[from] SubmitError),
}

impl From<InvalidTool> for GenerateError {
    fn from(InvalidTool { index, problem }: InvalidTool) -> Self {
        Self::Tool { index, problem }
    }
}

/// A setting outside its range.
#[derive(Debug, thiserror::Error)]
#[error("{field} must be {expected}")]
pub struct OutOfRange {
    /// The setting's usual name, such as `top_p`.
    pub field: &'static str,
    pub expected: String,
}

pub(crate) fn ensure(
    valid: bool,
    field: &'static str,
    expected: impl Display,
) -> Result<(), OutOfRange> {
    if valid { Ok(()) } else { Err(OutOfRange { field, expected: expected.to_string() }) }
}

pub(super) fn ensure_known<'a>(
    ids: impl IntoIterator<Item = &'a u32>,
    field: &'static str,
    vocab_size: usize,
) -> Result<(), GenerateError> {
    match ids.into_iter().find(|&&id| id as usize >= vocab_size) {
        Some(&token) => Err(GenerateError::UnknownToken { field, token, vocab_size }),
        None => Ok(()),
    }
}

/// Why a request that was accepted broke off.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("generation failed: {0}")]
    Engine(String),
    /// The request's own grammar and bans left no way to go on.
    #[error("{0}")]
    Unsatisfiable(String),
    /// The engine's queue was full by the time that the media were encoded.
    #[error("too many requests are waiting")]
    Busy,
}
