use std::fmt::Display;

use tokenmill_formats::FormatError;

use crate::MAX_TEXT_BYTES;

pub(crate) type Result<T> = std::result::Result<T, TokenizerError>;

/// Why a tokenizer could not be loaded, or a text could not be tokenized.
#[derive(Debug, thiserror::Error)]
pub enum TokenizerError {
    #[error(transparent)]
    Format(#[from] FormatError),
    /// `place` is a file of the folder or a key of the GGUF metadata.
    #[error("cannot load the tokenizer: {place}: {problem}")]
    Invalid { place: String, problem: String },
    #[error("{key} is {name:?}, which is not supported; supported: {supported}")]
    Unsupported { key: &'static str, name: String, supported: String },
    #[error("the text has {bytes} bytes, and at most {MAX_TEXT_BYTES} can be tokenized")]
    TextTooLong { bytes: usize },
    #[error("cannot tokenize the text: {0}")]
    Encode(String),
    #[error("a limit of {limit} tokens leaves no room for text beside {special} special tokens")]
    NoRoom { limit: usize, special: usize },
    #[error("the tokenizer's layout for a pair of texts is not supported")]
    NoPairLayout,
}

impl TokenizerError {
    pub(crate) fn invalid(place: &str, problem: impl Display) -> Self {
        Self::Invalid { place: place.to_owned(), problem: problem.to_string() }
    }
}

/// The `tokenizers` crate panics on some damaged vocabularies, and when a pattern backtracks past
/// the regex engine's limit.
pub(crate) fn catch_panic<T>(
    work: impl FnOnce() -> tokenizers::Result<T>,
) -> tokenizers::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        Err(message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("damaged data").into())
    })
}
