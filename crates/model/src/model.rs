//! A loaded model: its weights on a device, and the facts about it.

use std::cell::RefCell;
use std::sync::Arc;

use tokenmill_backend::{Backend, CacheType, PAGE_TOKENS};
use tokenmill_formats::{Checkpoint, WeightType};

use crate::LoadError;
use crate::architectures::{self, Architecture};
use crate::blocks::Embeddings;
use crate::config::Config;
use crate::weights::Weights;

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Converts each matrix that this type makes smaller. Embeddings and the output head keep
    /// at least eight bits.
    pub quantize: Option<WeightType>,
}

/// What a model can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    pub generates: bool,
    /// Every row sees its whole input, which therefore comes in one span and is never cached.
    pub is_encoder: bool,
    /// The length of its embeddings, if it gives any.
    pub embedding_size: Option<usize>,
    /// The outputs of its classification head, if it has one.
    pub labels: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct ModelInfo {
    pub architecture: &'static str,
    pub abilities: Abilities,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub trained_context: usize,
    pub parameters: usize,
    pub weight_bytes: usize,
    /// The type of most parameters.
    pub weight_type: WeightType,
}

pub struct Model {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) architecture: Box<dyn Architecture>,
    pub(crate) options: LoadOptions,
    info: ModelInfo,
}

impl Model {
    pub fn load(
        checkpoint: &Checkpoint,
        backend: Arc<dyn Backend>,
        options: &LoadOptions,
    ) -> Result<Self, LoadError> {
        let config = Config::new(checkpoint)?;
        let (name, load) = architectures::find(config.architecture())?;
        config.require(["quantization_config", ""], &[])?;
        let trained_context = config.size(["max_position_embeddings", "context_length"])?;
        let tally = RefCell::default();
        let architecture = load(config, Weights::new(checkpoint, &*backend, options, &tally))?;
        let tally = tally.into_inner();

        // Older checkpoints store RoPE's frequencies, which follow from the settings.
        let is_unused = |name: &&str| !tally.used.contains(*name) && !name.ends_with(".inv_freq");
        if let Some(unused) = checkpoint.tensor_names().find(is_unused) {
            return Err(LoadError::UnusedTensor { name: unused.into(), architecture: name });
        }
        let most_common = WeightType::ALL.into_iter().max_by_key(|ty| tally.parameters.get(ty));
        let Embeddings { vocab_size, hidden_size, .. } = *architecture.embeddings();
        let embedding_size = Some(hidden_size);
        let info = ModelInfo {
            architecture: name,
            abilities: Abilities {
                generates: true,
                is_encoder: false,
                embedding_size,
                labels: None,
            },
            vocab_size,
            hidden_size,
            trained_context,
            parameters: tally.parameters.values().sum(),
            weight_bytes: tally.bytes,
            weight_type: most_common.unwrap_or(WeightType::F32),
        };
        Ok(Self { backend, architecture, options: options.clone(), info })
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    pub fn cache_bytes_per_token(&self, cache_type: CacheType) -> usize {
        let caches = self.architecture.caches();
        caches.iter().map(|shape| shape.page_bytes(cache_type)).sum::<usize>() / PAGE_TOKENS
    }
}
