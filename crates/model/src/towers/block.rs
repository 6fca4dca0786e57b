//! The layer that all towers stack: a norm before attention over all rows, and one before the MLP.

use tokenmill_backend::{Activation, Rotary};

use super::{EncodeError, Pass};
use crate::LoadError;
use crate::blocks::{Attention, LayerNorm, Linear, Mlp, WholeAttention, Workspace};
use crate::config::{Config, Names};
use crate::weights::Weights;

// Each family's name in a folder, then llama.cpp's.
const NORMS: [Names; 2] = [
    ["layer_norm1|norm1|self_attn_layer_norm", "ln1"],
    ["layer_norm2|norm2|final_layer_norm", "ln2"],
];
const FUSED: Names = ["attn.qkv", "attn_qkv"];
const SEPARATE: [Names; 3] = [Attention::QUERY, Attention::KEY, Attention::VALUE];
const OUTPUT: Names = ["self_attn.out_proj|attn.proj", "attn_out"];
const UP: Names = ["mlp.fc1|mlp.linear_fc1|fc1", "ffn_up"];
const DOWN: Names = ["mlp.fc2|mlp.linear_fc2|fc2", "ffn_down"];

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub width: usize,
    pub inner: usize,
    pub head_size: usize,
    pub depth: usize,
    pub epsilon: f64,
    pub activation: Activation,
}

impl Shape {
    /// From `vision_config`, or an mmproj file.
    pub fn of_vision(config: Config, epsilon: f64) -> Result<Self, LoadError> {
        const HEADS: Names = [
            "vision_config.num_heads|vision_config.num_attention_heads",
            "vision.attention.head_count",
        ];
        const DEPTH: Names =
            ["vision_config.depth|vision_config.num_hidden_layers", "vision.block_count"];
        const GELU: Names = ["", "use_gelu"];
        let width = config.size(["vision_config.hidden_size", "vision.embedding_length"])?;
        let [heads, head_size] = WholeAttention::heads(config, HEADS, width)?;
        let head_dim = ["vision_config.head_dim", "vision.attention.head_dim"];
        config.require(head_dim, &[head_size.into()])?;
        config.require(["", "vision.attention.head_count_kv"], &[heads.into()])?;
        config
            .require(["vision_config.num_channels|vision_config.in_channels", ""], &[3.into()])?;
        config.require(["", "use_silu"], &[false.into()])?;
        for key in ["vision.feature_layer", "vision.n_wa_pattern", "vision.wa_layer_indexes"] {
            config.require(["", key], &[])?;
        }
        if config.is_gguf() && config.flag(GELU)? != Some(true) {
            return Err(config.invalid(GELU, "must be true, since QuickGELU is not supported"));
        }
        let activation = ["vision_config.hidden_act", ""];
        Ok(Self {
            width,
            inner: config
                .size(["vision_config.intermediate_size", "vision.feed_forward_length"])?,
            head_size,
            depth: config.size(DEPTH)?,
            epsilon,
            activation: config.activation(activation, Activation::GeluTanh)?,
        })
    }

    /// The buffers that a pass fills for each patch, with the kernels' copy of a matmul's input.
    pub fn work_bytes(&self) -> usize {
        (6 * self.width + 2 * self.inner.max(self.width)) * size_of::<f32>()
    }
}

pub(super) struct Block {
    norms: [LayerNorm; 2],
    attention: WholeAttention,
    mlp: Mlp,
}

impl Block {
    /// The layers that a folder keeps in `list`.
    pub fn load_all(
        weights: Weights,
        list: &'static str,
        shape: Shape,
    ) -> Result<Vec<Self>, LoadError> {
        (0..shape.depth).map(|index| Self::load(weights.layer_in(list, index), shape)).collect()
    }

    fn load(weights: Weights, shape: Shape) -> Result<Self, LoadError> {
        let Shape { width, inner, head_size, epsilon, activation, .. } = shape;
        let norm = |index: usize| LayerNorm::with_epsilon(weights, NORMS[index], width, epsilon);
        let is_fused = weights.has(FUSED, "weight")?;
        // Whisper's keys have no bias, and to a softmax one makes no difference.
        let projection = |index| match is_fused {
            true => Linear::load(weights.part(index, 3), FUSED, [width; 2], Some(true)),
            false => {
                Linear::load(weights, SEPARATE[index], [width; 2], (index != 1).then_some(true))
            }
        };
        // Early mmproj files have each of the two under the other's name.
        let is_swapped = inner != width && weights.rows(["", DOWN[1]]).is_ok_and(|it| it == inner);
        let [up, down] = if is_swapped { [DOWN, UP] } else { [UP, DOWN] };
        let linear = |names, shape| Linear::load(weights, names, shape, Some(true));
        Ok(Self {
            norms: [norm(0)?, norm(1)?],
            attention: WholeAttention {
                head_size,
                projections: [projection(0)?, projection(1)?, projection(2)?],
                output: linear(OUTPUT, [width; 2])?,
            },
            mlp: Mlp {
                activation,
                activated: linear(up, [inner, width])?,
                factor: None,
                down: linear(down, [width, inner])?,
            },
        })
    }

    /// Adds to `hidden`. With `rotary`, the workspace has the rows' angles.
    pub fn apply(&self, rotary: Option<&Rotary>, pass: &mut Pass) -> Result<(), EncodeError> {
        pass.go_on()?;
        self.norms[0].apply(pass.work);
        self.attention.prepare(rotary, pass.work);
        let Workspace { executor, hidden, normed, scratch, .. } = &mut *pass.work;
        let ([queries, keys, values, ..], all) = (scratch, 0..executor.height(hidden));
        self.attention.finish(executor, [queries, keys, values], &[all], normed, hidden);
        self.norms[1].apply(pass.work);
        self.mlp.apply(pass.work);
        Ok(())
    }
}
