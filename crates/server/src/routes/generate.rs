//! From a request body to a running reply, for every route that generates text.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use tokenmill_chat::reply::{Failure, GenerateError, OutOfRange, Reply, Request, SubmitError};
use tokenmill_chat::{Task, Unable};

use super::Shared;
use super::deliver::Writer;
use crate::error::ApiError;
use crate::models;
use crate::request_log::Record;
use crate::state::{Model, State};
use crate::transfer::{Offer, Role, Wish, own_host, with_ticket};
use crate::wire::{
    ChatChoice, ChatChunkChoice, ChatRequest, Clock, CompletionChoice, CompletionRequest, Envelope,
    Fields, Names, Protocol, StreamEvent,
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
    let id = delivery.request_id.clone().unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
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

/// Words a refusal with the field names of this request.
pub fn refusal(error: GenerateError, names: Names) -> ApiError {
    let spelled = |field| match field {
        "prompt" => names.prompt,
        "logprobs" => names.top_logprobs,
        "repetition_penalty" => names.repetition_penalty,
        "tools" => names.tools,
        "tool_choice" => names.tool_choice,
        same => same,
    };
    let field = match error {
        GenerateError::Unable(unable) => return wrong_route(&unable),
        GenerateError::OutOfRange(OutOfRange { field, expected }) => {
            return ApiError::out_of_range(spelled(field), expected);
        }
        GenerateError::Submit(SubmitError::TooLong { tokens, context }) => {
            return too_long(names.prompt, tokens, context);
        }
        GenerateError::FarTooLong { tokens, context } => {
            return too_long(names.prompt, format_args!("at least {tokens}"), context);
        }
        GenerateError::Submit(SubmitError::QueueFull) => return ApiError::busy(),
        GenerateError::Submit(SubmitError::Stopped) => return ApiError::unavailable(error),
        GenerateError::Conflict { field, .. }
        | GenerateError::UnknownToken { field, .. }
        | GenerateError::ReplyTooLarge { field, .. } => spelled(field),
        GenerateError::Tool { index, problem } => {
            let param = format!("{}[{index}]", names.tools);
            return ApiError::bad_request(&param, format_args!("{param}: {problem}"));
        }
        GenerateError::Media { ref name, error: ref cause } => {
            return match cause.is_clients() {
                true => ApiError::bad_request(name, &error),
                false => ApiError::internal(&error),
            };
        }
        GenerateError::MediaSettings(_) => "mm_processor_kwargs",
        GenerateError::Submit(SubmitError::Unable) => "model",
        GenerateError::Grammar(_) => names.constraint,
        GenerateError::NoInfill => "suffix",
        GenerateError::Template(_) => names.template,
        GenerateError::Submit(SubmitError::EmptyPrompt | SubmitError::UnknownToken { .. })
        | GenerateError::Submit(SubmitError::BadMedia(_))
        | GenerateError::NoTemplate
        | GenerateError::Tokenizer(_) => names.prompt,
    };
    ApiError::bad_request(field, error)
}

/// Words a failure, blaming `constraint_field` if the reply had no way to go on.
pub fn broken_off(failure: Failure, constraint_field: &str) -> ApiError {
    let error = match failure {
        Failure::Engine(_) => ApiError::internal(failure),
        Failure::Busy => ApiError::busy(),
        Failure::Unsatisfiable(_) => ApiError::bad_request(constraint_field, failure),
    };
    error.counted()
}

fn wrong_route(unable: &Unable) -> ApiError {
    let routes = Vec::from_iter(unable.alternatives().map(|task| match task {
        Task::Generate => "/v1/chat/completions, /v1/completions, /v1/responses, /v1/messages",
        Task::Embed => "/v1/embeddings",
        Task::Score => "/v1/reward",
        Task::Rank => "/v1/rerank",
    }));
    let message = format!("Wrong route: {unable}. It serves {}.", routes.join(", "));
    ApiError::bad_request("model", message).code("unsupported_route")
}

/// Agents look for these words to know that they should shorten their history.
fn too_long(field: &str, tokens: impl Display, context: usize) -> ApiError {
    let message = format!(
        "This model's maximum context length is {context} tokens, for the prompt and the reply \
         together. However, the prompt alone has {tokens} tokens."
    );
    ApiError::bad_request(field, message).code("context_length_exceeded")
}
