//! Blocks that treat each row alone.

use std::mem;

use tokenmill_backend::{Activation, Buffer, Matrix, Product, Vector};

use super::{Linear, Runner, Workspace};
use crate::config::{Config, Names};
use crate::weights::Weights;
use crate::{Batch, LoadError, Part};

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
        let inner = config.size(["intermediate_size", "feed_forward_length"])?;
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

/// From tokens to rows, and from rows to logits.
pub(crate) struct Embeddings {
    table: Matrix,
    /// `None` if the table serves both ways, or there are no logits.
    head: Option<Matrix>,
    /// The head's number, for adapters.
    site: Option<usize>,
    /// Logits are bent so that they stay within this.
    pub softcap: Option<f32>,
    pub gives_logits: bool,
    pub vocab_size: usize,
    pub hidden_size: usize,
}

impl Embeddings {
    pub fn load(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        const HEAD: Names = ["lm_head|language_model.lm_head", "output"];
        let is_for_text = !(weights.is_bare() || config.is_classifier());
        let has_head =
            (is_for_text && !config.may_tie()?) || weights.outside().has(HEAD, "weight")?;
        // A table that is also the head is kept once, where all of it is read.
        let owner = if is_for_text && !has_head { Part::Output } else { Part::Input };
        let names = ["embed_tokens", "token_embd"];
        let mut embeddings = Self::table(config, weights.owned_by(owner), names, hidden)?;
        let weights = weights.outside().sensitive();
        if has_head {
            embeddings.head = Some(weights.matrix(HEAD, embeddings.vocab_size, hidden)?);
        }
        embeddings.gives_logits = is_for_text || has_head;
        let shape = [embeddings.vocab_size, hidden];
        embeddings.site = embeddings.gives_logits.then(|| weights.site(HEAD, shape));
        Ok(embeddings)
    }

    pub fn for_encoder(config: Config, weights: Weights, hidden: usize) -> Result<Self, LoadError> {
        let weights = weights.owned_by(Part::Input);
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
        let (head, site, softcap) = (None, None, None);
        Ok(Self { table, head, site, softcap, gives_logits: false, vocab_size, hidden_size })
    }

    pub fn embed(&self, batch: &Batch, work: &mut Workspace) {
        work.executor.embed(&self.table, batch.tokens(), &mut work.hidden);
    }

    pub fn unembed(&self, work: &mut Workspace) {
        let weight = self.head.as_ref().unwrap_or(&self.table);
        let product = Product { weight, bias: None, out: &mut work.logits, accumulate: false };
        work.executor.matmul(&work.normed, &mut [product]);
        if let Some(site) = self.site {
            work.executor.adapt(site, &work.normed, &mut work.logits);
        }
        if let Some(cap) = self.softcap {
            work.executor.scale(&mut work.logits, cap.recip());
            work.executor.activate(Activation::Tanh, &mut work.logits, None);
            work.executor.scale(&mut work.logits, cap);
        }
    }
}
