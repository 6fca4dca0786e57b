//! A loaded model, and its vocabulary.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tokenmill_chat::reply::Generator;
use tokenmill_model::CacheType;

use crate::load::{Loaded, Processor};
use crate::{Error, ErrorKind, ModelBuilder, Reply, Request, Result, Stream};

/// A model in memory, with its engine running.
///
/// Clones are cheap and share everything. Requests from any number of threads are computed in one
/// batch and share one prefix cache, and on the CPU neither changes a result. The memory is freed
/// when the last clone, [`Stream`] and [`Context`](crate::Context) are gone.
#[derive(Clone)]
pub struct Model(pub(super) Arc<Running>);

pub(super) struct Running {
    pub generator: Generator,
    pub weights: Arc<tokenmill_model::Model>,
    pub cache_type: CacheType,
    name: String,
    /// Held so that the next model finds it.
    _processor: Arc<Processor>,
}

impl Model {
    /// Loads a GGUF file, a safetensors folder, `org/repo` or `org/repo:Q4_K_M`. The last two are
    /// downloaded into the Hugging Face cache, unless they are there.
    ///
    /// # Errors
    /// Always [`ErrorKind::Load`].
    pub fn load(name: impl AsRef<Path>) -> Result<Self> {
        Self::builder(name).load()
    }

    /// Like [`load`](Self::load), with settings.
    pub fn builder(name: impl AsRef<Path>) -> ModelBuilder {
        ModelBuilder::new(name.as_ref())
    }

    pub(crate) fn start(loaded: Loaded, _processor: Arc<Processor>) -> anyhow::Result<Self> {
        let (name, weights) = (loaded.name.clone(), Arc::clone(&loaded.model));
        let (cache_type, generator) = (loaded.cache_type, loaded.start()?);
        Ok(Self(Arc::new(Running { generator, weights, cache_type, name, _processor })))
    }

    /// Waits for the whole reply to a question, a list of [`Message`](crate::Message)s or a
    /// [`Request`].
    ///
    /// # Errors
    /// [`ErrorKind::TooLong`] if the prompt leaves no room for a reply, and
    /// [`ErrorKind::Unsupported`] if the model generates no text or has no chat template.
    pub fn chat(&self, request: impl Into<Request>) -> Result<Reply> {
        self.stream(request)?.into_reply()
    }

    /// Like [`chat`](Self::chat), but returns once the request is queued, and gives the reply in
    /// pieces. Streams that are open together are computed together, even from one thread.
    pub fn stream(&self, request: impl Into<Request>) -> Result<Stream> {
        let reply = self.0.generator.generate(request.into().translate()?);
        Ok(Stream::new(reply.map_err(Error::refused)?, self.clone()))
    }

    /// The ids of a raw prompt. The text of a control token becomes its id, and the tokenizer adds
    /// its own, such as BOS, if `add_special` is set.
    pub fn tokenize(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        let tokens = self.0.generator.tokenizer().encode(text, add_special);
        tokens.map_err(|error| ErrorKind::InvalidInput.because(error))
    }

    /// The text of `tokens` from its very start, without control tokens. Bytes that form no
    /// character become U+FFFD.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] for an id outside the vocabulary.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String> {
        let size = self.vocab_size();
        match tokens.iter().find(|&&token| token as usize >= size) {
            Some(token) => Err(ErrorKind::InvalidInput
                .because(format_args!("token id {token} is outside the vocabulary of {size}"))),
            None => Ok(self.0.generator.tokenizer().decode(tokens)),
        }
    }

    /// Every id that ends a reply.
    pub fn end_tokens(&self) -> &[u32] {
        self.0.generator.tokenizer().end_tokens()
    }

    /// The number of token ids, and of logits in a row.
    pub fn vocab_size(&self) -> usize {
        self.0.generator.engine().vocab_size()
    }

    /// The most tokens in a prompt and its reply together, or in a text to embed.
    pub fn context_length(&self) -> usize {
        self.0.generator.engine().context()
    }

    /// The length of the model's embeddings, if it makes any.
    pub fn embedding_size(&self) -> Option<usize> {
        self.0.generator.engine().abilities().embedding_size
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").field("name", &self.0.name).finish_non_exhaustive()
    }
}
