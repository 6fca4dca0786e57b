//! Llama 2 and 3, SmolLM2 and the other models that call themselves `llama`.

use tokenmill_backend::{Pairing, Rotary};

use super::Architecture;
use crate::blocks::{Attention, Embeddings, Heads, Mlp, RmsNorm, Workspace, rotary};
use crate::config::Config;
use crate::weights::Weights;
use crate::{Batch, LayerState, LoadError};

struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    mlp_norm: RmsNorm,
    mlp: Mlp,
}

struct Llama {
    embeddings: Embeddings,
    rotary: Rotary,
    layers: Vec<Layer>,
    final_norm: RmsNorm,
}

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    config.require(["hidden_act", "hidden_activation"], &["silu".into(), "swish".into()])?;
    config.require(["", "expert_count"], &[0.into()])?;
    config.require(["is_causal", "attention.causal"], &[true.into()])?;
    let hidden = config.size(["hidden_size", "embedding_length"])?;
    let heads = Heads::read(config, hidden)?;
    let epsilon = config.positive(["rms_norm_eps", "attention.layer_norm_rms_epsilon"])?;
    let norm = |weights, names| RmsNorm::load(weights, names, hidden, epsilon.unwrap_or(1e-6));

    let layer = |index| {
        let weights = weights.layer(index);
        Ok(Layer {
            attention_norm: norm(weights, ["input_layernorm", "attn_norm"])?,
            attention: Attention::load(config, weights, hidden, heads)?,
            mlp_norm: norm(weights, ["post_attention_layernorm", "ffn_norm"])?,
            mlp: Mlp::swiglu(config, weights, hidden)?,
        })
    };
    let depth = config.size(["num_hidden_layers", "block_count"])?;
    // The GGUF converter reorders the rows of the query and key weights.
    let pairing = if config.is_gguf() { Pairing::Adjacent } else { Pairing::Halves };
    Ok(Box::new(Llama {
        layers: (0..depth).map(layer).collect::<Result<_, LoadError>>()?,
        rotary: rotary(config, weights, heads.size, pairing)?,
        embeddings: Embeddings::load(config, weights, hidden)?,
        final_norm: norm(weights, ["norm", "output_norm"])?,
    }))
}

impl Architecture for Llama {
    fn embeddings(&self) -> &Embeddings {
        &self.embeddings
    }

    fn caches(&self) -> Vec<LayerState> {
        self.layers.iter().map(|layer| LayerState::Paged(layer.attention.cache_shape())).collect()
    }

    fn forward(&self, batch: &Batch, work: &mut Workspace) {
        self.embeddings.embed(batch, work);
        work.executor.rotary_angles(&self.rotary, batch.positions(), &mut work.angles);
        for (index, layer) in self.layers.iter().enumerate() {
            layer.attention_norm.apply(work);
            layer.attention.apply(&self.rotary, index, work);
            // Every cache is filled now, so only the wanted rows have anything left to do.
            if index + 1 == self.layers.len() {
                work.executor.keep_rows(&mut work.hidden, batch.wanted_rows());
            }
            layer.mlp_norm.apply(work);
            layer.mlp.apply(work);
        }
        self.final_norm.apply(work);
    }
}
