//! A model's handle: its weights, vocabulary and metadata.

mod facts;
mod getters;
mod load;
mod metadata;
mod params;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokenmill_devices::Site;
use tokenmill_model::{Model, RopeSettings};

use crate::boundary::Subject;
use crate::chat::EndText;
use crate::context::free_adapters_of;
use crate::vocab::llama_vocab;
use facts::Facts;
pub use metadata::MetadataText;
pub use params::{llama_model_kv_override, llama_model_params};

pub(crate) const NO_WEIGHTS: &str = "the model was loaded without its weights";

/// A loaded model. Threads may share it.
pub struct llama_model {
    /// `None` with `vocab_only` or `no_alloc`.
    loaded: Option<Loaded>,
    pub vocab: llama_vocab,
    pub load_time: Duration,
    metadata: MetadataText,
    facts: Facts,
    _end_text: Option<Arc<EndText>>,
}

struct Loaded {
    weights: Arc<Model>,
    /// `None` on the CPU.
    site: Option<Site>,
    identity: [u8; 32],
}

impl llama_model {
    fn loaded(&self) -> Result<&Loaded> {
        self.loaded.as_ref().context(NO_WEIGHTS)
    }

    pub fn weights(&self) -> Result<&Arc<Model>> {
        Ok(&self.loaded()?.weights)
    }

    /// Its GPUs, if it has any.
    pub fn site(&self) -> Option<&Site> {
        self.loaded.as_ref()?.site.as_ref()
    }

    /// `None` with `vocab_only`.
    pub fn rope(&self) -> Option<&RopeSettings> {
        self.facts.rope.as_ref()
    }

    /// How a saved state names this model.
    pub fn identity(&self) -> Result<&[u8; 32]> {
        Ok(&self.loaded()?.identity)
    }
}

impl Drop for llama_model {
    fn drop(&mut self) {
        self.loaded.iter().for_each(|loaded| free_adapters_of(&loaded.weights));
    }
}

impl Subject for llama_model {
    const NAME: &str = "model";
}
