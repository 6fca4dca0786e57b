//! Gemma 3.

use serde_json::json;

use super::Architecture;
use super::decoder::Sizes;
use super::sandwich::{FINAL_NORM, Layer, Sandwich};
use crate::LoadError;
use crate::blocks::{Attention, RmsNorm, alternating_windows};
use crate::config::{Config, setting};
use crate::weights::Weights;

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    // The multimodal folders leave out whatever has transformers' default.
    let defaults = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "sliding_window": 4096, "rope_theta": 1e6,
        "query_pre_attn_scalar": 256, "tie_word_embeddings": true,
    });
    let config = config.with_defaults(&defaults);
    config.require(["use_bidirectional_attention", ""], &[false.into()])?;
    let Sizes { hidden, depth, heads, epsilon } = Sizes::read(config)?;
    let inner = config.size(setting::MLP_SIZE)?;
    let period = config.optional_size(["sliding_window_pattern|_sliding_window_pattern", ""])?;
    let windows = alternating_windows(config, depth, period.unwrap_or(6))?;
    // GGUF does not record the scalar. Only the 27B model, with its 62 layers, has an unusual one.
    let usual = if depth == 62 { (hidden / heads.queries).max(1) } else { heads.size };
    let scalar = config.positive(["query_pre_attn_scalar", ""])?.unwrap_or(usual as f64);
    let norm = |weights, names, width| RmsNorm::centered(config, weights, names, width, epsilon);

    let layer = |(index, window)| {
        let weights = weights.layer(index);
        let mut attention = Attention::load(config, weights, hidden, heads)?;
        attention.query_norm = Some(norm(weights, Attention::QUERY_NORM, heads.size)?);
        attention.key_norm = Some(norm(weights, Attention::KEY_NORM, heads.size)?);
        attention.scoring.scale = scalar.powf(-0.5) as f32;
        attention.scoring.window = window;
        let norm = |names| norm(weights, names, hidden);
        Layer::load(config, weights, (attention, index), [hidden, inner], norm)
    };
    let layers = windows.into_iter().enumerate().map(layer).collect::<Result<_, _>>()?;
    let final_norm = norm(weights, FINAL_NORM, hidden)?;
    Ok(Box::new(Sandwich::load(config, weights, hidden, layers, final_norm)?))
}
