//! LoRA adapters: low-rank terms that chosen rows of a step add to a model's projections.

mod active;

use tokenmill_backend::Matrix;

pub(crate) use active::{ActiveAdapters, Adapted};

/// `scale * input x down^T x up^T`
struct Term {
    down: Matrix,
    up: Matrix,
    scale: f32,
}

/// An adapter's weights, on the device of the model that it was loaded for.
pub struct Adapter {
    /// One place for each of the model's projections.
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
}
