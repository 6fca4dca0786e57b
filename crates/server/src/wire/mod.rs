//! The JSON of requests and replies, and its translation to and from [`tokenmill_chat::reply`].

mod chat;
mod completions;
mod envelope;
mod generation;
mod logprobs;
mod messages;
mod unions;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokenmill_chat::reply::{Delta, Request};
use tokenmill_tokenizer::Tokenizer;

pub use chat::ChatRequest;
pub use completions::CompletionRequest;
pub use envelope::Envelope;
pub use generation::{Delivery, GenerationFields};
pub use messages::RequestMessage;

use crate::error::ApiError;

/// A route that generates text. The type holds the request fields that only this route has.
pub trait Protocol: DeserializeOwned + 'static {
    const ID_PREFIX: &str;
    /// The `object` of a whole reply.
    const OBJECT: &str;
    /// The `object` of a streamed chunk.
    const CHUNK_OBJECT: &str;
    /// The field that holds the prompt.
    const PROMPT_FIELD: &str;
    /// The field that says how many alternatives to list for each token.
    const TOP_LOGPROBS_FIELD: &str;
    /// Whether a stream of several choices opens them in order, with an empty chunk each, when its
    /// first token is ready. The openai SDK's chat helper fails on choices that start out of order,
    /// and doubles the log probabilities in the first chunk of every choice but the first.
    const OPENS_CHOICES: bool;

    fn into_request(self, shared: GenerationFields, vocab_size: usize)
    -> Result<Request, ApiError>;

    /// A choice of a whole reply.
    fn choice(whole: Delta, tokenizer: &Tokenizer) -> impl Serialize;

    /// A choice of a chunk; `first` if no earlier chunk had this choice.
    fn chunk_choice(delta: Delta, first: bool, tokenizer: &Tokenizer) -> impl Serialize;
}
