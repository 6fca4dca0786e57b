//! The ids that a request's prompt would have. vllm-router asks for them, to send the request to
//! the worker that has seen their prefix.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::Shared;
use crate::error::ApiError;
use crate::refusals::refusal;
use crate::request_log::Record;
use crate::responses::{self, RequestBody};
use crate::state::{Model, State};
use crate::wire::{ChatRequest, CompletionRequest, Fields, Protocol};

// utoipa takes these for plain types, and so uses their handwritten schemas.
type ChatBody = Fields<ChatRequest>;
type CompletionBody = Fields<CompletionRequest>;

#[derive(Serialize, ToSchema)]
pub struct RenderedPrompt {
    token_ids: Vec<u32>,
}

/// Turn a chat request into ids, without answering it
#[utoipa::path(post, path = "/v1/chat/completions/render", operation_id = "render_chat",
    request_body = ChatBody,
    responses((status = 200, description = "The prompt", body = RenderedPrompt)),
)]
pub async fn chat(state: Shared, body: Body) -> Result<Response, ApiError> {
    answer(state, body, |state, body, model| {
        Ok(RenderedPrompt { token_ids: prompts::<ChatRequest>(state, body, model)?.concat() })
    })
    .await
}

/// Turn a completion request into ids, without answering it
#[utoipa::path(post, path = "/v1/completions/render", operation_id = "render_completions",
    request_body = CompletionBody,
    responses((status = 200, description = "Each prompt", body = Vec<RenderedPrompt>)),
)]
pub async fn completions(state: Shared, body: Body) -> Result<Response, ApiError> {
    answer(state, body, |state, body, model| {
        let prompts = prompts::<CompletionRequest>(state, body, model)?;
        Ok(Vec::from_iter(prompts.iter().map(|ids| RenderedPrompt { token_ids: ids.to_vec() })))
    })
    .await
}

/// Turn a request for a response into ids, without answering it
#[utoipa::path(post, path = "/v1/responses/render", operation_id = "render_response",
    request_body = RequestBody,
    responses((status = 200, description = "The prompt", body = RenderedPrompt)),
)]
pub async fn responses(state: Shared, body: Body) -> Result<Response, ApiError> {
    let record = Record::current();
    answer(state, body, move |state, body, model| {
        Ok(RenderedPrompt { token_ids: responses::prompt_tokens(state, body, model, &record)? })
    })
    .await
}

fn prompts<P: Protocol>(
    state: &State,
    body: &[u8],
    model: &Model,
) -> Result<Vec<Arc<[u32]>>, ApiError> {
    let Fields { own, shared } = Fields::<P>::read(body, &state.ignored)?;
    let (request, names) =
        own.into_request(shared, &state.allowances(model), state.attachments(model))?;
    model.generator.checked_prompt_tokens(request).map_err(|error| refusal(error, names))
}

/// Works and writes the reply in a lane, since each can take long.
async fn answer<Output: Serialize>(
    state: Shared,
    body: Body,
    work: impl FnOnce(&State, &[u8], &Model) -> Result<Output, ApiError> + Send + 'static,
) -> Result<Response, ApiError> {
    let shared = Arc::clone(&state);
    let respond = move |body: &[u8], model: Arc<Model>| {
        Ok(Json(work(&shared, body, &model)?).into_response())
    };
    state.process(body, respond).await
}
