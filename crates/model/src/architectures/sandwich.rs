//! The decoder that the Gemma families share: a norm on both sides of attention and of the MLP,
//! and windowed layers that rotate differently from the others.

use tokenmill_backend::{Activation, Pairing, Placement, Rotary};

use super::Architecture;
use crate::blocks::{
    Attention, Embeddings, Mlp, PerLayerEmbeddings, PerLayerInput, RmsNorm, SideExperts, Workspace,
    local_rotary, longest_context, per_layer_inputs, rotary,
};
use crate::config::{Config, Names, setting};
use crate::weights::Weights;
use crate::{Batch, LayerState, LoadError};

pub(super) const FINAL_NORM: Names = ["norm", "output_norm"];

pub(super) struct Layer {
    attention_norms: [RmsNorm; 2],
    attention: Attention,
    mlp_norms: [RmsNorm; 2],
    mlp: Mlp,
    /// The layer whose keys and values it reads. Layers without their own come last.
    cache: usize,
    pub experts: Option<SideExperts>,
    pub own_input: Option<PerLayerInput>,
    pub scale: Option<f32>,
}

pub(super) struct Sandwich {
    pub embeddings: Embeddings,
    pub per_layer: Option<PerLayerEmbeddings>,
    rotary: Rotary,
    local_rotary: Rotary,
    layers: Vec<Layer>,
    final_norm: RmsNorm,
    max_context: usize,
}

pub(super) fn activation(config: Config) -> Result<Activation, LoadError> {
    // transformers does not read it either.
    config.ignore(["hidden_act", ""]);
    config.activation(["hidden_activation", "hidden_activation"], Activation::GeluTanh)
}

impl Layer {
    pub fn load(
        config: Config,
        weights: Weights,
        (mut attention, cache): (Attention, usize),
        mlp_shape: [usize; 2],
        norm: impl Fn(Names) -> Result<RmsNorm, LoadError>,
    ) -> Result<Self, LoadError> {
        attention.is_local = attention.scoring.window.is_some();
        let mlp = Mlp::gated(weights, Mlp::NAMES, mlp_shape, Some(false))?;
        Ok(Self {
            attention_norms: [
                norm(["input_layernorm", "attn_norm"])?,
                norm(["post_attention_layernorm", "post_attention_norm"])?,
            ],
            attention,
            mlp_norms: [
                norm(["pre_feedforward_layernorm", "ffn_norm"])?,
                norm(["post_feedforward_layernorm", "post_ffw_norm"])?,
            ],
            mlp: Mlp { activation: activation(config)?, ..mlp },
            cache,
            experts: None,
            own_input: None,
            scale: None,
        })
    }

    fn feed_forward(&self, work: &mut Workspace) {
        self.mlp_norms[0].apply(work);
        self.mlp.apply_apart(work);
        if let Some(experts) = &self.experts {
            experts.apply(work);
        }
        self.mlp_norms[1].add_to_hidden(work);
        if let Some(own_input) = &self.own_input {
            own_input.apply(work);
        }
        if let Some(scale) = self.scale {
            work.executor.scale(&mut work.hidden, scale);
        }
    }
}

impl Sandwich {
    /// Layers of one kind must have heads of one size.
    pub fn load(
        config: Config,
        weights: Weights,
        hidden: usize,
        layers: Vec<Layer>,
        final_norm: RmsNorm,
    ) -> Result<Self, LoadError> {
        const SHARE: Names = [
            "rope_parameters.full_attention.partial_rotary_factor|partial_rotary_factor",
            "rope.dimension_count",
        ];
        config.require(setting::IS_CAUSAL, &[true.into()])?;
        config.require(["attn_logit_softcapping", "attn_logit_softcapping"], &[])?;
        let [size, local_size] = [false, true].map(|is_local| {
            let of_kind = layers.iter().find(|layer| layer.attention.is_local == is_local);
            of_kind.unwrap_or(&layers[0]).attention.heads.size
        });
        let rotary = rotary(config, weights, size, Pairing::Halves)?;
        if 2 * rotary.frequencies.len() < size {
            return Err(config.invalid(SHARE, "is supported only with proportional RoPE"));
        }
        let mut embeddings = Embeddings::load(config, weights, hidden)?;
        let softcap = config.number(["final_logit_softcapping"; 2])?;
        embeddings.softcap = softcap.map(|cap| cap as f32).filter(|cap| cap.is_normal());
        Ok(Self {
            embeddings,
            per_layer: None,
            rotary,
            local_rotary: local_rotary(config, local_size)?,
            layers,
            final_norm,
            max_context: longest_context(config)?,
        })
    }

    fn keep_wanted(&self, wanted: &[u32], work: &mut Workspace) {
        let inputs = self.per_layer.as_ref().map(|_| per_layer_inputs(&mut work.spare));
        let buffers = [&mut work.hidden, &mut work.angles, &mut work.local_angles];
        buffers.into_iter().chain(inputs).for_each(|rows| work.executor.keep_rows(rows, wanted));
        keep_ends(&mut work.placement, wanted);
        keep_ends(&mut work.window_placement, wanted);
    }
}

/// The wanted rows of a span are its last ones, so the others simply become its past.
fn keep_ends(placement: &mut Placement, wanted: &[u32]) {
    let kept_before = |row: usize| wanted.partition_point(|&kept| (kept as usize) < row);
    placement.mutual.iter_mut().for_each(|run| *run = kept_before(run.start)..kept_before(run.end));
    placement.spans.retain_mut(|span| {
        let rows = kept_before(span.rows.start)..kept_before(span.rows.end);
        span.past += span.rows.len() - rows.len();
        span.rows = rows;
        !span.rows.is_empty()
    });
}

impl Architecture for Sandwich {
    fn embeddings(&self) -> &Embeddings {
        &self.embeddings
    }

    fn caches(&self) -> Vec<LayerState> {
        self.layers.iter().filter_map(|layer| layer.attention.state()).collect()
    }

    fn max_context(&self) -> Option<usize> {
        Some(self.max_context)
    }

    fn forward(&self, batch: &Batch, work: &mut Workspace) {
        self.embeddings.embed(batch, work);
        work.executor.scale(&mut work.hidden, (self.embeddings.hidden_size as f32).sqrt());
        self.embeddings.replace_with_media(batch, work);
        if let Some(per_layer) = &self.per_layer {
            per_layer.embed(batch, work);
        }
        work.executor.rotary_angles(&self.rotary, batch.axes(), &mut work.angles);
        work.executor.rotary_angles(&self.local_rotary, batch.axes(), &mut work.local_angles);
        let last_to_store = self.layers.iter().rposition(|layer| layer.attention.key.is_some());
        for (index, layer) in self.layers.iter().enumerate() {
            let rotary = if layer.attention.is_local { &self.local_rotary } else { &self.rotary };
            layer.attention_norms[0].apply(work);
            layer.attention.apply_apart(rotary, layer.cache, work);
            layer.attention_norms[1].add_to_hidden(work);
            // Every cache is filled now, so a prompt skips all the layers that share one.
            if Some(index) == last_to_store {
                self.keep_wanted(batch.wanted_rows(), work);
            }
            layer.feed_forward(work);
        }
        self.final_norm.apply(work);
    }
}
