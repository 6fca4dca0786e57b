//! Folders that hold another family's text model beside a tower.

use serde_json::json;

use super::{Architecture, llama, qwen};
use crate::LoadError;
use crate::config::Config;
use crate::weights::Weights;

/// Idefics 3 and SmolVLM. Their folders may leave out whatever has transformers' default.
pub(super) fn llama(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    config.require(["model_type", ""], &["llama".into(), config.architecture().into()])?;
    // Left in the text model's settings by the code that trained the tower.
    config.ignore(["pixel_shuffle_factor|perceiver_config", ""]);
    let defaults = json!({
        "hidden_size": 4096, "intermediate_size": 11_008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 2048,
    });
    llama::load(config.with_defaults(&defaults), weights)
}

/// Qwen2-Audio.
pub(super) fn qwen2(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    config.require(["model_type", ""], &["qwen2".into(), config.architecture().into()])?;
    qwen::load(config, weights)
}
