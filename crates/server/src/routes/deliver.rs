//! Sending a reply, whole or as server-sent events.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use serde::Serialize;
use tokenmill_chat::reply::{Delta, Reply, Usage, WholeReply};

use crate::error::ApiError;
use crate::state::{Model, unix_time};
use crate::wire::{Envelope, Protocol};

const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// Writing more log probabilities than this would hold up the other streams of an async thread.
const MAX_INLINE_SCORES: usize = 2048;

/// Writes one reply in the shapes of the protocol `P`.
pub struct Writer<P> {
    id: String,
    created: u64,
    model: Arc<Model>,
    protocol: PhantomData<fn() -> P>,
}

impl<P: Protocol> Writer<P> {
    pub fn new(model: Arc<Model>) -> Self {
        let id = format!("{}{:032x}", P::ID_PREFIX, fastrand::u128(..));
        Self { id, created: unix_time(), model, protocol: PhantomData }
    }

    pub async fn whole(self, reply: Reply) -> Result<Response, ApiError> {
        let WholeReply { choices, usage } = reply.whole().await?;
        let json = run(choices.iter().map(score_count).sum(), move || {
            let tokenizer = self.model.generator.tokenizer();
            let choices: Vec<_> =
                choices.into_iter().map(|all| P::choice(all, tokenizer)).collect();
            self.json(P::OBJECT, &choices, Some(usage))
        });
        let json = json.await.map_err(ApiError::counted)?;
        Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
    }

    pub fn stream(self, reply: Reply, final_usage: bool, running_usage: bool) -> Response {
        let begun = vec![false; reply.choice_count()];
        let chunks = Chunks {
            writer: Arc::new(self),
            reply,
            due: VecDeque::new(),
            begun,
            final_usage,
            running_usage,
        };
        let events = futures::stream::unfold(Some(chunks), |chunks| async {
            let mut chunks = chunks?;
            let (data, rest) = match chunks.next().await {
                Ok(Some(chunk)) => (chunk, Some(chunks)),
                Ok(None) => ("[DONE]".into(), None),
                Err(error) => (serde_json::to_string(&error).ok()?, None),
            };
            Some((Ok::<_, Infallible>(Event::default().data(data)), rest))
        });
        let events =
            Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE).text("keep-alive"));
        // nginx would otherwise hold the chunks back.
        ([("x-accel-buffering", "no")], events).into_response()
    }

    fn json(
        &self,
        object: &'static str,
        choices: &[impl Serialize],
        usage: Option<Usage>,
    ) -> Result<String, ApiError> {
        let (id, created, model) = (&self.id, self.created, &self.model.id);
        let envelope =
            Envelope { id, object, created, model, choices, usage: usage.map(Into::into) };
        serde_json::to_string(&envelope).map_err(ApiError::internal)
    }
}

/// The JSON chunks of a streamed reply.
struct Chunks<P> {
    writer: Arc<Writer<P>>,
    reply: Reply,
    /// Deltas to send before any more from `reply`.
    due: VecDeque<Delta>,
    /// For each choice, whether it has had a chunk.
    begun: Vec<bool>,
    /// Whether a last chunk with only usage is still due.
    final_usage: bool,
    running_usage: bool,
}

impl<P: Protocol> Chunks<P> {
    async fn next(&mut self) -> Result<Option<String>, ApiError> {
        let Some(delta) = self.next_delta().await? else {
            let usage = std::mem::take(&mut self.final_usage).then(|| self.reply.usage());
            let chunk = |usage| self.writer.json(P::CHUNK_OBJECT, &[(); 0], Some(usage));
            return usage.map(chunk).transpose();
        };
        let first = !std::mem::replace(&mut self.begun[delta.choice], true);
        let usage = self.running_usage.then(|| self.reply.usage());
        let writer = Arc::clone(&self.writer);
        let chunk = run(score_count(&delta), move || {
            let choice = P::chunk_choice(delta, first, writer.model.generator.tokenizer());
            writer.json(P::CHUNK_OBJECT, &[choice], usage)
        });
        chunk.await.map(Some)
    }

    async fn next_delta(&mut self) -> Result<Option<Delta>, ApiError> {
        if self.due.is_empty()
            && let Some(delta) = self.reply.next().await.transpose()?
        {
            if P::OPENS_CHOICES && self.begun.len() > 1 && !self.begun[0] {
                self.due.extend((0..self.begun.len()).map(Delta::empty));
            }
            self.due.push_back(delta);
        }
        Ok(self.due.pop_front())
    }
}

fn score_count(delta: &Delta) -> usize {
    let scores = delta.tokens.iter().filter_map(|token| token.scores.as_ref());
    scores.map(|scores| 1 + scores.top.len()).sum()
}

/// Runs `write` here, or on a blocking thread if it has many scores to write.
async fn run(
    scores: usize,
    write: impl FnOnce() -> Result<String, ApiError> + Send + 'static,
) -> Result<String, ApiError> {
    if scores <= MAX_INLINE_SCORES {
        return write();
    }
    tokio::task::spawn_blocking(write).await.map_err(ApiError::internal)?
}
