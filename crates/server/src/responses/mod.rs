//! OpenAI's Responses API, over HTTP, server-sent events and WebSocket.
//!
//! A request's items join the history that it continues, and become one conversation. The reply's
//! deltas build a response object, and each change to that is an event.

mod events;
mod framing;
mod free_text;
mod history;
mod input;
mod object;
mod request;
pub mod routes;
mod run;
mod schemas;
mod socket;
mod start;
mod store;
mod tools;
mod transcript;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub use schemas::RequestBody;
pub use start::prompt_tokens;

/// Each can hold a frame as large as a request's body.
const MAX_SOCKETS: usize = 256;

/// What the server keeps between requests.
pub struct Responses {
    store: store::Store,
    sockets: Arc<Semaphore>,
}

impl Default for Responses {
    fn default() -> Self {
        Self { store: store::Store::default(), sockets: Arc::new(Semaphore::new(MAX_SOCKETS)) }
    }
}
