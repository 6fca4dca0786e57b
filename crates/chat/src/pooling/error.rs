//! Why a request for pooling was not started, or broke off.

use tokenmill_engine::SubmitError;
use tokenmill_tokenizer::TokenizerError;

use super::request::MAX_ITEMS;
use crate::Unable;
use crate::reply::{GenerateError, OutOfRange};

#[derive(Debug, thiserror::Error)]
pub enum PoolError {
    #[error(transparent)]
    Unable(#[from] Unable),
    #[error(transparent)]
    OutOfRange(#[from] OutOfRange),
    #[error("an input {problem}")]
    Input { place: Place, problem: Problem },
    /// A conversation could not be rendered.
    #[error(transparent)]
    Template(#[from] GenerateError),
    #[error(transparent)]
    Submit(#[from] SubmitError),
}

#[derive(Debug, thiserror::Error)]
#[error("the model failed: {0}")]
pub struct PoolFailure(pub(super) String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// All the items together.
    List,
    Item(usize),
    /// The text that all pairs share.
    First,
}

/// Each displays as the rest of a sentence that starts with its place.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("is empty")]
    Empty,
    /// Unless `is_exact`, its size alone ruled it out, and it has at least `tokens`.
    #[error("has {}{tokens} tokens", if *is_exact { "" } else { "at least " })]
    TooLong { tokens: usize, is_exact: bool, context: usize },
    #[error("has the token id {token}, which is outside the vocabulary of {vocab_size} tokens")]
    UnknownToken { token: u32, vocab_size: usize },
    #[error("cannot be tokenized: {0}")]
    Tokenizer(#[from] TokenizerError),
    #[error("has {items} items, and the limit is {MAX_ITEMS}")]
    TooManyItems { items: usize },
    #[error("has more than {limit} tokens in all, which is the limit")]
    TooManyTokens { limit: usize },
    #[error("would give a reply of {values} numbers, and the limit is {limit}")]
    ReplyTooLarge { values: usize, limit: usize },
}

impl Problem {
    pub(super) fn at(self, place: Place) -> PoolError {
        PoolError::Input { place, problem: self }
    }
}
