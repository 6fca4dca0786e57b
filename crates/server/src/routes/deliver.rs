//! Sending a reply, whole or as server-sent events.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;

use axum::http::header;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use serde::Serialize;
use tokenmill_chat::reply::{Delta, Failure, Reply, Timings, Usage, WholeReply};

use crate::error::ApiError;
use crate::refusals::broken_off;
use crate::request_log::Record;
use crate::sse::{KEEP_ALIVE, unbuffered};
use crate::state::Model;
use crate::wire::{Clock, Delivery, Envelope, Protocol, Style, UsageInfo};

/// Writing more ids and log probabilities would hold up the other streams of an async thread.
const MAX_INLINE_ENTRIES: usize = 2048;

/// Writes one reply in the shapes of the protocol `P`.
pub struct Writer<P> {
    pub id: String,
    pub model: Arc<Model>,
    pub delivery: Delivery,
    pub token_ids: bool,
    pub legacy_calls: bool,
    pub usage_details: bool,
    /// The field to blame if the reply has no way to go on.
    pub constraint_field: &'static str,
    pub clock: Clock,
    pub record: Record,
    pub protocol: PhantomData<fn() -> P>,
}

impl<P: Protocol> Writer<P> {
    pub async fn whole(self, reply: Reply) -> Result<Response, ApiError> {
        let whole = reply.whole().await;
        let WholeReply { choices, usage, timings } = whole.map_err(|it| self.failure(it))?;
        self.record.set_usage(usage);
        let json = run(choices.iter().map(Delta::entries).sum(), move || {
            let choices = choices.into_iter().map(|all| P::choice(all, self.style()));
            self.json(P::OBJECT, choices.collect(), Some(usage), timings)
        });
        let json = json.await.map_err(ApiError::counted)?;
        Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
    }

    pub fn stream(self, reply: Reply) -> Response {
        let chunks = Chunks {
            begun: vec![false; reply.choice_count()],
            final_usage: self.delivery.final_usage,
            writer: Arc::new(self),
            reply,
            due: VecDeque::new(),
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
        let comments = KeepAlive::new().interval(KEEP_ALIVE).text("keep-alive");
        unbuffered(Sse::new(events).keep_alive(comments))
    }

    fn style(&self) -> Style<'_> {
        Style {
            tokenizer: self.model.generator.tokenizer(),
            token_text: self.delivery.token_text,
            token_ids: self.token_ids,
            legacy_calls: self.legacy_calls,
            draft_logprobs: self.delivery.draft_logprobs,
        }
    }

    fn failure(&self, failure: Failure) -> ApiError {
        broken_off(failure, self.constraint_field)
    }

    fn json(
        &self,
        object: &'static str,
        choices: Vec<impl Serialize>,
        usage: Option<Usage>,
        timings: Timings,
    ) -> Result<String, ApiError> {
        let envelope = Envelope {
            id: self.id.clone(),
            object,
            created: self.clock.unix_time as u64,
            model: self.model.id.clone(),
            choices,
            usage: usage.map(|usage| UsageInfo::new(usage, self.usage_details)),
            metrics: self.delivery.metrics.then(|| self.clock.metrics(timings)),
        };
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
}

impl<P: Protocol> Chunks<P> {
    async fn next(&mut self) -> Result<Option<String>, ApiError> {
        let delta = self.next_delta().await.map_err(|failure| self.writer.failure(failure))?;
        let (usage, timings) = (self.reply.usage(), self.reply.timings());
        self.writer.record.set_usage(usage);
        let Some(mut delta) = delta else {
            let chunk = || self.writer.json(P::CHUNK_OBJECT, vec![(); 0], Some(usage), timings);
            return std::mem::take(&mut self.final_usage).then(chunk).transpose();
        };
        let first = !std::mem::replace(&mut self.begun[delta.choice], true);
        if !first {
            (delta.prompt, delta.prompt_scores) = (None, None);
        }
        let writer = Arc::clone(&self.writer);
        let chunk = run(delta.entries(), move || {
            let choice = P::chunk_choice(delta, first, writer.style());
            let usage = writer.delivery.running_usage.then_some(usage);
            writer.json(P::CHUNK_OBJECT, vec![choice], usage, timings)
        });
        chunk.await.map(Some)
    }

    async fn next_delta(&mut self) -> Result<Option<Delta>, Failure> {
        if self.due.is_empty()
            && let Some(delta) = self.reply.next().await.transpose()?
        {
            if P::OPENS_CHOICES && self.begun.len() > 1 && !self.begun[0] {
                // Such a protocol has one prompt, so any choice can speak of it for the others.
                self.due.extend((0..self.begun.len()).map(|choice| Delta {
                    prompt: delta.prompt.clone(),
                    prompt_scores: delta.prompt_scores.clone(),
                    elapsed: delta.elapsed,
                    ..Delta::empty(choice)
                }));
            }
            self.due.push_back(delta);
        }
        Ok(self.due.pop_front())
    }
}

/// Runs `write` here, or on a blocking thread if it has many entries to write.
pub async fn run(
    entries: usize,
    write: impl FnOnce() -> Result<String, ApiError> + Send + 'static,
) -> Result<String, ApiError> {
    if entries <= MAX_INLINE_ENTRIES {
        return write();
    }
    tokio::task::spawn_blocking(write).await.map_err(ApiError::internal)?
}
