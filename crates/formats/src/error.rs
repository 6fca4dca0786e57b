use std::io;
use std::path::{Path, PathBuf};

use crate::WeightType;

/// Why a model file cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },

    /// The file or folder is damaged, incomplete or not a model.
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },

    #[error(
        "{}: tensor `{tensor}` has the unsupported type {type_name} (supported: {})",
        path.display(),
        WeightType::ALL.map(WeightType::name).join(", ")
    )]
    UnsupportedType { path: PathBuf, tensor: String, type_name: String },

    #[error("GGUF key `{key}` should be {expected}, but is {found}")]
    WrongValue { key: String, expected: &'static str, found: String },

    #[error("cannot quantise to {ty}: {problem}")]
    Quantize { ty: WeightType, problem: String },
}

impl FormatError {
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn invalid(path: &Path, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.to_owned(), problem: problem.into() }
    }
}

pub(crate) type Result<T> = std::result::Result<T, FormatError>;
