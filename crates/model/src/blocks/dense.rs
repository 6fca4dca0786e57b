//! Blocks that treat each row alone.

use tokenmill_backend::{Buffer, Matrix, Product, Vector};

use super::Workspace;
use crate::config::{Config, Names};
use crate::weights::Weights;
use crate::{Batch, LoadError};

pub(super) struct Linear {
    weight: Matrix,
    bias: Option<Vector>,
}

impl Linear {
    /// Where the settings do not say whether there is a bias, the file does.
    pub fn load(
        weights: Weights,
        names: Names,
        [outputs, inputs]: [usize; 2],
        biased: Option<bool>,
    ) -> Result<Self, LoadError> {
        let weight = weights.matrix(names, outputs, inputs)?;
        let biased = biased.map_or_else(|| weights.has(names, "bias"), Ok)?;
        Ok(Self {
            weight,
            bias: biased.then(|| weights.vector(names, "bias", outputs)).transpose()?,
        })
    }

    pub fn writing<'a>(&'a self, out: &'a mut Buffer) -> Product<'a> {
        Product { weight: &self.weight, bias: self.bias.as_ref(), out, accumulate: false }
    }

    pub fn adding_to<'a>(&'a self, out: &'a mut Buffer) -> Product<'a> {
        Product { accumulate: true, ..self.writing(out) }
    }
}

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
        Ok(Self { weight: weights.vector(names, "weight", width)?, epsilon: epsilon as f32 })
    }

    pub fn apply(&self, work: &mut Workspace) {
        work.executor.rms_norm(&work.hidden, &self.weight, self.epsilon, &mut work.normed);
    }
}

pub(crate) struct GatedMlp {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl GatedMlp {
    pub fn load(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        let inner = config.size(["intermediate_size", "feed_forward_length"])?;
        let biased = config.flag(["mlp_bias", ""])?;
        Ok(Self {
            gate: Linear::load(weights, ["mlp.gate_proj", "ffn_gate"], [inner, hidden], biased)?,
            up: Linear::load(weights, ["mlp.up_proj", "ffn_up"], [inner, hidden], biased)?,
            down: Linear::load(weights, ["mlp.down_proj", "ffn_down"], [hidden, inner], biased)?,
        })
    }

    pub fn apply(&self, work: &mut Workspace) {
        let [gate, up, ..] = &mut work.scratch;
        work.executor.matmul(&work.normed, &mut [self.gate.writing(gate), self.up.writing(up)]);
        work.executor.swiglu(gate, up);
        work.executor.matmul(gate, &mut [self.down.adding_to(&mut work.hidden)]);
    }
}

/// From tokens to rows, and from rows to logits.
pub(crate) struct Embeddings {
    table: Matrix,
    /// `None` if the table serves both ways.
    head: Option<Matrix>,
    pub vocab_size: usize,
    pub hidden_size: usize,
}

impl Embeddings {
    pub fn load(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        const TABLE: Names = ["model.embed_tokens", "token_embd"];
        const HEAD: Names = ["lm_head", "output"];
        let weights = weights.sensitive();
        let vocab_size = config.optional_size(["vocab_size", "vocab_size"])?;
        let vocab_size = vocab_size.map_or_else(|| weights.rows(TABLE), Ok)?;
        let may_tie = config.flag(["tie_word_embeddings", ""])?.unwrap_or(config.is_gguf());
        let untied = !may_tie || weights.has(HEAD, "weight")?;
        Ok(Self {
            table: weights.matrix(TABLE, vocab_size, hidden)?,
            head: untied.then(|| weights.matrix(HEAD, vocab_size, hidden)).transpose()?,
            vocab_size,
            hidden_size: hidden,
        })
    }

    pub fn embed(&self, batch: &Batch, work: &mut Workspace) {
        work.executor.embed(&self.table, batch.tokens(), &mut work.hidden);
    }

    pub fn unembed(&self, work: &mut Workspace) {
        let weight = self.head.as_ref().unwrap_or(&self.table);
        let product = Product { weight, bias: None, out: &mut work.logits, accumulate: false };
        work.executor.matmul(&work.normed, &mut [product]);
    }
}
