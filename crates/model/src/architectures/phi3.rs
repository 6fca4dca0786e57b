//! Phi 3 and 4: fused projections, and windows or LongRoPE.

use serde_json::json;
use tokenmill_backend::{Activation, Pairing};

use super::Architecture;
use super::decoder::{Decoder, FeedForward, Sizes};
use crate::LoadError;
use crate::blocks::{Attention, Linear, Mlp, Windows};
use crate::config::{Config, Names, setting};
use crate::weights::Weights;

const GATE_UP: Names = ["mlp.gate_up_proj", "ffn_up"];

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    let defaults = json!({
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
    });
    let config = config.with_defaults(&defaults);
    let sizes @ Sizes { hidden, heads, depth, .. } = Sizes::read(config)?;
    let inner = config.size(setting::MLP_SIZE)?;
    let windows = Windows::read(config, depth)?;
    Ok(Box::new(Decoder::load(config, weights, sizes, Pairing::Halves, |index, weights| {
        let mut attention = Attention::load(config, weights, hidden, heads)?;
        attention.scoring.window = windows.of(index);
        let half = |half| Linear::load(weights.part(half, 2), GATE_UP, [inner, hidden], None);
        let mlp = Mlp {
            activation: Activation::Silu,
            activated: half(0)?,
            factor: Some(half(1)?),
            down: Linear::load(weights, Mlp::NAMES[2], [hidden, inner], None)?,
        };
        Ok((attention, FeedForward::Dense(mlp)))
    })?))
}
