//! From a request body to a running reply, for chat and completions.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use tokenmill_chat::reply::{Reply, Request};

use super::Shared;
use super::deliver::Writer;
use crate::error::ApiError;
use crate::models;
use crate::refusals::refusal;
use crate::request_log::Record;
use crate::stamps::random_id;
use crate::state::{Model, State};
use crate::transfer::{Offer, Role, Wish, own_host, with_ticket};
use crate::wire::{
    ChatChoice, ChatChunkChoice, ChatRequest, Clock, CompletionChoice, CompletionRequest, Envelope,
    Fields, Protocol, StreamEvent,
};

// utoipa takes these for plain types, and so uses their handwritten schemas.
type ChatBody = Fields<ChatRequest>;
type CompletionBody = Fields<CompletionRequest>;
type ChatEvent = StreamEvent<ChatChunkChoice<'static>>;
type CompletionEvent = StreamEvent<CompletionChoice<'static>>;

/// Answer a conversation
#[utoipa::path(post, path = "/v1/chat/completions", tag = "generation", request_body = ChatBody,
    responses((status = 200, description = "The reply, or with `stream` its chunks", content(
        (Envelope<ChatChoice> = "application/json"),
        (inline(ChatEvent) = "text/event-stream"),
    ))),
)]
pub async fn chat_completions(
    state: Shared,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    generate::<ChatRequest>(state, None, &headers, body).await
}

/// Continue a prompt
#[utoipa::path(post, path = "/v1/completions", tag = "generation", request_body = CompletionBody,
    responses((status = 200, description = "The reply, or with `stream` its chunks", content(
        (Envelope<CompletionChoice> = "application/json"),
        (inline(CompletionEvent) = "text/event-stream"),
    ))),
)]
pub async fn completions(
    state: Shared,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    generate::<CompletionRequest>(state, None, &headers, body).await
}

/// llama-cpp-python's route for editors that are set up for GitHub Copilot.
pub async fn copilot_completions(
    state: Shared,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    const NAME: &str = "copilot-codex";
    let name = if models::find(&*state.models, Some(NAME)).is_ok() { NAME } else { "default" };
    generate::<CompletionRequest>(state, Some(name), &headers, body).await
}

/// A disconnect drops this future or the response's body, and with it the reply, which cancels it.
async fn generate<P: Protocol>(
    state: Shared,
    model: Option<&str>,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let (shared, clock, record) = (Arc::clone(&state), Clock::start(), Record::current());
    let (host, body) = (own_host(headers), state.intake.read(body).await?);
    let start =
        move |body: &[u8], model| start::<P>(&shared, body, model, host.as_deref(), clock, record);
    let (reply, writer, offer) = state.process_for(model, body, start).await?;
    let response =
        if writer.delivery.stream { writer.stream(reply) } else { writer.whole(reply).await? };
    with_ticket(response, offer).await
}

fn start<P: Protocol>(
    state: &State,
    body: &[u8],
    model: Arc<Model>,
    host: Option<&str>,
    clock: Clock,
    record: Record,
) -> Result<(Reply, Writer<P>, Option<Offer>), ApiError> {
    let Fields { own, shared } = Fields::<P>::read(body, &state.ignored)?;
    record.set_user(shared.user.as_deref());
    if let Some(hashes) = &shared.mm_hashes {
        tracing::debug!("the client's media hashes are {:.1024}", format!("{hashes:?}"));
    }
    let allowances = state.allowances(&model);
    let delivery = shared.delivery()?;
    let legacy_calls = own.has_legacy_calls();
    let wish = Wish::routed(&shared).or_else(|| Wish::direct::<P>(&shared));
    let (mut request, names) = own.into_request(shared, &allowances, state.attachments(&model))?;
    let role = wish.map_or(Role::Alone, |wish| wish.grant(state, &model, &mut request, host, body));
    let token_ids = request.verbatim;
    let reply = model.generate(Request { arrival: clock.arrival, ..request });
    let reply = reply.map_err(|error| refusal(error, names))?;
    let id = delivery.request_id.clone().unwrap_or_else(random_id);
    let writer = Writer {
        id: format!("{}{id}", P::ID_PREFIX),
        model,
        delivery,
        token_ids,
        legacy_calls,
        usage_details: !state.settings.integer_usage,
        constraint_field: names.constraint,
        clock,
        record,
        protocol: PhantomData,
    };
    Ok((reply, writer, role.begin()))
}
