//! Embeddings.

use tokenmill_chat::pooling::{self, Input, Item, Output, Place, PoolError, Problem, Truncation};

use crate::{Error, ErrorKind, Model, Result};

/// Enough to keep the engine's steps full, and well within the limits of one request.
const TEXTS_PER_REQUEST: usize = 256;

/// Settings for [`Model::embed_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EmbedOptions {
    truncate: bool,
    dimensions: Option<usize>,
    normalize: Option<bool>,
}

impl EmbedOptions {
    /// What [`Model::embed`] uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cuts a text to [`Model::context_length`]. By default a longer one is an error.
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate, ..self }
    }

    /// Keeps only this many first values, before normalising.
    pub fn dimensions(self, dimensions: usize) -> Self {
        Self { dimensions: Some(dimensions), ..self }
    }

    /// Whether a vector gets length 1. By default it does, unless the model's
    /// sentence-transformers files leave that out.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize: Some(normalize), ..self }
    }
}

impl Model {
    /// One vector for each text, in order, as sentence-transformers makes it.
    ///
    /// ```
    /// # let model = tokenmill::Model::load("tests/fixtures/bert/hf")?;
    /// let vectors = model.embed(["The wheel turns.", "The farmers bring grain."])?;
    /// assert_eq!(Some(vectors[0].len()), model.embedding_size());
    /// let length: f32 = vectors[1].iter().map(|value| value * value).sum();
    /// assert!((length - 1.0).abs() < 1e-5);
    /// # Ok::<(), tokenmill::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::TooLong`] or, for an empty text, [`ErrorKind::InvalidInput`], with the text's
    /// index in the message. [`ErrorKind::Unsupported`] if the model makes no embeddings.
    pub fn embed(&self, texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Vec<f32>>> {
        self.embed_with(texts, &EmbedOptions::new())
    }

    /// Like [`embed`](Self::embed), with settings.
    pub fn embed_with(
        &self,
        texts: impl IntoIterator<Item: AsRef<str>>,
        options: &EmbedOptions,
    ) -> Result<Vec<Vec<f32>>> {
        let EmbedOptions { truncate, dimensions, normalize } = *options;
        let truncation = if truncate { Truncation::ToContext } else { Truncation::Refuse };
        let mut items = texts.into_iter().map(|text| Item::Text(text.as_ref().into())).peekable();
        let mut vectors = Vec::new();
        while items.peek().is_some() {
            let input = Input::Items(items.by_ref().take(TEXTS_PER_REQUEST).collect());
            let usual = pooling::Request::new(input, Output::Embedding);
            let request = pooling::Request { truncation, dimensions, normalize, ..usual };
            let pending = self.0.generator.pool(request);
            let pending = pending.map_err(|error| refusal(error, vectors.len()))?;
            let pooled = pollster::block_on(pending.whole());
            vectors.extend(pooled.map_err(|error| ErrorKind::Failed.because(error))?.vectors);
        }
        Ok(vectors)
    }
}

/// `done` texts came before those of the request.
fn refusal(error: PoolError, done: usize) -> Error {
    match error {
        PoolError::Input { place: Place::Item(index), problem } => {
            let message = format!("the text at index {} {problem}", done + index);
            match problem {
                Problem::TooLong { context, .. } => ErrorKind::TooLong.because(format_args!(
                    "{message}, and the limit is {context}. Shorten it, or use \
                         `EmbedOptions::truncate`"
                )),
                _ => ErrorKind::InvalidInput.because(message),
            }
        }
        PoolError::Unable(_) => ErrorKind::Unsupported.because(error),
        PoolError::Submit(error) => Error::refused(error.into()),
        _ => ErrorKind::InvalidInput.because(error),
    }
}
