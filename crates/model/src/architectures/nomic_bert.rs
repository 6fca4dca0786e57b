//! Nomic's BERT, with RoPE and a gated MLP. Its published checkpoints name settings as GPT-2 does
//! and fuse queries, keys and values; transformers has names of its own for both.

use tokenmill_backend::{Activation, Pairing, Rotary};

use super::Architecture;
use crate::blocks::{
    Embeddings, Encoder, EncoderLayer, LayerNorm, Linear, Mlp, WholeAttention, Workspace,
    unscaled_rotary,
};
use crate::config::{Config, Names, setting};
use crate::weights::Weights;
use crate::{Batch, LoadError};

const FUSED: Names = ["attn.Wqkv", "attn_qkv"];
const HIDDEN: Names = ["hidden_size|n_embd", "embedding_length"];
const MUST_BE_OFF: [&str; 7] = [
    "causal",
    "prenorm",
    "parallel_block",
    "use_rms_norm",
    "norm_mlp",
    "rotary_emb_interleaved",
    "scale_attn_by_inverse_layer_idx",
];

struct NomicBert {
    embeddings: Embeddings,
    rotary: Rotary,
    max_context: usize,
    encoder: Encoder,
}

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    config.require(["moe_every_n_layers", "moe_every_n_layers"], &[0.into()])?;
    config.require(["activation_function", ""], &["swiglu".into()])?;
    config.require(["scale_attn_weights", ""], &[true.into()])?;
    config.require(["rotary_emb_fraction", ""], &[1.into()])?;
    config.require(["rotary_emb_scale_base", ""], &[])?;
    MUST_BE_OFF.into_iter().try_for_each(|key| config.require([key, ""], &[false.into()]))?;
    let hidden = config.size(HIDDEN)?;
    let inner = config.size(["intermediate_size|n_inner", "feed_forward_length"])?;
    let head_size = Encoder::head_size(config, hidden)?;
    if head_size % 2 == 1 {
        return Err(config.invalid(HIDDEN, "gives heads an odd size, which RoPE cannot rotate"));
    }
    let activation = config.activation(setting::ACTIVATION, Activation::Silu)?;

    let layer = |index| {
        let weights = weights.layer_in("encoder.layers|layers", index);
        let linear = |names, shape| Linear::load(weights, names, shape, None);
        let square = |names| linear(names, [hidden, hidden]);
        let norm = |names| LayerNorm::load(config, weights, names, hidden);
        let projection = |part, names| {
            if !weights.has(FUSED, "weight")? {
                return square(names);
            }
            Linear::load(weights.part(part, 3), FUSED, [hidden, hidden], None)
        };
        Ok(EncoderLayer {
            attention: WholeAttention {
                head_size,
                projections: [
                    projection(0, ["self_attn.q_proj", "attn_q"])?,
                    projection(1, ["self_attn.k_proj", "attn_k"])?,
                    projection(2, ["self_attn.v_proj", "attn_v"])?,
                ],
                output: square(["attn.out_proj|self_attn.o_proj", "attn_output"])?,
            },
            attention_norm: norm(["norm1|post_attention_layernorm", "attn_output_norm"])?,
            mlp: Mlp {
                activation,
                activated: linear(["mlp.fc12|mlp.gate_proj", "ffn_gate"], [inner, hidden])?,
                factor: Some(linear(["mlp.fc11|mlp.up_proj", "ffn_up"], [inner, hidden])?),
                down: linear(["mlp.fc2|mlp.down_proj", "ffn_down"], [hidden, inner])?,
            },
            mlp_norm: norm(["norm2|post_mlp_layernorm", "layer_output_norm"])?,
        })
    };
    // `n_positions` is longer, but only by way of RoPE that changes with each input's length.
    let trained = ["max_trained_positions|max_position_embeddings", "context_length"];
    Ok(Box::new(NomicBert {
        rotary: unscaled_rotary(config, 1000.0, head_size, Pairing::Halves)?,
        max_context: config.optional_size(trained)?.unwrap_or(2048),
        encoder: Encoder::load(config, weights, hidden, layer)?,
        embeddings: Embeddings::for_encoder(config, weights, hidden)?,
    }))
}

impl Architecture for NomicBert {
    fn embeddings(&self) -> &Embeddings {
        &self.embeddings
    }

    fn max_context(&self) -> Option<usize> {
        Some(self.max_context)
    }

    fn forward(&self, batch: &Batch, work: &mut Workspace) {
        self.embeddings.embed(batch, work);
        work.executor.rotary_angles(&self.rotary, batch.axes(), &mut work.angles);
        self.encoder.apply(batch, Some(&self.rotary), work);
    }
}
