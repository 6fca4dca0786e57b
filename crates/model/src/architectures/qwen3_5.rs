//! Qwen 3.5 and later, dense or with experts: gated DeltaNets, with gated attention in one layer
//! of four, and a next-token head.

use std::mem;

use serde_json::{Value, json};
use tokenmill_backend::{Pairing, Rotary, StateShape};

use super::Architecture;
use super::decoder::Sizes;
use crate::blocks::{
    Attention, Embeddings, GatedDeltaNet, HeadInput, Linear, Mlp, Moe, RmsNorm, SharedExpert,
    Workspace, interleaved_axes, rotary,
};
use crate::config::{Config, Names, setting};
use crate::weights::Weights;
use crate::{Batch, LayerState, LoadError, Part};

enum Mixer {
    Recurrent(GatedDeltaNet),
    Attention(Attention),
}

enum FeedForward {
    Dense(Mlp),
    Sparse(Moe, Box<SharedExpert>),
}

struct Layer {
    mixer_norm: RmsNorm,
    mixer: Mixer,
    mlp_norm: RmsNorm,
    feed_forward: FeedForward,
}

/// Its slot `i` is for token `i` and the state of row `i - 1`, so it is cached like any layer's.
struct Head {
    input: HeadInput,
    layer: Layer,
    final_norm: RmsNorm,
}

struct Qwen35 {
    embeddings: Embeddings,
    rotary: Rotary,
    layers: Vec<Layer>,
    final_norm: RmsNorm,
    head: Option<Head>,
}

pub(super) fn load(config: Config, weights: Weights) -> Result<Box<dyn Architecture>, LoadError> {
    let defaults = json!({
        "head_dim": 256, "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
        "linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_num_value_heads": 32,
        "linear_value_head_dim": 128, "num_key_value_heads": if is_sparse(config) { 2 } else { 4 },
        "num_experts_per_tok": 8, "attention_bias": false, "tie_word_embeddings": false,
    });
    let config = config.with_defaults(&defaults);
    for activation in ["hidden_act", "output_gate_type"] {
        config.require([activation, ""], &["silu".into(), "swish".into()])?;
    }
    config.require(setting::IS_CAUSAL, &[true.into()])?;
    config.require(["attn_output_gate", ""], &[true.into()])?;
    config.require(["norm_topk_prob", "expert_weights_norm"], &[true.into()])?;
    config.require(["mlp_only_layers", ""], &[json!([])])?;
    config.require(["mtp_use_dedicated_embeddings", ""], &[false.into()])?;
    config.require(["decoder_sparse_step", ""], &[1.into()])?;

    let sizes = Sizes::read(config)?;
    let head_layers = config.token(setting::HEAD_LAYERS)?.unwrap_or(0) as usize;
    // GGUF counts the head's layers with the others.
    let depth = sizes.depth.saturating_sub(if config.is_gguf() { head_layers } else { 0 });
    if depth == 0 {
        return Err(config.invalid(setting::HEAD_LAYERS, "leaves no layer for the model itself"));
    }
    let is_recurrent = recurrent_layers(config, sizes.depth)?;
    let layer = |index| Layer::load(config, weights.layer(index), sizes, is_recurrent[index]);
    let layers = (0..depth).map(layer).collect::<Result<_, _>>()?;
    let head = weights.wants_head.then(|| Head::load(config, weights, sizes, depth)).transpose()?;
    if head.is_none() {
        weights.ignore(&["mtp."]);
        if depth < sizes.depth {
            weights.ignore(&[&format!("blk.{depth}.")]);
        }
    }
    let mut rotary = rotary(config, weights, sizes.heads.size, Pairing::Halves)?;
    rotary.axes = interleaved_axes(config, [11, 11, 10], &rotary)?;
    Ok(Box::new(Qwen35 {
        layers,
        rotary,
        embeddings: Embeddings::load(config, weights, sizes.hidden)?,
        final_norm: norm(config, weights, ["norm", "output_norm"], sizes.hidden)?,
        head,
    }))
}

fn is_sparse(config: Config) -> bool {
    config.architecture().contains("moe")
}

fn norm(
    config: Config,
    weights: Weights,
    names: Names,
    width: usize,
) -> Result<RmsNorm, LoadError> {
    RmsNorm::centered(config, weights, names, width, RmsNorm::epsilon(config)?)
}

fn recurrent_layers(config: Config, depth: usize) -> Result<Vec<bool>, LoadError> {
    const KINDS: Names = ["layer_types", "attention.recurrent_layers"];
    let is_recurrent = |kind: &Value| match kind.as_str() {
        Some("linear_attention") => Some(true),
        Some("full_attention") => Some(false),
        _ => kind.as_bool(),
    };
    let interval = config.optional_size(["full_attention_interval"; 2])?.unwrap_or(4);
    match config.list(KINDS, "linear_attention or full_attention", is_recurrent)? {
        None => Ok((1..=depth).map(|number| !number.is_multiple_of(interval)).collect()),
        Some(kinds) if kinds.len() == depth => Ok(kinds),
        Some(kinds) => {
            Err(config.invalid(KINDS, format!("has {} entries for {depth} layers", kinds.len())))
        }
    }
}

fn attention(config: Config, weights: Weights, sizes: Sizes) -> Result<Attention, LoadError> {
    let Sizes { hidden, heads, .. } = sizes;
    let (queries, keys) = (heads.queries * heads.size, heads.keys * heads.size);
    let biased = config.flag(["attention_bias", ""])?;
    let linear = |weights, names, shape| Linear::load(weights, names, shape, biased);
    // Each head's query is followed by its gate.
    let half = |index| weights.interleaved(index, 2, heads.size);
    let query = linear(half(0), Attention::QUERY, [queries, hidden])?;
    Ok(Attention {
        gate: Some(linear(half(1), Attention::QUERY, [queries, hidden])?),
        key: Some(linear(weights, Attention::KEY, [keys, hidden])?),
        value: Some(linear(weights, Attention::VALUE, [keys, hidden])?),
        query_norm: Some(norm(config, weights, Attention::QUERY_NORM, heads.size)?),
        key_norm: Some(norm(config, weights, Attention::KEY_NORM, heads.size)?),
        ..Attention::new(heads, query, linear(weights, Attention::OUTPUT, [hidden, queries])?)
    })
}

impl Layer {
    fn load(
        config: Config,
        weights: Weights,
        sizes: Sizes,
        is_recurrent: bool,
    ) -> Result<Self, LoadError> {
        let hidden = sizes.hidden;
        let norm = |names| norm(config, weights, names, hidden);
        Ok(Self {
            mixer_norm: norm(["input_layernorm", "attn_norm"])?,
            mixer: match is_recurrent {
                true => Mixer::Recurrent(GatedDeltaNet::load(config, weights, hidden)?),
                false => Mixer::Attention(attention(config, weights, sizes)?),
            },
            mlp_norm: norm(["post_attention_layernorm", "post_attention_norm"])?,
            feed_forward: match is_sparse(config) {
                true => FeedForward::Sparse(
                    Moe::load(config, weights, hidden)?,
                    SharedExpert::load(config, weights, hidden)?.into(),
                ),
                false => FeedForward::Dense(Mlp::swiglu(config, weights, hidden)?),
            },
        })
    }

    fn state(&self) -> Option<LayerState> {
        match &self.mixer {
            Mixer::Recurrent(net) => Some(net.state()),
            Mixer::Attention(attention) => attention.state(),
        }
    }

    /// Only `kept` rows, if any are named, go on after the cache is filled.
    fn apply(&self, rotary: &Rotary, cache: usize, kept: Option<&[u32]>, work: &mut Workspace) {
        self.mixer_norm.apply(work);
        match &self.mixer {
            Mixer::Recurrent(net) => net.apply(cache, work),
            Mixer::Attention(attention) => attention.apply(rotary, cache, work),
        }
        if let Some(rows) = kept {
            work.executor.keep_rows(&mut work.hidden, rows);
        }
        self.mlp_norm.apply(work);
        match &self.feed_forward {
            FeedForward::Dense(mlp) => mlp.apply(work),
            FeedForward::Sparse(moe, shared) => {
                moe.apply(work);
                shared.apply(work);
            }
        }
    }
}

impl Head {
    fn load(
        config: Config,
        weights: Weights,
        sizes: Sizes,
        depth: usize,
    ) -> Result<Self, LoadError> {
        config.require(setting::HEAD_LAYERS, &[1.into()])?;
        let [own, layer] = match config.is_gguf() {
            true => [weights.layer(depth); 2],
            false => [weights.outside(), weights.outside().layer_in("mtp.layers", 0)],
        }
        .map(|weights| weights.owned_by(Part::Output));
        Ok(Self {
            input: HeadInput::load(config, own, sizes.hidden)?,
            layer: Layer::load(config, layer, sizes, false)?,
            final_norm: norm(config, own, ["mtp.norm", "nextn.shared_head_norm"], sizes.hidden)?,
        })
    }
}

impl Architecture for Qwen35 {
    fn embeddings(&self) -> &Embeddings {
        &self.embeddings
    }

    fn caches(&self) -> Vec<LayerState> {
        let layers = self.layers.iter().chain(self.head.as_ref().map(|head| &head.layer));
        let last_state = LayerState::Recurrent(StateShape::Delay(self.embeddings.hidden_size));
        layers.filter_map(Layer::state).chain(self.head.as_ref().map(|_| last_state)).collect()
    }

    fn has_axes(&self) -> bool {
        true
    }

    fn forward(&self, batch: &Batch, work: &mut Workspace) {
        let depth = self.layers.len();
        self.embeddings.embed(batch, work);
        self.embeddings.replace_with_media(batch, work);
        work.executor.rotary_angles(&self.rotary, batch.axes(), &mut work.angles);
        for (index, layer) in self.layers.iter().enumerate() {
            // A head needs the final state of every row.
            let is_last = index + 1 == depth && self.head.is_none();
            layer.apply(&self.rotary, index, is_last.then(|| batch.wanted_rows()), work);
        }
        self.final_norm.apply(work);

        let Some(Head { input, layer, .. }) = &self.head else { return };
        let Workspace { executor, caches, state_spans, normed, spare: [states, ..], .. } = work;
        mem::swap(normed, states);
        executor.delay(states, &mut caches[depth + 1], state_spans, normed);
        self.embeddings.embed(batch, work);
        self.embeddings.replace_with_media(batch, work);
        input.apply(work);
        layer.mixer_norm.apply(work);
        if let Mixer::Attention(attention) = &layer.mixer {
            attention.prepare(&self.rotary, depth, work);
        }
        mem::swap(&mut work.normed, &mut work.spare[0]);
        work.executor.keep_rows(&mut work.normed, batch.wanted_rows());
    }

    fn head_cache(&self) -> Option<usize> {
        self.head.as_ref().map(|_| self.layers.len())
    }

    fn forward_head(&self, batch: &Batch, cache: usize, work: &mut Workspace) {
        let Some(Head { input, layer, final_norm }) = &self.head else { return };
        self.embeddings.embed(batch, work);
        self.embeddings.replace_with_media(batch, work);
        work.executor.rotary_angles(&self.rotary, batch.axes(), &mut work.angles);
        input.apply(work);
        layer.apply(&self.rotary, cache, Some(batch.wanted_rows()), work);
        final_norm.apply(work);
    }
}
