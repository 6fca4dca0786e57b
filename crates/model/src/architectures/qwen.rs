//! Qwen 2 and 2.5, whose attention has biases; Qwen 3, which norms each head's query and key
//! instead; and Qwen 3 with experts.

use serde_json::{Value, json};
use tokenmill_backend::Pairing;

use super::Architecture;
use super::decoder::{Decoder, FeedForward, Sizes};
use crate::LoadError;
use crate::blocks::{Attention, Mlp, Moe, RmsNorm, Windows};
use crate::config::Config;
use crate::weights::Weights;

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    let family = config.architecture();
    let has_experts = family.ends_with("moe");
    let defaults = json!({
        "head_dim": (family == "qwen3").then_some(128),
        "num_key_value_heads": if has_experts { 4 } else { 32 },
        "max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28,
        "use_sliding_window": false, "norm_topk_prob": false,
    });
    let config = config.with_defaults(&defaults);
    let sizes @ Sizes { hidden, heads, depth, epsilon } = Sizes::read(config)?;
    let is_windowed = config.flag(["use_sliding_window", ""])? == Some(true);
    let mut windows = Windows::read(config, depth)?;
    let first_window = config.token(["max_window_layers", ""])?.unwrap_or(0);
    windows.first = if has_experts { 0 } else { first_window as usize };

    let layer = |index, weights: Weights| {
        let mut attention;
        if family == "qwen2" {
            attention = Attention::with_biases(weights, hidden, heads, [Some(true), None])?;
        } else {
            let norm = |names| RmsNorm::load(weights, names, heads.size, epsilon).map(Some);
            attention = Attention::load(config, weights, hidden, heads)?;
            attention.query_norm = norm(Attention::QUERY_NORM)?;
            attention.key_norm = norm(Attention::KEY_NORM)?;
        }
        attention.scoring.window = windows.of(index).filter(|_| is_windowed);
        if !(has_experts && is_sparse(config, index)?) {
            return Ok((attention, FeedForward::Dense(Mlp::swiglu(config, weights, hidden)?)));
        }
        let mut moe = Moe::load(config, weights, hidden)?;
        let renormalizes = config.flag(["norm_topk_prob", "expert_weights_norm"])?;
        moe.experts.renormalizes = renormalizes.unwrap_or(config.is_gguf());
        Ok((attention, FeedForward::Sparse(moe)))
    };
    let mut decoder = Decoder::load(config, weights, sizes, Pairing::Halves, layer)?;
    // The million-token models need dual chunk attention only beyond their first chunk.
    let chunk = config.optional_size(["dual_chunk_attention_config.chunk_size", ""])?;
    decoder.max_context = decoder.max_context.min(chunk.unwrap_or(usize::MAX));
    Ok(Box::new(decoder))
}

fn is_sparse(config: Config, layer: usize) -> Result<bool, LoadError> {
    let step = config.optional_size(["decoder_sparse_step", ""])?.unwrap_or(1);
    let dense = config.list(["mlp_only_layers", ""], "layer numbers", Value::as_u64)?;
    Ok((layer + 1).is_multiple_of(step) && !dense.unwrap_or_default().contains(&(layer as u64)))
}
