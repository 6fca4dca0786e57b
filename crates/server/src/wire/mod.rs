//! The JSON of requests and replies, and its translation to and from [`tokenmill_chat::reply`].

pub mod borrowed;
mod calls;
mod chat;
mod completions;
mod envelope;
mod fields;
mod generation;
mod logprobs;
mod messages;
pub mod parts;
mod sampling;
pub mod schemas;
mod structure;
mod tools;
pub mod unions;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokenmill_chat::reply::{Delta, Request};
use utoipa::ToSchema;

pub use chat::{ChatChoice, ChatChunkChoice, ChatRequest};
pub use completions::{CompletionChoice, CompletionRequest};
pub use envelope::{Clock, Envelope, UsageInfo};
pub use fields::Fields;
pub use generation::{
    Allowances, Delivery, GenerationFields, Names, preferred_replica, read_request_id,
};
pub use logprobs::Style;
pub use messages::{RequestMessage, check_template, ending, ids_or_messages, read_messages};
pub use parts::Attachments;
pub use schemas::StreamEvent;
pub use tools::{ChatTool, read_tools};
pub use unions::AsObject;

use crate::error::ApiError;

/// A route that generates text. The type holds the request fields that only this route has.
pub trait Protocol: DeserializeOwned + ToSchema + 'static {
    const ID_PREFIX: &str;
    /// The `object` of a whole reply.
    const OBJECT: &str;
    /// The `object` of a streamed chunk.
    const CHUNK_OBJECT: &str;
    /// Whether a stream of several choices opens them in order, with a chunk of no text each, when
    /// its first token is ready. The openai SDK's chat helper fails on choices that start out of
    /// order, and doubles the log probabilities in the first chunk of every choice but the first.
    const OPENS_CHOICES: bool;
    /// The one value of `add_special_tokens` that is served.
    const ADDS_SPECIAL_TOKENS: bool;

    /// Whether the reply writes a call as `function_call`.
    fn has_legacy_calls(&self) -> bool {
        false
    }

    fn into_request(
        self,
        shared: GenerationFields,
        allowances: &Allowances,
        files: Attachments,
    ) -> Result<(Request, Names), ApiError>;

    /// A choice of a whole reply.
    fn choice(whole: Delta, style: Style<'_>) -> impl Serialize;

    /// A choice of a chunk; `first` if no earlier chunk had this choice.
    fn chunk_choice(delta: Delta, first: bool, style: Style<'_>) -> impl Serialize;
}
