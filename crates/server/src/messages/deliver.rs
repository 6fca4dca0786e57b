//! Sending a message, as events or as those events folded.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::Json;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use tokenmill_chat::reply::{Failure, Finish, Reply};

use super::blocks::Blocks;
use super::errors::MessagesError;
use super::events::{Message, MessageEnd, MessageEvent, StopReason};
use super::request::Delivery;
use crate::error::ApiError;
use crate::panics;
use crate::refusals::broken_off;
use crate::request_log::Record;
use crate::sse::{KEEP_ALIVE, unbuffered};
use crate::state::Model;

/// A running reply. Dropping it cancels the work.
pub struct Answer {
    reply: Reply,
    model: Arc<Model>,
    blocks: Blocks,
    delivery: Delivery,
    record: Record,
}

impl Answer {
    pub fn new(reply: Reply, model: Arc<Model>, delivery: Delivery, record: Record) -> Self {
        Self { reply, model, blocks: Blocks::new(delivery.omits_thinking), delivery, record }
    }

    pub async fn whole(mut self) -> Result<Response, ApiError> {
        let mut message = self.start().await?;
        while let Some(events) = self.next().await? {
            events.into_iter().for_each(|event| message.apply(event));
        }
        Ok(Json(message).into_response())
    }

    pub fn stream(self) -> Response {
        let request_id = self.record.id();
        let batches = stream::try_unfold((self, false), |(mut answer, has_started)| async move {
            let events = match has_started {
                false => Some(vec![MessageEvent::MessageStart { message: answer.start().await? }]),
                true => answer.next().await?,
            };
            let events = events.map(|all| stream::iter(all.into_iter().map(Ok::<_, ApiError>)));
            Ok::<_, ApiError>(events.map(|events| (events, (answer, true))))
        });
        // Caught here, since the SDKs would skip the frame that other routes send for a panic.
        let frames = AssertUnwindSafe(batches.try_flatten()).catch_unwind().map(move |event| {
            match event.unwrap_or_else(|_| Err(panics::failure())) {
                Ok(event) => Event::default().event(event.name()).json_data(event),
                Err(error) => {
                    let error = MessagesError::new(&error, request_id.clone());
                    Event::default().event("error").json_data(error)
                }
            }
        });
        let ping = Event::default().event(MessageEvent::Ping.name()).data(r#"{"type":"ping"}"#);
        unbuffered(Sse::new(frames).keep_alive(KeepAlive::new().interval(KEEP_ALIVE).event(ping)))
    }

    /// The message before its first token. It waits in the queue, to know what the cache had.
    async fn start(&mut self) -> Result<Message, ApiError> {
        self.reply.started().await.map_err(|failure| self.failure(failure))?;
        self.record.set_usage(self.reply.usage());
        Ok(Message::empty(&self.model.id, self.reply.usage()))
    }

    /// The events of the next delta, which may be none.
    async fn next(&mut self) -> Result<Option<Vec<MessageEvent>>, ApiError> {
        let delta = self.reply.try_next().await.map_err(|failure| self.failure(failure))?;
        let Some(mut delta) = delta else { return Ok(None) };
        let (usage, finish, stop_match) =
            (self.reply.usage(), delta.finish, delta.stop_match.take());
        self.record.set_usage(usage);
        let mut events = self.blocks.events(delta);
        if let Some(finish) = finish {
            let delta = self.end(finish, stop_match);
            events.push(MessageEvent::MessageDelta { delta, usage: usage.into() });
            events.push(MessageEvent::MessageStop);
        }
        Ok(Some(events))
    }

    fn end(&self, finish: Finish, stop_sequence: Option<String>) -> MessageEnd {
        let usage = self.reply.usage();
        let context = self.model.generator.engine().context();
        let ran_out = usage.completion_tokens < self.delivery.max_tokens
            && usage.prompt_tokens + usage.completion_tokens >= context;
        let stop_reason = match finish {
            // An agent runs the calls only on `tool_use`, whatever ended the text after them.
            Finish::ToolCalls => {
                return MessageEnd { stop_reason: StopReason::ToolUse, stop_sequence: None };
            }
            _ if stop_sequence.is_some() => StopReason::StopSequence,
            Finish::Stop => StopReason::EndTurn,
            Finish::Length if ran_out => StopReason::ModelContextWindowExceeded,
            Finish::Length => StopReason::MaxTokens,
        };
        MessageEnd { stop_reason, stop_sequence }
    }

    fn failure(&self, failure: Failure) -> ApiError {
        broken_off(failure, self.delivery.origins.names.constraint)
    }
}
