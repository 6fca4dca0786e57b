//! gpt-oss: attention sinks, a window in every other layer, and experts with biases.

use serde_json::json;
use tokenmill_backend::{Activation, Experts, Pairing, Stack};

use super::Architecture;
use super::decoder::{Decoder, FeedForward, Sizes};
use crate::LoadError;
use crate::blocks::{Attention, Linear, Moe, alternating_windows};
use crate::config::{Config, Names};
use crate::weights::Weights;

/// A projection's name in MXFP4, in floats, and for its bias.
type Projection = [Names; 3];

const GATE: Projection = [
    ["mlp.experts.gate_up_proj_blocks", "ffn_gate_exps"],
    ["mlp.experts.gate_up_proj", ""],
    ["mlp.experts.gate_up_proj_bias", "ffn_gate_exps.bias"],
];
const UP: Projection = [[GATE[0][0], "ffn_up_exps"], GATE[1], [GATE[2][0], "ffn_up_exps.bias"]];
const DOWN: Projection = [
    ["mlp.experts.down_proj_blocks", "ffn_down_exps"],
    ["mlp.experts.down_proj", ""],
    ["mlp.experts.down_proj_bias", "ffn_down_exps.bias"],
];

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    // The published GGUF files are older than the setting for truncation.
    let mut defaults = json!({
        "num_hidden_layers": 36, "hidden_size": 2880, "intermediate_size": 2880,
        "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64,
        "num_local_experts": 128, "num_experts_per_tok": 4, "sliding_window": 128,
        "rms_norm_eps": 1e-5, "rope_theta": 150_000, "attention_bias": true,
        "rope.scaling.yarn_truncate": false,
    });
    let rope = "rope_scaling.rope_type|rope_scaling.type|rope_parameters.rope_theta";
    let has_rope = config.value([rope, ""]).or(config.value(["rope_parameters.rope_type", ""]));
    if has_rope.is_none() {
        defaults["rope_parameters"] = json!({
            "rope_type": "yarn", "factor": 32, "truncate": false,
            "original_max_position_embeddings": 4096,
        });
    }
    let config = config.with_defaults(&defaults);
    config.ignore(["initial_context_length", ""]);
    let sizes @ Sizes { hidden, depth, heads, .. } = Sizes::read(config)?;
    let windows = alternating_windows(config, depth, 2)?;
    Ok(Box::new(Decoder::load(config, weights, sizes, Pairing::Halves, |index, weights| {
        let mut attention = Attention::load(config, weights, hidden, heads)?;
        let sinks = weights.vector(["self_attn.sinks", "attn_sinks.weight"], "", heads.queries)?;
        attention.scoring.sinks = Some(sinks);
        attention.scoring.window = windows[index];
        Ok((attention, FeedForward::Sparse(experts(config, weights, hidden)?)))
    })?))
}

fn experts(config: Config, weights: Weights, hidden: usize) -> Result<Moe, LoadError> {
    let [count, chosen] = Moe::counts(config)?;
    let inner = config.size(["intermediate_size", "expert_feed_forward_length"])?;
    let stack = |weights: Weights, [blocks, floats, bias]: Projection, rows, columns| {
        let weights = weights.experts();
        let weight = match weights.has(floats, "")? {
            true => weights.transposed_stack(floats, [count, rows, columns])?,
            false => weights.stack(blocks, [count, rows, columns])?,
        };
        let bias = Some(weights.keep(weights.floats(bias, "", &[count, rows])?));
        Ok::<_, LoadError>(Stack { weight, bias })
    };
    // In a folder, the rows of the gate and of the up projection take turns.
    let half = |index| if config.is_gguf() { weights } else { weights.interleaved(index, 2, 1) };
    let slope = config.positive(["swiglu_alpha", ""])?.unwrap_or(1.702) as f32;
    let limit = config.positive(["swiglu_limit", ""])?.unwrap_or(7.0) as f32;
    let router = ["mlp.router", "ffn_gate_inp"];
    Ok(Moe {
        router: Linear::load(weights.exact(), router, [count, hidden], Some(true))?,
        experts: Experts {
            gate: stack(half(0), GATE, inner, hidden)?,
            up: stack(half(1), UP, inner, hidden)?,
            down: stack(weights, DOWN, hidden, inner)?,
            activation: Activation::ClampedSwish { slope, limit },
            chosen,
            renormalizes: true,
            scales: None,
        },
    })
}
