//! A model's handle: its weights, vocabulary and metadata.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokenmill_formats::Checkpoint;
use tokenmill_model::Model;

use crate::vocab::llama_vocab;

/// A loaded model. Threads may share it.
pub struct llama_model {
    /// `None` if only the vocabulary was asked for.
    weights: Option<Arc<Model>>,
    checkpoint: Option<Arc<Checkpoint>>,
    pub vocab: llama_vocab,
}

impl llama_model {
    pub fn weights(&self) -> Result<&Arc<Model>> {
        self.weights.as_ref().context("the model was loaded without its weights")
    }

    /// The files that the weights came from.
    pub fn checkpoint(&self) -> Result<&Arc<Checkpoint>> {
        self.checkpoint.as_ref().context("the model was loaded without its weights")
    }
}
