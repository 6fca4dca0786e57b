//! Grouped-query attention over the paged cache.

use tokenmill_backend::{Activation, CacheShape, Rotary, Scoring};

use super::{Linear, RmsNorm, Workspace};
use crate::config::{Config, Names, setting};
use crate::weights::Weights;
use crate::{LayerState, LoadError};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

impl Heads {
    pub fn read(config: Config, hidden: usize) -> Result<Self, LoadError> {
        let queries = config.size(setting::HEADS)?;
        let keys = config.optional_size(setting::KEY_HEADS)?.unwrap_or(queries);
        let size = config.optional_size(setting::HEAD_SIZE)?.unwrap_or(hidden / queries);
        config.require(["", "attention.value_length"], &[size.into()])?;
        Self { queries, keys, size }.checked(config, setting::HEAD_SIZE)
    }

    pub fn checked(self, config: Config, size_names: Names) -> Result<Self, LoadError> {
        let Self { queries, keys, size } = self;
        if !queries.is_multiple_of(keys) {
            return Err(config.invalid(
                setting::KEY_HEADS,
                format!("is {keys}, which does not divide {queries} heads"),
            ));
        }
        if size == 0 || size % 2 == 1 {
            let problem = format!("comes to {size}, but must be even and above 0");
            return Err(config.invalid(size_names, problem));
        }
        Ok(self)
    }
}

/// A loader gives the plain kind, and an architecture then sets what it does differently.
pub(crate) struct Attention {
    pub heads: Heads,
    pub query: Linear,
    /// `None` if the layer reads another's cache.
    pub key: Option<Linear>,
    /// `None` if the keys serve as values, before their norm and rotation.
    pub value: Option<Linear>,
    /// Its sigmoid multiplies the heads' results.
    pub gate: Option<Linear>,
    pub output: Linear,
    pub query_norm: Option<RmsNorm>,
    pub key_norm: Option<RmsNorm>,
    pub value_norm: Option<RmsNorm>,
    pub scoring: Scoring,
    /// Whether it turns by the workspace's `local_angles`.
    pub is_local: bool,
}

impl Attention {
    pub const QUERY: Names = ["self_attn.q_proj", "attn_q"];
    pub const KEY: Names = ["self_attn.k_proj", "attn_k"];
    pub const VALUE: Names = ["self_attn.v_proj", "attn_v"];
    pub const OUTPUT: Names = ["self_attn.o_proj", "attn_output"];
    pub const QUERY_NORM: Names = ["self_attn.q_norm", "attn_q_norm"];
    pub const KEY_NORM: Names = ["self_attn.k_norm", "attn_k_norm"];

    /// Without keys or values of its own.
    pub fn new(heads: Heads, query: Linear, output: Linear) -> Self {
        let scale = 1.0 / (heads.size as f32).sqrt();
        Self {
            heads,
            query,
            key: None,
            value: None,
            gate: None,
            output,
            query_norm: None,
            key_norm: None,
            value_norm: None,
            scoring: Scoring { scale, window: None, sinks: None },
            is_local: false,
        }
    }

    pub fn load(
        config: Config,
        weights: Weights,
        hidden: usize,
        heads: Heads,
    ) -> Result<Self, LoadError> {
        Self::with_biases(weights, hidden, heads, [config.flag(["attention_bias", ""])?; 2])
    }

    /// Given whether the three inward projections have a bias, and whether the output has.
    pub fn with_biases(
        weights: Weights,
        hidden: usize,
        heads: Heads,
        [inward, outward]: [Option<bool>; 2],
    ) -> Result<Self, LoadError> {
        const FUSED: Names = ["self_attn.qkv_proj", "attn_qkv"];
        let (queries, keys) = (heads.queries * heads.size, heads.keys * heads.size);
        let linear = |names, start, rows| match weights.has(FUSED, "weight")? {
            true => {
                let weights = weights.rows_from(start, queries + 2 * keys).unfused(names);
                Linear::load(weights, FUSED, [rows, hidden], inward)
            }
            false => Linear::load(weights, names, [rows, hidden], inward),
        };
        let query = linear(Self::QUERY, 0, queries)?;
        let key = Some(linear(Self::KEY, queries, keys)?);
        let value = Some(linear(Self::VALUE, queries + keys, keys)?);
        let output = Linear::load(weights, Self::OUTPUT, [hidden, queries], outward)?;
        Ok(Self { key, value, ..Self::new(heads, query, output) })
    }

    /// What it keeps, if it has keys of its own.
    pub fn state(&self) -> Option<LayerState> {
        let shape = CacheShape { heads: self.heads.keys, head_size: self.heads.size };
        self.key.as_ref().map(|_| match self.scoring.window {
            Some(window) => LayerState::Windowed(shape, window),
            None => LayerState::Paged(shape),
        })
    }

    /// `cache` is an index into the workspace's `caches`.
    pub fn apply(&self, rotary: &Rotary, cache: usize, work: &mut Workspace) {
        self.prepare(rotary, cache, work);
        self.finish(cache, work);
    }

    /// The rest of [`Self::apply`] after [`Self::prepare`].
    pub fn finish(&self, cache: usize, work: &mut Workspace) {
        self.attend(cache, work);
        work.executor.project(&work.scratch[1], [self.output.adding_to(&mut work.hidden)]);
    }

    /// Replaces `normed` with the result.
    pub fn apply_apart(&self, rotary: &Rotary, cache: usize, work: &mut Workspace) {
        self.prepare(rotary, cache, work);
        self.attend(cache, work);
        work.executor.project(&work.scratch[1], [self.output.writing(&mut work.normed)]);
    }

    /// Fills the cache. It leaves the queries in the first scratch buffer, and gates in the fourth.
    pub fn prepare(&self, rotary: &Rotary, cache: usize, work: &mut Workspace) {
        let (executor, input) = (&mut work.executor, &work.normed);
        let [queries, keys, values, gates, spare, ..] = &mut work.scratch;
        let query = self.query.writing(queries);
        let key = self.key.as_ref().map(|key| key.writing(keys));
        let value = self.value.as_ref().map(|value| value.writing(values));
        match (key, value, self.gate.as_ref().map(|gate| gate.writing(gates))) {
            (Some(key), Some(value), Some(gate)) => {
                executor.project(input, [query, key, value, gate])
            }
            (Some(key), Some(value), None) => executor.project(input, [query, key, value]),
            (Some(key), None, Some(gate)) => executor.project(input, [query, key, gate]),
            (Some(other), None, None) | (None, _, Some(other)) => {
                executor.project(input, [query, other])
            }
            (None, _, None) => executor.project(input, [query]),
        }
        let angles = if self.is_local { &work.local_angles } else { &work.angles };
        if let Some(norm) = &self.query_norm {
            norm.in_place(executor, queries, spare);
        }
        executor.rotate(rotary, angles, queries);
        if self.key.is_none() {
            return;
        }
        if self.value.is_none() {
            executor.columns(keys, 0..self.heads.keys * self.heads.size, values);
        }
        for (norm, rows) in [(&self.key_norm, &mut *keys), (&self.value_norm, &mut *values)] {
            if let Some(norm) = norm {
                norm.in_place(executor, rows, spare);
            }
        }
        executor.rotate(rotary, angles, keys);
        let is_windowed = self.scoring.window.is_some();
        let placement = if is_windowed { &work.window_placement } else { &work.placement };
        executor.store(keys, values, placement, &mut work.caches[cache]);
    }

    /// Leaves the input of `output` in the second scratch buffer.
    pub fn attend(&self, cache: usize, work: &mut Workspace) {
        let [queries, result, _, gates, ..] = &mut work.scratch;
        let is_windowed = self.scoring.window.is_some();
        let placement = if is_windowed { &work.window_placement } else { &work.placement };
        work.executor.attend(queries, &work.caches[cache], placement, &self.scoring, result);
        if self.gate.is_some() {
            work.executor.activate(Activation::Sigmoid, gates, Some(result));
            std::mem::swap(gates, result);
        }
    }
}
