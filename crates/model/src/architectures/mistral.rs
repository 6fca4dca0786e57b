//! Mistral and Ministral: Llama with windows, and in Ministral 3 queries that grow with position.

use serde_json::json;

use super::decoder::{Decoder, FeedForward, Growth, Sizes};
use super::{Architecture, llama};
use crate::LoadError;
use crate::blocks::{Attention, Mlp, Windows, original_context};
use crate::config::{Config, Names};
use crate::weights::Weights;

const GROWTH: Names = [
    "rope_scaling.llama_4_scaling_beta|rope_parameters.llama_4_scaling_beta",
    "attention.temperature_scale",
];

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    // `mistral3` holds any of these beside a vision tower.
    const KIND: Names = ["model_type", ""];
    config.require(KIND, &["mistral", "ministral", "ministral3", "mistral3"].map(Into::into))?;
    config.require(["", "expert_count"], &[0.into()])?;
    let is_third = config.text(KIND)?.is_some_and(|kind| kind == "ministral3");
    let defaults = match is_third {
        true => json!({
            "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5,
            "max_position_embeddings": 262_144,
        }),
        false => json!({
            "num_key_value_heads": 8, "sliding_window": 4096, "max_position_embeddings": 131_072,
        }),
    };
    let config = config.with_defaults(&defaults);
    let sizes @ Sizes { hidden, heads, depth, .. } = Sizes::read(config)?;
    let windows = Windows::read(config, depth)?;
    let layer = |index, weights: Weights| {
        let mut attention = Attention::load(config, weights, hidden, heads)?;
        attention.scoring.window = windows.of(index);
        Ok((attention, FeedForward::Dense(Mlp::swiglu(config, weights, hidden)?)))
    };
    let mut decoder = Decoder::load(config, weights, sizes, llama::pairing(config), layer)?;
    if is_third || config.is_gguf() {
        let period = original_context(config)? as u32;
        let rate = config.number(GROWTH)?;
        if is_third && rate.is_none() {
            return Err(config.invalid(GROWTH, "is missing"));
        }
        decoder.query_growth = rate.map(|rate| Growth { rate: rate as f32, period });
    }
    Ok(Box::new(decoder))
}
