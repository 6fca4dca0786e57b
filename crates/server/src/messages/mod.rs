//! Anthropic's Messages API, translated onto [`tokenmill_chat::reply`].

mod blocks;
mod deliver;
mod errors;
mod events;
mod history;
mod images;
mod models;
mod options;
mod request;
mod schemas;
mod signature;
mod tools;

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use serde::Serialize;
use tokenmill_chat::reply::Request;
use utoipa::ToSchema;

use crate::error::ApiError;
use crate::request_log::Record;
use crate::routes::Shared;
use crate::state::Model;
use crate::transfer::{Role, Wish, own_host, with_ticket};
use deliver::Answer;
pub use errors::{MessagesError, reword_errors, serves};
use events::Message;
pub use models::AnthropicModel;
use request::{MessagesRequest, TokenCountRequest};
use schemas::MessageStreamEvent;

/// Answer a conversation, in Anthropic's shapes
#[utoipa::path(post, path = "/v1/messages", tag = "messages", operation_id = "create_message",
    request_body = MessagesRequest,
    responses((status = 200, description = "The message, or with `stream` its events", content(
        (Message = "application/json"),
        (inline(MessageStreamEvent) = "text/event-stream"),
    ))),
)]
pub async fn create(state: Shared, headers: HeaderMap, body: Body) -> Result<Response, ApiError> {
    let (shared, arrival, record) = (Arc::clone(&state), Instant::now(), Record::current());
    let host = own_host(&headers);
    let start = move |body: &[u8], model: Arc<Model>| {
        let given = MessagesRequest::read(body, &shared.ignored)?;
        record.set_user(given.user());
        let wish = Wish::routed(&given.borrowed);
        let (mut request, delivery) = given.translate(
            &shared.allowances(&model),
            &shared.ignored,
            shared.attachments(&model),
        )?;
        let grant = |wish: Wish| wish.grant(&shared, &model, &mut request, host.as_deref(), body);
        let role = wish.map_or(Role::Alone, grant);
        let reply = model.generate(Request { arrival, ..request });
        let reply = reply.map_err(|error| errors::refusal(error, &delivery.origins))?;
        Ok((delivery.stream, Answer::new(reply, model, delivery, record), role.begin()))
    };
    // A disconnect drops this future or the response's body, which cancels the reply.
    let (is_streamed, answer, offer) = state.process(body, start).await?;
    with_ticket(if is_streamed { answer.stream() } else { answer.whole().await? }, offer).await
}

#[derive(Serialize, ToSchema)]
pub struct InputTokens {
    input_tokens: usize,
}

/// Count the tokens of the prompt that `/v1/messages` would build
#[utoipa::path(post, path = "/v1/messages/count_tokens", tag = "messages",
    operation_id = "count_message_tokens", request_body = TokenCountRequest,
    responses((status = 200, description = "The count", body = InputTokens)),
)]
pub async fn count_tokens(state: Shared, body: Body) -> Result<Json<InputTokens>, ApiError> {
    let shared = Arc::clone(&state);
    let count = move |body: &[u8], model: Arc<Model>| {
        let given = MessagesRequest::read(body, &shared.ignored)?;
        let (request, origins) =
            given.input.translate(&shared.ignored, shared.attachments(&model))?;
        model.generator.count_tokens(request).map_err(|error| errors::refusal(error, &origins))
    };
    Ok(Json(InputTokens { input_tokens: state.process(body, count).await? }))
}
