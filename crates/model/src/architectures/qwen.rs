//! Qwen 2 and 2.5, whose attention has biases; Qwen 3, which norms each head's query and key
//! instead; Qwen 3 with experts; and Qwen3-VL, which is either of those with M-RoPE.

use serde_json::{Value, json};
use tokenmill_backend::Pairing;

use super::Architecture;
use super::decoder::{Decoder, FeedForward, Sizes};
use crate::LoadError;
use crate::blocks::{Attention, Mlp, Moe, RmsNorm, Windows, interleaved_axes};
use crate::config::Config;
use crate::weights::Weights;

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    let family = config.architecture();
    let (has_experts, sees) = (family.ends_with("moe"), family.contains("vl"));
    let mut defaults = json!({
        "head_dim": matches!(family, "qwen3" | "qwen3_vl").then_some(128),
        "num_key_value_heads": if has_experts { 4 } else { 32 },
        "max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28,
        "use_sliding_window": false, "norm_topk_prob": false,
    });
    if sees {
        defaults["rope_theta"] = 500_000.into();
        // The tower's rows say this by their width.
        config.ignore(["", "n_deepstack_layers"]);
    } else if family == "qwen2_audio" {
        defaults["hidden_size"] = 4096.into();
        defaults["intermediate_size"] = 22_016.into();
        defaults["num_hidden_layers"] = 32.into();
        defaults["num_attention_heads"] = 32.into();
    }
    let config = config.with_defaults(&defaults);
    // Qwen 3 Coder's files state what the architecture always does.
    config.require(["use_qk_norm", ""], &[family.starts_with("qwen3").into()])?;
    let sizes @ Sizes { hidden, heads, depth, epsilon } = Sizes::read(config)?;
    let is_windowed = config.flag(["use_sliding_window", ""])? == Some(true);
    let mut windows = Windows::read(config, depth)?;
    let first_window = config.token(["max_window_layers", ""])?.unwrap_or(0);
    windows.first = if has_experts { 0 } else { first_window as usize };

    let layer = |index, weights: Weights| {
        let mut attention;
        if family.starts_with("qwen2") {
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
        moe.experts.renormalizes = sees || renormalizes.unwrap_or(config.is_gguf());
        Ok((attention, FeedForward::Sparse(moe)))
    };
    let mut decoder = Decoder::load(config, weights, sizes, Pairing::Halves, layer)?;
    if sees {
        decoder.rotary.axes = interleaved_axes(config, [24, 20, 20], &decoder.rotary)?;
    }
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
