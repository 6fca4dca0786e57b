//! A running response, read as events or whole. Dropping it cancels the work.

use std::sync::Arc;

use axum::body::Bytes;
use futures::{Stream, StreamExt};
use tokenmill_chat::reply::{Delta, Finish, Reply, Usage};
use tokio::time::{Instant, timeout_at};

use super::events::{Frame, to_json};
use super::object::{IncompleteDetails, ResponseError, ResponseStatus};
use super::store::{Opening, Store};
use super::transcript::Transcript;
use crate::error::ApiError;
use crate::refusals::broken_off;
use crate::request_log::Record;
use crate::sse::KEEP_ALIVE;
use crate::stamps::unix_time;
use crate::state::Model;
use crate::transfer::Offer;

/// Writing more log probabilities would hold up the other streams of an async thread.
const MAX_INLINE_SCORES: usize = 2048;

pub struct Run {
    pub transcript: Transcript,
    /// `None` once the response has ended.
    pub reply: Option<Reply>,
    /// The field to blame if the reply has no way to go on.
    pub constraint_field: &'static str,
    /// The log probabilities so far.
    pub scores: usize,
    pub model: Arc<Model>,
    pub store: Store,
    pub opening: Opening,
    pub only_prefills: bool,
    pub offer: Option<Offer>,
    pub record: Record,
}

impl Run {
    pub fn is_streamed(&self) -> bool {
        self.transcript.outbox.is_streamed
    }

    /// The JSON of the finished response.
    pub async fn whole(mut self) -> Result<Bytes, ApiError> {
        loop {
            let delta = self.next_delta().await?;
            match self.work(|run| run.add(delta)).await? {
                (_, Some(json)) => return Ok(json),
                (run, None) => self = run,
            }
        }
    }

    pub fn frames(self) -> impl Stream<Item = Frame> + Send {
        futures::stream::unfold(self, |mut run| async move {
            let deadline = Instant::now() + KEEP_ALIVE;
            loop {
                if let Some(frame) = run.transcript.outbox.pop() {
                    return Some((frame, run));
                }
                run.reply.as_ref()?;
                // Deltas can flow for long without an event, as while a call's name is held back.
                let next = match Instant::now() < deadline {
                    true => timeout_at(deadline, run.next_delta()).await.ok(),
                    false => None,
                };
                let step = move |run: &mut Self| match next {
                    Some(Ok(delta)) => drop(run.add(delta)),
                    Some(Err(error)) => run.fail(&error),
                    // Codex does not take a comment for a sign of life.
                    None => run.transcript.announce("response.in_progress"),
                };
                (run, ()) = run.work(step).await.ok()?;
            }
        })
    }

    async fn next_delta(&mut self) -> Result<Delta, ApiError> {
        if let Some(reply) = &mut self.reply
            && let Some(delta) = reply.next().await
        {
            self.record.set_usage(reply.usage());
            return delta.map_err(|failure| broken_off(failure, self.constraint_field));
        }
        Err(ApiError::internal("a reply ended without a finish").counted())
    }

    /// Runs `step` here, or on a blocking thread if it may have much to write.
    async fn work<T: Send + 'static>(
        mut self,
        step: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> Result<(Self, T), ApiError> {
        let is_light = self.scores <= MAX_INLINE_SCORES;
        let work = move || {
            let result = step(&mut self);
            (self, result)
        };
        if is_light {
            return Ok(work());
        }
        tokio::task::spawn_blocking(work).await.map_err(|cause| ApiError::internal(cause).counted())
    }

    /// Gives the response's JSON if this ends it.
    fn add(&mut self, delta: Delta) -> Option<Bytes> {
        let scored = delta.tokens.iter().flat_map(|token| &token.scores);
        self.scores += scored.map(|scores| 1 + scores.top.len()).sum::<usize>();
        let finish = delta.finish;
        self.transcript.add(delta, self.model.generator.tokenizer());
        finish.map(|finish| self.finish(finish))
    }

    fn finish(&mut self, finish: Finish) -> Bytes {
        let usage = self.take_usage();
        let (status, event) = match finish {
            Finish::Length if !self.only_prefills => {
                (ResponseStatus::Incomplete, "response.incomplete")
            }
            _ => (ResponseStatus::Completed, "response.completed"),
        };
        if finish == Finish::Stop && !self.only_prefills {
            self.transcript.ensure_answer();
        }
        self.transcript.close(status);
        let response = &mut self.transcript.response;
        (response.status, response.usage) = (status, usage.map(Into::into));
        match status {
            ResponseStatus::Completed => response.completed_at = Some(unix_time()),
            _ => {
                response.incomplete_details =
                    Some(IncompleteDetails { reason: "max_output_tokens" })
            }
        }
        // It is kept before the client hears of it, so that the next request finds it.
        let mut json = Bytes::from(to_json(response).into_bytes().into_boxed_slice());
        let output = response.output.iter().map(|item| item.body.entry()).collect();
        let (opening, public) =
            (std::mem::take(&mut self.opening), response.store.then(|| json.clone()));
        if !self.store.keep(&response.id, opening, output, public) {
            response.store = false;
            json = to_json(response).into();
        }
        self.transcript.announce(event);
        json
    }

    /// The item in progress gets no `done` events, since Codex would run half a call.
    pub fn fail(&mut self, error: &ApiError) {
        let usage = self.take_usage();
        let usual = if error.status.is_server_error() { "server_error" } else { "invalid_prompt" };
        let (code, message) = (error.error.code.unwrap_or(usual), error.error.message.clone());
        let response = &mut self.transcript.response;
        (response.status, response.usage) = (ResponseStatus::Failed, usage.map(Into::into));
        (response.error, response.store) = (Some(ResponseError { code, message }), false);
        for item in &mut response.output {
            if item.status == ResponseStatus::InProgress {
                item.status = ResponseStatus::Incomplete;
            }
        }
        self.transcript.announce("response.failed");
    }

    fn take_usage(&mut self) -> Option<Usage> {
        self.reply.take().map(|reply| reply.usage())
    }
}
