//! ERNIE 4.5 without experts: Llama, but its RoPE turns neighbours.

use serde_json::json;
use tokenmill_backend::Pairing;

use super::Architecture;
use super::decoder::{Decoder, FeedForward, Sizes};
use crate::LoadError;
use crate::blocks::{Attention, Mlp};
use crate::config::{Config, setting};
use crate::weights::Weights;

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    let defaults = json!({
        "num_key_value_heads": 2, "head_dim": 128, "rms_norm_eps": 1e-5, "rope_theta": 500_000,
        "max_position_embeddings": 131_072, "tie_word_embeddings": true,
    });
    let config = config.with_defaults(&defaults);
    let sizes @ Sizes { hidden, heads, .. } = Sizes::read(config)?;
    let inner = config.size(setting::MLP_SIZE)?;
    let biased = config.flag(["use_bias", ""])?;
    Ok(Box::new(Decoder::load(config, weights, sizes, Pairing::Adjacent, |_, weights| {
        let attention = Attention::with_biases(weights, hidden, heads, [biased; 2])?;
        let mlp = Mlp::gated(weights, Mlp::NAMES, [hidden, inner], biased)?;
        Ok((attention, FeedForward::Dense(mlp)))
    })?))
}
