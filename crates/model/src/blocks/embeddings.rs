//! The two ends of a model: from tokens and media to rows, and from rows to logits.

use tokenmill_backend::{Activation, Matrix, Product};

use super::Workspace;
use crate::config::{Config, Names};
use crate::weights::Weights;
use crate::{Batch, LoadError, Part};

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

    /// Puts the embeddings that came with the batch in the place of their tokens' rows.
    pub fn replace_with_media(&self, batch: &Batch, work: &mut Workspace) {
        let embedded = batch.embedded();
        if !embedded.rows.is_empty() {
            work.executor.write(&embedded.values, embedded.width, &mut work.media);
            self.scatter(0, batch, work);
        }
    }

    /// After how many of the first layers the batch has something to add.
    pub fn stacked_layers(&self, batch: &Batch) -> usize {
        let embedded = batch.embedded();
        if embedded.rows.is_empty() { 0 } else { embedded.width / self.hidden_size - 1 }
    }

    /// Adds what follows one of those layers.
    pub fn add_stacked(&self, layer: usize, batch: &Batch, work: &mut Workspace) {
        self.scatter(layer + 1, batch, work);
    }

    fn scatter(&self, part: usize, batch: &Batch, work: &mut Workspace) {
        let Workspace { executor, media, hidden, scratch: [rows, ..], .. } = work;
        executor.columns(media, part * self.hidden_size..(part + 1) * self.hidden_size, rows);
        executor.scatter(rows, &batch.embedded().rows, part > 0, hidden);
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
