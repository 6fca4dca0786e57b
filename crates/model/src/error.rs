//! Why a load or a step fails.

use std::path::PathBuf;

use tokenmill_backend::BackendError;
use tokenmill_formats::{FormatError, WeightType};

use crate::NoRoom;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("the architecture {name:?} is not supported; supported: {supported}")]
    UnsupportedArchitecture { name: String, supported: String },
    #[error("this file is only an image or audio encoder; give it as --mmproj beside its model")]
    OnlyTower,
    #[error("the model's setting `{key}` {problem}")]
    Setting { key: String, problem: String },
    #[error("the model has no tensor `{0}`")]
    MissingTensor(String),
    #[error("tensor `{name}` has shape {found:?}, but the model's settings call for {expected:?}")]
    Shape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("tensor `{name}` has the type {found}, where {expected} is needed")]
    Type { name: String, found: WeightType, expected: WeightType },
    #[error(
        "tensor {name:?} has no place in the {architecture} architecture, so results would be wrong"
    )]
    UnusedTensor { name: String, architecture: &'static str },
    #[error("{}: {cause}", path.display())]
    Module { path: PathBuf, cause: Box<LoadError> },
    #[error(
        "the classification head needs both `cls.weight` and `cls.output.weight`, or its scores \
         would be wrong. llama.cpp's converter drops one of a BERT model's two layers; use the \
         safetensors model"
    )]
    HalfAHead,
    #[error(
        "the model has no next-token (MTP) head: neither `mtp.*` nor `blk.N.nextn.*` tensors. Of \
         the supported families only Qwen 3.5 and later have one, and some files leave it out"
    )]
    NoNextTokenHead,
    #[error(
        "the projector belongs to another model: it is for {} with a hidden size of {}, and this \
         model is {} with {}", tower.0, tower.1, model.0, model.1
    )]
    ForeignTower { tower: (&'static str, usize), model: (&'static str, usize) },
}

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("bad batch: {0}")]
    BadBatch(String),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    #[error(transparent)]
    Backend(#[from] BackendError),
}
