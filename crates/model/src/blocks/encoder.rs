//! What BERT and its descendants share: attention over the whole input, and a norm after each sum.
//!
//! A norm's output is the residual stream here, so mixers add to `normed`, which they also read.

use tokenmill_backend::{Matrix, Rotary};

use super::{LayerNorm, Mlp, WholeAttention, Workspace};
use crate::config::{Config, Names, setting};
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

pub(crate) struct EncoderLayer {
    pub attention: WholeAttention,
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
    layers: Vec<EncoderLayer>,
}

impl Encoder {
    pub fn load(
        config: Config,
        weights: Weights,
        hidden: usize,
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
            layers: (0..depth).map(layer).collect::<Result<_, _>>()?,
        })
    }

    pub fn head_size(config: Config, hidden: usize) -> Result<usize, LoadError> {
        const HEADS: Names = ["num_attention_heads|n_head", "attention.head_count"];
        let [_, size] = WholeAttention::heads(config, HEADS, hidden)?;
        config.require(setting::HEAD_SIZE, &[size.into()])?;
        Ok(size)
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
            layer.attention.prepare(rotary, work);
            let Workspace { executor, normed, inputs, scratch, .. } = work;
            let [queries, keys, values, spare, ..] = scratch;
            layer.attention.finish(executor, [queries, keys, values], inputs, spare, normed);
            if index + 1 == self.layers.len() {
                work.executor.keep_rows(&mut work.normed, batch.wanted_rows());
            }
            layer.attention_norm.apply_again(work);
            layer.mlp.apply_in_place(work);
            layer.mlp_norm.apply_again(work);
        }
    }
}
