//! The plain decoder that most families share: a norm before attention, and one before the MLP.

use tokenmill_backend::{Pairing, Rotary};

use super::Architecture;
use crate::blocks::{
    Attention, Embeddings, Heads, LongRope, Mlp, Moe, RmsNorm, Workspace, longest_context, rotary,
};
use crate::config::{Config, setting};
use crate::weights::Weights;
use crate::{Batch, LayerState, LoadError};

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub hidden: usize,
    pub depth: usize,
    pub heads: Heads,
    pub epsilon: f64,
}

pub(super) enum FeedForward {
    Dense(Mlp),
    Sparse(Moe),
}

/// Queries are multiplied by `1 + rate * ln(1 + floor(position / period))`.
pub(super) struct Growth {
    pub rate: f32,
    pub period: u32,
}

struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    mlp_norm: RmsNorm,
    feed_forward: FeedForward,
}

pub(super) struct Decoder {
    embeddings: Embeddings,
    pub rotary: Rotary,
    long_rope: Option<LongRope>,
    pub query_growth: Option<Growth>,
    pub max_context: usize,
    layers: Vec<Layer>,
    final_norm: RmsNorm,
}

impl Sizes {
    pub fn read(config: Config) -> Result<Self, LoadError> {
        let hidden = config.size(setting::HIDDEN_SIZE)?;
        Ok(Self {
            hidden,
            heads: Heads::read(config, hidden)?,
            depth: config.size(setting::LAYERS)?,
            epsilon: RmsNorm::epsilon(config)?,
        })
    }
}

impl Decoder {
    /// `mixers` loads the parts of one layer in which families differ, given its index and weights.
    pub fn load(
        config: Config,
        weights: Weights,
        Sizes { hidden, depth, heads, epsilon }: Sizes,
        pairing: Pairing,
        mixers: impl Fn(usize, Weights) -> Result<(Attention, FeedForward), LoadError>,
    ) -> Result<Self, LoadError> {
        config.require(setting::ACTIVATION, &["silu".into(), "swish".into()])?;
        config.require(setting::IS_CAUSAL, &[true.into()])?;
        let norm = |weights, names| RmsNorm::load(weights, names, hidden, epsilon);
        let layer = |index| {
            let weights = weights.layer(index);
            let attention_norm = norm(weights, ["input_layernorm", "attn_norm"])?;
            let (attention, feed_forward) = mixers(index, weights)?;
            let mlp_norm =
                norm(weights, ["post_attention_layernorm", "ffn_norm|post_attention_norm"])?;
            Ok(Layer { attention_norm, attention, mlp_norm, feed_forward })
        };
        let layers = (0..depth).map(layer).collect::<Result<_, LoadError>>()?;
        let max_context = longest_context(config)?;
        let long_rope = LongRope::load(config, weights, heads.size, pairing)?;
        Ok(Self {
            layers,
            rotary: match &long_rope {
                Some(long_rope) => long_rope.rotary(max_context).clone(),
                None => rotary(config, weights, heads.size, pairing)?,
            },
            long_rope,
            query_growth: None,
            max_context,
            embeddings: Embeddings::load(config, weights, hidden)?,
            final_norm: norm(weights, ["norm", "output_norm"])?,
        })
    }

    fn rotary_for(&self, served: Option<usize>) -> &Rotary {
        let chosen = self.long_rope.as_ref().zip(served);
        chosen.map_or(&self.rotary, |(long_rope, context)| long_rope.rotary(context))
    }
}

impl Growth {
    /// Leaves each row's excess over 1 in the first spare buffer. False if none has any.
    fn write(&self, positions: &[u32], work: &mut Workspace) -> bool {
        let applies = positions.iter().any(|&position| position >= self.period);
        if applies {
            let excess = |position: &u32| self.rate * ((position / self.period) as f32).ln_1p();
            let excesses: Vec<_> = positions.iter().map(excess).collect();
            work.executor.write(&excesses, 1, &mut work.spare[0]);
        }
        applies
    }

    fn apply(Heads { queries, size, .. }: Heads, work: &mut Workspace) {
        let ([rows, ..], [excesses, copy, ..]) = (&mut work.scratch, &mut work.spare);
        work.executor.columns(rows, 0..queries * size, copy);
        work.executor.add(copy, Some(excesses), rows);
    }
}

impl Architecture for Decoder {
    fn embeddings(&self) -> &Embeddings {
        &self.embeddings
    }

    fn caches(&self) -> Vec<LayerState> {
        self.layers.iter().filter_map(|layer| layer.attention.state()).collect()
    }

    fn max_context(&self) -> Option<usize> {
        Some(self.max_context)
    }

    fn has_axes(&self) -> bool {
        !self.rotary.axes.is_empty()
    }

    fn max_stacked(&self) -> usize {
        if self.has_axes() { self.layers.len() } else { 0 }
    }

    fn uses_long_rope(&self, served: Option<usize>) -> bool {
        let long = self.long_rope.as_ref().map(|long_rope| long_rope.rotary(usize::MAX));
        long.is_some_and(|long| long.frequencies == self.rotary_for(served).frequencies)
    }

    fn forward(&self, batch: &Batch, work: &mut Workspace) {
        self.embeddings.embed(batch, work);
        self.embeddings.replace_with_media(batch, work);
        let (depth, stacked) = (self.layers.len(), self.embeddings.stacked_layers(batch));
        let rotary = self.rotary_for(work.served);
        work.executor.rotary_angles(rotary, batch.axes(), &mut work.angles);
        let grows = self.query_growth.as_ref().is_some_and(|by| by.write(batch.positions(), work));
        for (index, layer) in self.layers.iter().enumerate() {
            layer.attention_norm.apply(work);
            layer.attention.prepare(rotary, index, work);
            if grows {
                Growth::apply(layer.attention.heads, work);
            }
            layer.attention.finish(index, work);
            // Every cache is filled now, so only the wanted rows have anything left to do.
            if index + 1 == depth && stacked < depth {
                work.executor.keep_rows(&mut work.hidden, batch.wanted_rows());
            }
            layer.mlp_norm.apply(work);
            match &layer.feed_forward {
                FeedForward::Dense(mlp) => mlp.apply(work),
                FeedForward::Sparse(moe) => moe.apply(work),
            }
            if index < stacked {
                self.embeddings.add_stacked(index, batch, work);
            }
        }
        if stacked == depth {
            work.executor.keep_rows(&mut work.hidden, batch.wanted_rows());
        }
        self.final_norm.apply(work);
    }
}
