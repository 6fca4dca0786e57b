//! LoRA adapters: low-rank terms that chosen rows of a step add to a model's projections.

mod active;
mod error;
mod load;
mod order;
mod pairs;
mod settings;

use std::sync::Arc;

use tokenmill_backend::Matrix;

use crate::Model;
pub(crate) use active::{ActiveAdapters, Adapted};
pub use error::AdapterError;
pub(crate) use load::Sites;

/// `scale * input x down^T x up^T`
struct Term {
    down: Matrix,
    up: Matrix,
    scale: f32,
}

/// An adapter's weights, each on the device of the projection that it changes.
pub struct Adapter {
    sites: Arc<Sites>,
    /// One place for each of those.
    terms: Vec<Option<Term>>,
    trigger: Vec<u32>,
    digest: [u8; 32],
    weight_bytes: usize,
}

impl Adapter {
    /// The tokens that start an activated adapter. A plain one has none.
    pub fn trigger(&self) -> &[u32] {
        &self.trigger
    }

    /// The position from which it applies to `prompt` and its reply: that of the last trigger's
    /// first token. `None` if the prompt has no trigger, so that it does not apply at all.
    pub fn start(&self, prompt: &[u32]) -> Option<usize> {
        match &self.trigger[..] {
            [] => Some(0),
            trigger => prompt.windows(trigger.len()).rposition(|tokens| tokens == trigger),
        }
    }

    /// A hash of its weights and scales.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    pub fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    pub(crate) fn is_for(&self, model: &Model) -> bool {
        Arc::ptr_eq(&self.sites, &model.sites)
    }
}
