//! Blocks that treat each row alone.

use tokenmill_backend::{Activation, BackendError, Buffer, Matrix, Product, Vector};

use super::Workspace;
use crate::config::{Config, Names};
use crate::weights::Weights;
use crate::{Batch, LoadError};

pub(crate) struct Linear {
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

    /// For one row that is no part of a step.
    pub fn apply_to_row<'a>(
        &self,
        row: &[f32],
        activation: Option<Activation>,
        work: &'a mut Workspace,
    ) -> Result<&'a [f32], BackendError> {
        let [input, out, ..] = &mut work.scratch;
        work.executor.write(row, row.len(), input);
        work.executor.matmul(input, &mut [self.writing(out)]);
        if let Some(activation) = activation {
            work.executor.activate(activation, out, None);
        }
        work.executor.read(out)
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

/// `down(activation(activated(x)) * factor(x))`
pub(crate) struct Mlp {
    pub activation: Activation,
    pub activated: Linear,
    pub factor: Option<Linear>,
    pub down: Linear,
}

impl Mlp {
    pub fn swiglu(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        let inner = config.size(["intermediate_size", "feed_forward_length"])?;
        let biased = config.flag(["mlp_bias", ""])?;
        let linear = |names, shape| Linear::load(weights, names, shape, biased);
        Ok(Self {
            activation: Activation::Silu,
            activated: linear(["mlp.gate_proj", "ffn_gate"], [inner, hidden])?,
            factor: Some(linear(["mlp.up_proj", "ffn_up"], [inner, hidden])?),
            down: linear(["mlp.down_proj", "ffn_down"], [hidden, inner])?,
        })
    }

    pub fn apply(&self, work: &mut Workspace) {
        self.expand(work);
        work.executor.matmul(&work.scratch[0], &mut [self.down.adding_to(&mut work.hidden)]);
    }

    /// Adds to `normed` instead of `hidden`.
    pub fn apply_in_place(&self, work: &mut Workspace) {
        self.expand(work);
        work.executor.matmul(&work.scratch[0], &mut [self.down.adding_to(&mut work.normed)]);
    }

    fn expand(&self, work: &mut Workspace) {
        let [inner, times, ..] = &mut work.scratch;
        let first = self.activated.writing(inner);
        match &self.factor {
            Some(factor) => work.executor.matmul(&work.normed, &mut [first, factor.writing(times)]),
            None => work.executor.matmul(&work.normed, &mut [first]),
        }
        work.executor.activate(self.activation, inner, self.factor.as_ref().map(|_| &*times));
    }
}

/// From tokens to rows, and from rows to logits.
pub(crate) struct Embeddings {
    table: Matrix,
    /// `None` if the table serves both ways, or there are no logits.
    head: Option<Matrix>,
    pub gives_logits: bool,
    pub vocab_size: usize,
    pub hidden_size: usize,
}

impl Embeddings {
    pub fn load(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        const HEAD: Names = ["lm_head", "output"];
        let mut embeddings = Self::table(config, weights, ["embed_tokens", "token_embd"], hidden)?;
        let is_for_text = !(weights.is_bare() || config.is_classifier());
        let may_tie = config.flag(["tie_word_embeddings", ""])?.unwrap_or(config.is_gguf());
        let weights = weights.outside().sensitive();
        if (is_for_text && !may_tie) || weights.has(HEAD, "weight")? {
            embeddings.head = Some(weights.matrix(HEAD, embeddings.vocab_size, hidden)?);
        }
        embeddings.gives_logits = is_for_text || embeddings.head.is_some();
        Ok(embeddings)
    }

    pub fn for_encoder(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        Self::table(config, weights, ["embeddings.word_embeddings", "token_embd"], hidden)
    }

    fn table(
        config: Config,
        weights: Weights,
        names: Names,
        hidden_size: usize,
    ) -> Result<Self, LoadError> {
        let vocab_size = config.optional_size(["vocab_size", "vocab_size"])?;
        let vocab_size = vocab_size.map_or_else(|| weights.rows(names), Ok)?;
        let table = weights.sensitive().matrix(names, vocab_size, hidden_size)?;
        Ok(Self { table, head: None, gives_logits: false, vocab_size, hidden_size })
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
