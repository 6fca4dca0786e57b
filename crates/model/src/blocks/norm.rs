//! RMS and layer norms.

use std::mem;

use tokenmill_backend::{Buffer, Vector};

use super::{Runner, Workspace};
use crate::LoadError;
use crate::config::{Config, Names};
use crate::weights::Weights;

pub(crate) struct RmsNorm {
    weight: Vector,
    epsilon: f32,
}

impl RmsNorm {
    pub fn load(
        weights: Weights,
        names: Names,
        width: usize,
        epsilon: f64,
    ) -> Result<Self, LoadError> {
        Ok(Self::of(weights, weights.floats(names, "weight", &[width])?, epsilon))
    }

    /// For norms that multiply by `1 + weight`. GGUF has the sum already.
    pub fn centered(
        config: Config,
        weights: Weights,
        names: Names,
        width: usize,
        epsilon: f64,
    ) -> Result<Self, LoadError> {
        let mut values = weights.floats(names, "weight", &[width])?;
        if !config.is_gguf() {
            values.iter_mut().for_each(|value| *value += 1.0);
        }
        Ok(Self::of(weights, values, epsilon))
    }

    pub fn of(weights: Weights, values: Vec<f32>, epsilon: f64) -> Self {
        Self { weight: weights.keep(values), epsilon: epsilon as f32 }
    }

    pub fn epsilon(config: Config) -> Result<f64, LoadError> {
        Ok(config.positive(["rms_norm_eps", "attention.layer_norm_rms_epsilon"])?.unwrap_or(1e-6))
    }

    pub fn apply(&self, work: &mut Workspace) {
        self.write(&mut work.executor, &work.hidden, &mut work.normed);
    }

    /// Adds the norm of `normed` to `hidden`: what follows a mixer's `apply_apart`.
    pub fn add_to_hidden(&self, work: &mut Workspace) {
        self.write(&mut work.executor, &work.normed, &mut work.scratch[0]);
        work.executor.add(&work.scratch[0], None, &mut work.hidden);
    }

    pub fn write(&self, executor: &mut Runner, input: &Buffer, out: &mut Buffer) {
        executor.rms_norm(input, &self.weight, self.epsilon, out);
    }

    pub fn in_place(&self, executor: &mut Runner, rows: &mut Buffer, spare: &mut Buffer) {
        self.write(executor, rows, spare);
        mem::swap(rows, spare);
    }
}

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

    /// For an encoder, whose sums are in `normed`.
    pub fn apply_again(&self, work: &mut Workspace) {
        mem::swap(&mut work.hidden, &mut work.normed);
        self.apply(work);
    }
}
