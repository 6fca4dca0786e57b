//! The MLP, gated or not.

use tokenmill_backend::Activation;

use super::{Linear, Workspace};
use crate::LoadError;
use crate::config::{Config, Names, setting};
use crate::weights::Weights;

/// `down(activation(activated(x)) * factor(x))`
pub(crate) struct Mlp {
    pub activation: Activation,
    pub activated: Linear,
    pub factor: Option<Linear>,
    pub down: Linear,
}

impl Mlp {
    pub const NAMES: [Names; 3] =
        [["mlp.gate_proj", "ffn_gate"], ["mlp.up_proj", "ffn_up"], ["mlp.down_proj", "ffn_down"]];

    pub fn swiglu(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        let inner = config.size(setting::MLP_SIZE)?;
        Self::gated(weights, Self::NAMES, [hidden, inner], config.flag(["mlp_bias", ""])?)
    }

    /// With SiLU, given the names of the gate, up and down projections.
    pub fn gated(
        weights: Weights,
        [gate, up, down]: [Names; 3],
        [hidden, inner]: [usize; 2],
        biased: Option<bool>,
    ) -> Result<Self, LoadError> {
        let linear = |names, shape| Linear::load(weights, names, shape, biased);
        Ok(Self {
            activation: Activation::Silu,
            activated: linear(gate, [inner, hidden])?,
            factor: Some(linear(up, [inner, hidden])?),
            down: linear(down, [hidden, inner])?,
        })
    }

    pub fn apply(&self, work: &mut Workspace) {
        self.expand(work);
        work.executor.project(&work.scratch[0], [self.down.adding_to(&mut work.hidden)]);
    }

    /// Replaces `normed` with the result.
    pub fn apply_apart(&self, work: &mut Workspace) {
        self.expand(work);
        work.executor.project(&work.scratch[0], [self.down.writing(&mut work.normed)]);
    }

    /// Adds to `normed` instead of `hidden`.
    pub fn apply_in_place(&self, work: &mut Workspace) {
        self.expand(work);
        work.executor.project(&work.scratch[0], [self.down.adding_to(&mut work.normed)]);
    }

    /// Leaves the input of `down` in the first scratch buffer, and uses the second.
    pub fn expand(&self, work: &mut Workspace) {
        let [inner, times, ..] = &mut work.scratch;
        let first = self.activated.writing(inner);
        match &self.factor {
            Some(factor) => work.executor.project(&work.normed, [first, factor.writing(times)]),
            None => work.executor.project(&work.normed, [first]),
        }
        work.executor.activate(self.activation, inner, self.factor.as_ref().map(|_| &*times));
    }
}
