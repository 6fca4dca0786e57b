//! What BERT and its descendants share: attention over the whole input, and a norm after each sum.
//!
//! A norm's output is the residual stream here, so mixers add to `normed`, which they also read.

use std::mem;

use tokenmill_backend::{Matrix, Rotary, Vector};

use super::{Linear, Mlp, Workspace};
use crate::config::{Config, Names};
use crate::weights::Weights;
use crate::{Batch, LoadError, Part};

/// Tensors that serve only training, or a classification head, which loads them if it needs them.
const SPARE: [&str; 6] = [
    "embeddings.position_ids",
    "embeddings.token_type_ids",
    "pooler.",
    "cls.predictions.",
    "cls.seq_relationship.",
    "lm_head.",
];

pub(crate) struct LayerNorm {
    weight: Vector,
    bias: Vector,
    epsilon: f32,
}

impl LayerNorm {
    pub fn load(
        config: Config,
        weights: Weights,
        names: Names,
        width: usize,
    ) -> Result<Self, LoadError> {
        const EPSILON: Names =
            ["layer_norm_eps|layer_norm_epsilon", "attention.layer_norm_epsilon"];
        Self::with_epsilon(weights, names, width, config.positive(EPSILON)?.unwrap_or(1e-12))
    }

    pub fn with_epsilon(
        weights: Weights,
        names: Names,
        width: usize,
        epsilon: f64,
    ) -> Result<Self, LoadError> {
        Ok(Self {
            weight: weights.vector(names, "weight|gamma", width)?,
            bias: weights.vector(names, "bias|beta", width)?,
            epsilon: epsilon as f32,
        })
    }

    pub fn apply(&self, work: &mut Workspace) {
        let Workspace { executor, hidden, normed, .. } = work;
        executor.layer_norm(hidden, &self.weight, Some(&self.bias), self.epsilon, normed);
    }

    fn apply_again(&self, work: &mut Workspace) {
        mem::swap(&mut work.hidden, &mut work.normed);
        self.apply(work);
    }
}

pub(crate) struct EncoderLayer {
    /// Queries, keys and values.
    pub projections: [Linear; 3],
    pub output: Linear,
    pub attention_norm: LayerNorm,
    pub mlp: Mlp,
    pub mlp_norm: LayerNorm,
}

/// All that follows the embeddings of tokens and positions.
pub(crate) struct Encoder {
    /// `segments` has one row if the model does not tell the texts of a pair apart.
    segments: Matrix,
    has_second_segment: bool,
    norm: LayerNorm,
    head_size: usize,
    layers: Vec<EncoderLayer>,
}

impl Encoder {
    pub fn load(
        config: Config,
        weights: Weights,
        [hidden, head_size]: [usize; 2],
        layer: impl Fn(usize) -> Result<EncoderLayer, LoadError>,
    ) -> Result<Self, LoadError> {
        const SEGMENTS: Names = ["embeddings.token_type_embeddings", "token_types"];
        const NORM: Names = ["embeddings.LayerNorm|emb_ln", "token_embd_norm"];
        config.require(["is_decoder", "attention.causal"], &[false.into()])?;
        weights.ignore(&SPARE);
        let depth = config.size(["num_hidden_layers|n_layer", "block_count"])?;
        let weights = weights.owned_by(Part::Input);
        let segments = weights.rows(SEGMENTS)?;
        Ok(Self {
            segments: weights.exact().matrix(SEGMENTS, segments, hidden)?,
            has_second_segment: segments > 1,
            norm: LayerNorm::load(config, weights, NORM, hidden)?,
            head_size,
            layers: (0..depth).map(layer).collect::<Result<_, _>>()?,
        })
    }

    pub fn head_size(config: Config, hidden: usize) -> Result<usize, LoadError> {
        const HEADS: Names = ["num_attention_heads|n_head", "attention.head_count"];
        let heads = config.size(HEADS)?;
        if !hidden.is_multiple_of(heads) {
            let problem = format!("is {heads}, which does not divide the width of {hidden}");
            return Err(config.invalid(HEADS, problem));
        }
        config.require(["head_dim", "attention.key_length"], &[(hidden / heads).into()])?;
        Ok(hidden / heads)
    }

    /// Goes on from the embeddings in `hidden`.
    pub fn apply(&self, batch: &Batch, rotary: Option<&Rotary>, work: &mut Workspace) {
        work.ids.clear();
        work.ids.extend(batch.segments().iter().map(|id| id * u32::from(self.has_second_segment)));
        work.executor.add_embedding(&self.segments, &work.ids, &mut work.hidden);
        self.norm.apply(work);
        work.inputs.clear();
        work.inputs.extend(batch.spans().iter().map(|span| span.rows.clone()));
        for (index, layer) in self.layers.iter().enumerate() {
            self.attend(layer, rotary, work);
            if index + 1 == self.layers.len() {
                work.executor.keep_rows(&mut work.normed, batch.wanted_rows());
            }
            layer.attention_norm.apply_again(work);
            layer.mlp.apply_in_place(work);
            layer.mlp_norm.apply_again(work);
        }
    }

    fn attend(&self, layer: &EncoderLayer, rotary: Option<&Rotary>, work: &mut Workspace) {
        let Workspace { executor, normed, angles, inputs, scratch, .. } = work;
        let [queries, keys, values, mixed, ..] = scratch;
        let [query, key, value] = &layer.projections;
        executor
            .project(normed, [query.writing(queries), key.writing(keys), value.writing(values)]);
        if let Some(rotary) = rotary {
            executor.rotate(rotary, angles, queries);
            executor.rotate(rotary, angles, keys);
        }
        let scale = 1.0 / (self.head_size as f32).sqrt();
        executor.attend_within([queries, keys, values], self.head_size, inputs, scale, mixed);
        executor.project(mixed, [layer.output.adding_to(normed)]);
    }
}
