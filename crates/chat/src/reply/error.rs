//! Why a request was refused, or a reply broke off.

use std::fmt::Display;

use tokenmill_engine::SubmitError;

use crate::prompt::PromptError;

/// Why a request was not started.
#[derive(Debug, thiserror::Error)]
pub enum GenerateError {
    #[error(transparent)]
    OutOfRange(#[from] OutOfRange),
    #[error("this model has no chat template; give it a raw prompt instead")]
    NoTemplate,
    #[error(transparent)]
    Template(#[from] PromptError),
    #[error(transparent)]
    Tokenizer(#[from] tokenmill_tokenizer::TokenizerError),
    /// The prompt's size alone rules it out, so it was not tokenized.
    #[error("the maximum context length is {context} tokens, and the prompt has at least {tokens}")]
    FarTooLong { tokens: usize, context: usize },
    #[error("stop token {token} is outside the vocabulary of {vocab_size} tokens")]
    UnknownStopToken { token: u32, vocab_size: usize },
    #[error(
        "the reply could hold {entries} echoed tokens and log probabilities, and the limit is \
         {limit}; ask for fewer tokens, choices or top log probabilities"
    )]
    ReplyTooLarge { entries: usize, limit: usize },
    #[error(transparent)]
    Submit(#[from] SubmitError),
}

/// A setting outside its range.
#[derive(Debug, thiserror::Error)]
#[error("{field} must be {expected}")]
pub struct OutOfRange {
    /// The setting's usual name, such as `top_p`.
    pub field: &'static str,
    pub expected: String,
}

pub(super) fn ensure(
    valid: bool,
    field: &'static str,
    expected: impl Display,
) -> Result<(), OutOfRange> {
    if valid { Ok(()) } else { Err(OutOfRange { field, expected: expected.to_string() }) }
}

/// The engine gave up a request that it had accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("generation failed: {0}")]
pub struct Failure(pub String);
