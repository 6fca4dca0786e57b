//! The memory that a model cannot do without.

use tokenmill_model::{CacheType, Footprint, Outline, Part, PartSize};

/// A full step of the scheduler: prompt rows and replies, and those of them that give logits.
const STEP_ROWS: usize = 384;
const LOGIT_ROWS: usize = 128;
/// A step's activations and scratch, in buffers of the widest row.
const BUFFERS: usize = 8;

#[derive(Clone, Default)]
pub struct Needs {
    /// In the order of a step.
    pub parts: Vec<PartSize>,
    pub footprint: Footprint,
    /// Of the smallest cache that will do.
    pub tokens: usize,
    /// An estimate of a step's buffers, on each GPU.
    pub working_bytes: u64,
    /// Weights on each copy's first GPU: a draft model and adapters.
    pub beside_bytes: u64,
    pub draft_footprint: Footprint,
    /// Weights on the first copy's alone.
    pub tower_bytes: u64,
}

impl Needs {
    /// What a GPU must have room for, unless a context is asked for or the model's is shorter.
    pub const LEAST_CONTEXT: usize = 4096;

    pub fn of(outline: &Outline, cache_type: CacheType, context: Option<usize>) -> Self {
        let info = &outline.info;
        let usual = info.trained_context.min(Self::LEAST_CONTEXT);
        let tokens = context.unwrap_or(usual).min(info.max_context);
        // An encoder takes an input in one step.
        let rows = if info.abilities.is_encoder { tokens.max(STEP_ROWS) } else { STEP_ROWS };
        // Logits are there twice: computed, and on their way out.
        let logits = usize::from(info.abilities.generates) * 2 * LOGIT_ROWS * info.vocab_size;
        let floats = BUFFERS * rows * outline.widest_row() + logits;
        Self {
            parts: outline.parts(cache_type),
            footprint: outline.footprint(cache_type),
            tokens,
            working_bytes: (floats * size_of::<f32>()) as u64,
            ..Self::default()
        }
    }

    pub(crate) fn layers(&self) -> usize {
        self.parts.iter().filter(|size| matches!(size.part, Part::Layer(_))).count()
    }

    /// A part's weights and smallest cache.
    pub(crate) fn bytes(&self, size: &PartSize) -> u64 {
        let footprint = Footprint { page_bytes: size.page_bytes, ..self.footprint };
        size.weight_bytes as u64 + self.cache_bytes(footprint)
    }

    /// The weights that a copy's first GPU has besides its parts.
    pub(crate) fn extra_weights(&self, copy: usize) -> u64 {
        self.beside_bytes + if copy == 0 { self.tower_bytes } else { 0 }
    }

    /// All that a copy's GPU in this slot has besides its parts.
    pub(crate) fn overhead(&self, copy: usize, slot: usize) -> u64 {
        let extra = self.extra_weights(copy) + self.cache_bytes(self.draft_footprint);
        self.working_bytes + if slot == 0 { extra } else { 0 }
    }

    fn cache_bytes(&self, footprint: Footprint) -> u64 {
        footprint.bytes(self.tokens, 0).into_iter().fold(0, u64::saturating_add)
    }
}
