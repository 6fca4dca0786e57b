//! Grouped-query attention over the paged cache.

use tokenmill_backend::{CacheShape, Rotary, Scoring};

use super::Workspace;
use super::dense::Linear;
use crate::LoadError;
use crate::config::{Config, Names};
use crate::weights::Weights;

#[derive(Clone, Copy)]
pub(crate) struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

impl Heads {
    pub fn read(config: Config, hidden: usize) -> Result<Self, LoadError> {
        const KEYS: Names = ["num_key_value_heads", "attention.head_count_kv"];
        const SIZE: Names = ["head_dim", "attention.key_length"];
        let queries = config.size(["num_attention_heads", "attention.head_count"])?;
        let keys = config.optional_size(KEYS)?.unwrap_or(queries);
        if !queries.is_multiple_of(keys) {
            return Err(
                config.invalid(KEYS, format!("is {keys}, which does not divide {queries} heads"))
            );
        }
        let size = config.optional_size(SIZE)?.unwrap_or(hidden / queries);
        if size == 0 || size % 2 == 1 {
            return Err(
                config.invalid(SIZE, format!("comes to {size}, but must be even and above 0"))
            );
        }
        config.require(["", "attention.value_length"], &[size.into()])?;
        Ok(Self { queries, keys, size })
    }
}

pub(crate) struct Attention {
    heads: Heads,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
}

impl Attention {
    pub fn load(
        config: Config,
        weights: Weights,
        hidden: usize,
        heads: Heads,
    ) -> Result<Self, LoadError> {
        let biased = config.flag(["attention_bias", ""])?;
        let linear = |names, shape| Linear::load(weights, names, shape, biased);
        let (queries, keys) = (heads.queries * heads.size, heads.keys * heads.size);
        Ok(Self {
            heads,
            query: linear(["self_attn.q_proj", "attn_q"], [queries, hidden])?,
            key: linear(["self_attn.k_proj", "attn_k"], [keys, hidden])?,
            value: linear(["self_attn.v_proj", "attn_v"], [keys, hidden])?,
            output: linear(["self_attn.o_proj", "attn_output"], [hidden, queries])?,
        })
    }

    pub fn cache_shape(&self) -> CacheShape {
        CacheShape { heads: self.heads.keys, head_size: self.heads.size }
    }

    pub fn apply(&self, rotary: &Rotary, layer: usize, work: &mut Workspace) {
        let (executor, cache) = (&mut work.executor, &mut work.caches[layer]);
        let [queries, keys, values, mixed, ..] = &mut work.scratch;
        executor.matmul(
            &work.normed,
            &mut [self.query.writing(queries), self.key.writing(keys), self.value.writing(values)],
        );
        executor.rotate(rotary, &work.angles, queries);
        executor.rotate(rotary, &work.angles, keys);
        executor.store(keys, values, &work.placement, cache);
        let scale = 1.0 / (self.heads.size as f32).sqrt();
        let scoring = Scoring { scale, window: None, sinks: None };
        executor.attend(queries, cache, &work.placement, &scoring, mixed);
        executor.matmul(mixed, &mut [self.output.adding_to(&mut work.hidden)]);
    }
}
