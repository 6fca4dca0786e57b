//! Gemma 4's per-layer embeddings: each layer gets a narrow input of its own for every token.

use std::f32::consts::FRAC_1_SQRT_2;
use std::ops::Range;

use tokenmill_backend::{Activation, Buffer, Matrix};

use super::{Linear, RmsNorm, Workspace};
use crate::weights::Weights;
use crate::{Batch, LoadError, Part};

#[derive(Clone, Copy)]
pub(crate) struct PerLayerSizes {
    pub hidden: usize,
    pub depth: usize,
    /// Of one layer's input.
    pub width: usize,
    pub epsilon: f64,
}

/// Makes all layers' inputs, side by side.
pub(crate) struct PerLayerEmbeddings {
    table: Matrix,
    table_scale: f32,
    projection: Linear,
    norm: RmsNorm,
}

/// Mixes one layer's input into the residual stream.
pub(crate) struct PerLayerInput {
    columns: Range<usize>,
    activation: Activation,
    gate: Linear,
    projection: Linear,
    norm: RmsNorm,
}

/// Where they wait for their layers.
pub(crate) fn per_layer_inputs(spare: &mut [Buffer]) -> &mut Buffer {
    &mut spare[0]
}

impl PerLayerEmbeddings {
    pub fn load(weights: Weights, sizes: PerLayerSizes, vocab: usize) -> Result<Self, LoadError> {
        let PerLayerSizes { hidden, depth, width, epsilon } = sizes;
        let weights = weights.owned_by(Part::Input);
        let table = ["embed_tokens_per_layer", "per_layer_token_embd"];
        let projection = ["per_layer_model_projection", "per_layer_model_proj"];
        let norm = ["per_layer_projection_norm", "per_layer_proj_norm"];
        // The sum of both parts is divided by the root of 2. The projection is divided by the root
        // of `hidden` before its norm, which only makes epsilon count for more.
        let gains = weights.floats(norm, "weight", &[width])?;
        let gains = gains.into_iter().map(|gain| gain * FRAC_1_SQRT_2).collect();
        Ok(Self {
            table: weights.sensitive().matrix(table, vocab, depth * width)?,
            table_scale: (width as f32).sqrt() * FRAC_1_SQRT_2,
            projection: Linear::load(weights, projection, [depth * width, hidden], Some(false))?,
            norm: RmsNorm::of(weights, gains, epsilon * hidden as f64),
        })
    }

    /// Reads the tokens' embeddings in `hidden`.
    pub fn embed(&self, batch: &Batch, work: &mut Workspace) {
        let Workspace { executor, hidden, scratch: [part, ..], spare, .. } = work;
        let inputs = per_layer_inputs(spare);
        executor.project(hidden, [self.projection.writing(part)]);
        self.norm.write(executor, part, inputs);
        executor.embed(&self.table, batch.tokens(), part);
        executor.scale(part, self.table_scale);
        executor.add(part, None, inputs);
    }
}

impl PerLayerInput {
    pub fn load(
        weights: Weights,
        PerLayerSizes { hidden, width, epsilon, .. }: PerLayerSizes,
        index: usize,
        activation: Activation,
    ) -> Result<Self, LoadError> {
        let linear = |names, shape| Linear::load(weights, names, shape, Some(false));
        let norm = ["post_per_layer_input_norm", "post_norm"];
        Ok(Self {
            columns: index * width..(index + 1) * width,
            activation,
            gate: linear(["per_layer_input_gate", "inp_gate"], [width, hidden])?,
            projection: linear(["per_layer_projection", "proj"], [hidden, width])?,
            norm: RmsNorm::load(weights, norm, hidden, epsilon)?,
        })
    }

    pub fn apply(&self, work: &mut Workspace) {
        let Workspace { executor, hidden, normed, scratch: [gates, input, ..], spare, .. } = work;
        executor.project(hidden, [self.gate.writing(gates)]);
        executor.columns(per_layer_inputs(spare), self.columns.clone(), input);
        executor.activate(self.activation, gates, Some(input));
        executor.project(gates, [self.projection.writing(normed)]);
        self.norm.add_to_hidden(work);
    }
}
