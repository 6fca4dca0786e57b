//! Why an adapter is refused.

use tokenmill_backend::BackendError;
use tokenmill_formats::FormatError;

#[derive(Debug, thiserror::Error)]
pub enum AdapterError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("the adapter's setting {key:?} {problem}")]
    Setting { key: String, problem: String },
    #[error("the adapter's tensor {name:?} {problem}")]
    Tensor { name: String, problem: String },
    #[error(
        "the adapter's tensor {name:?} has shape {found:?}, but this model calls for {expected:?}, \
         so it is for another model"
    )]
    Shape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("the adapter is for the {theirs:?} architecture, and this model's is {ours}")]
    Architecture { theirs: String, ours: &'static str },
    #[error(
        "the adapter leaves out `{0}`, which its settings call for, so it is for a model with \
         fewer layers"
    )]
    TooShallow(String),
    #[error("the adapter has no tensor for any of the text model's projections")]
    Empty,
    #[error("a {0} model takes only adapters in its own format: GGUF for GGUF, or else PEFT")]
    OtherFormat(&'static str),
}

pub(super) fn setting(key: &str, problem: impl Into<String>) -> AdapterError {
    AdapterError::Setting { key: key.into(), problem: problem.into() }
}

pub(super) fn tensor(name: &str, problem: impl Into<String>) -> AdapterError {
    AdapterError::Tensor { name: name.into(), problem: problem.into() }
}
