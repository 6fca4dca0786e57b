//! Gemma 4. Its "unified" kind has the same text model, without experts or per-layer embeddings.

mod plan;

use serde_json::json;

use super::Architecture;
use super::sandwich::{FINAL_NORM, Layer, Sandwich, activation};
use crate::LoadError;
use crate::blocks::{
    Attention, DIVISORS, Linear, PerLayerEmbeddings, PerLayerInput, PerLayerSizes, RmsNorm,
    SideExperts,
};
use crate::config::{Config, Names, setting};
use crate::weights::Weights;
use plan::{Keys, Plan};

const LAYER_SCALE: Names = ["layer_scalar", "layer_output_scale"];

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    let mut defaults = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
        "max_position_embeddings": 131_072, "sliding_window": 512,
        "hidden_size_per_layer_input": 256, "tie_word_embeddings": true,
    });
    if config.architecture().starts_with("gemma4_unified") {
        defaults["max_position_embeddings"] = 262_144.into();
        defaults["sliding_window"] = 1024.into();
        defaults["hidden_size_per_layer_input"] = 0.into();
    }
    if config.value(["rope_parameters.full_attention.rope_type", ""]).is_none() {
        defaults["rope_parameters"]["full_attention"] =
            json!({"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6});
    }
    let config = config.with_defaults(&defaults);
    config.require(["use_bidirectional_attention", ""], &["vision".into()])?;
    // Only this tensor tells a GGUF file's reader that most of a global head stands still.
    if config.is_gguf() && !weights.has(DIVISORS, "weight")? {
        return Err(LoadError::MissingTensor(format!("{}.weight", DIVISORS[1])));
    }
    let hidden = config.size(setting::HIDDEN_SIZE)?;
    let (epsilon, activation) = (RmsNorm::epsilon(config)?, activation(config)?);
    let plans = Plan::read(config, weights)?;
    let width =
        config.token(["hidden_size_per_layer_input", "embedding_length_per_layer_input"])?;
    let per_layer = width.filter(|&width| width > 0).map(|width| PerLayerSizes {
        hidden,
        depth: plans.len(),
        width: width as usize,
        epsilon,
    });
    let has_experts = config.flag(["enable_moe_block", ""])?;
    let has_experts = has_experts.unwrap_or(config.token(["", "expert_count"])? > Some(0));

    // Files state these even where the part that they describe is off.
    config.ignore(["num_experts|top_k_experts|vocab_size_per_layer_input", "expert_count"]);
    config.ignore(["", "expert_used_count"]);

    let layer = |(index, plan): (usize, &Plan)| {
        let weights = weights.layer(index);
        let attention = attention(config, weights, hidden, plan)?;
        let cache = if let Keys::Shared(source) = plan.keys { source } else { index };
        let norm = |names| RmsNorm::load(weights, names, hidden, epsilon);
        let mut layer =
            Layer::load(config, weights, (attention, cache), [hidden, plan.inner], norm)?;
        if has_experts {
            layer.experts = Some(SideExperts::load(config, weights, hidden, activation)?);
        }
        if let Some(sizes) = per_layer {
            layer.own_input = Some(PerLayerInput::load(weights, sizes, index, activation)?);
        }
        layer.scale = Some(weights.floats(LAYER_SCALE, "|weight", &[1])?[0]);
        Ok(layer)
    };
    let layers = plans.iter().enumerate().map(layer).collect::<Result<_, LoadError>>()?;
    let final_norm = RmsNorm::load(weights, FINAL_NORM, hidden, epsilon)?;
    let mut model = Sandwich::load(config, weights, hidden, layers, final_norm)?;
    if let Some(sizes) = per_layer {
        let vocab = model.embeddings.vocab_size;
        config.require(["vocab_size_per_layer_input", ""], &[vocab.into()])?;
        model.per_layer = Some(PerLayerEmbeddings::load(weights, sizes, vocab)?);
    }
    Ok(Box::new(model))
}

fn attention(
    config: Config,
    weights: Weights,
    hidden: usize,
    &Plan { heads, keys, window, .. }: &Plan,
) -> Result<Attention, LoadError> {
    let (biased, epsilon) = (config.flag(["attention_bias", ""])?, RmsNorm::epsilon(config)?);
    let linear = |names, shape| Linear::load(weights, names, shape, biased);
    let norm = |names| RmsNorm::load(weights, names, heads.size, epsilon).map(Some);
    let width = heads.queries * heads.size;
    let mut attention = match keys {
        Keys::Own => Attention::load(config, weights, hidden, heads)?,
        Keys::AlsoValues | Keys::Shared(_) => {
            let query = linear(Attention::QUERY, [width, hidden])?;
            Attention::new(heads, query, linear(Attention::OUTPUT, [hidden, width])?)
        }
    };
    if keys == Keys::AlsoValues {
        attention.key = Some(linear(Attention::KEY, [heads.keys * heads.size, hidden])?);
    }
    if attention.key.is_some() {
        attention.key_norm = norm(Attention::KEY_NORM)?;
        attention.value_norm = Some(RmsNorm::of(weights, vec![1.0; heads.size], epsilon));
    } else {
        // The published files hold them all the same.
        for names in [Attention::KEY, Attention::VALUE, Attention::KEY_NORM] {
            ["weight", "bias"].into_iter().for_each(|suffix| weights.skip(names, suffix));
        }
    }
    attention.query_norm = norm(Attention::QUERY_NORM)?;
    attention.scoring.scale = 1.0;
    attention.scoring.window = window;
    Ok(attention)
}
