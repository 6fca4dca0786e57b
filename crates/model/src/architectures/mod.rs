//! The model families. Each is one file over [`crate::blocks`], and one line of [`REGISTRY`].

mod bert;
mod llama;
mod nomic_bert;

use tokenmill_backend::CacheShape;

use crate::blocks::{Embeddings, Workspace};
use crate::config::Config;
use crate::weights::Weights;
use crate::{Batch, LoadError};

type Load = fn(Config, Weights) -> Result<Box<dyn Architecture>, LoadError>;

/// By `model_type`, or GGUF's `general.architecture`.
const REGISTRY: &[(&str, Load)] = &[
    ("llama", llama::load),
    ("bert", bert::load),
    ("roberta", bert::load),
    ("xlm-roberta", bert::load),
    ("nomic_bert", nomic_bert::load),
    ("nomic-bert", nomic_bert::load),
];

pub(crate) trait Architecture: Send + Sync {
    fn embeddings(&self) -> &Embeddings;

    /// What each layer keeps per token.
    fn caches(&self) -> Vec<CacheShape> {
        Vec::new()
    }

    /// Only for encoders, which take each input whole: the most tokens in one.
    fn max_input(&self) -> Option<usize> {
        None
    }

    /// Fills the caches, and leaves the wanted rows' final states in the workspace's `normed`.
    fn forward(&self, batch: &Batch, work: &mut Workspace);
}

pub(crate) fn find(name: &str) -> Result<(&'static str, Load), LoadError> {
    REGISTRY.iter().copied().find(|(known, _)| *known == name).ok_or_else(|| {
        let supported: Vec<_> = REGISTRY.iter().map(|(name, _)| *name).collect();
        LoadError::UnsupportedArchitecture { name: name.into(), supported: supported.join(", ") }
    })
}
