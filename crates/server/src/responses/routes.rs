//! The HTTP handlers.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use utoipa::ToSchema;

use super::object::ResponseObject;
use super::schemas::{RequestBody, ServerSentEvent};
use super::start::{Caller, Transport, start};
use super::{MAX_SOCKETS, socket};
use crate::connections::Upgrades;
use crate::error::ApiError;
use crate::routes::Shared;
use crate::sse::unbuffered;
use crate::transfer::{own_host, with_ticket};

const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

type Id = Result<Path<String>, PathRejection>;

#[derive(Serialize, ToSchema)]
pub struct DeletedResponse {
    id: String,
    object: &'static str,
    deleted: bool,
}

/// Make a response
#[utoipa::path(post, path = "/v1/responses", tag = "responses", operation_id = "create_response",
    request_body = RequestBody,
    responses((status = 200, description = "The response, or with `stream` its events", content(
        (ResponseObject = "application/json"),
        (inline(ServerSentEvent) = "text/event-stream"),
    ))),
)]
pub async fn create(state: Shared, headers: HeaderMap, body: Body) -> Result<Response, ApiError> {
    // Codex names itself here, as does whatever is built on it.
    let transport =
        Transport::Http { is_codex: headers.contains_key("originator"), host: own_host(&headers) };
    let mut run =
        start(&state, body, Caller { transport, store: state.responses.store.clone() }).await?;
    let offer = run.offer.take();
    if !run.is_streamed() {
        return with_ticket((JSON, run.whole().await?).into_response(), offer).await;
    }
    let events = run.frames().map(|frame| Event::default().event(frame.kind).data(frame.json));
    with_ticket(unbuffered(Sse::new(events.map(Ok::<_, Infallible>))), offer).await
}

/// Open a WebSocket, on which each `response.create` frame gets a frame for each event
#[utoipa::path(get, path = "/v1/responses", tag = "responses", operation_id = "connect_responses",
    responses(
        (status = 101, description = "The socket is open"),
        (status = 400, description = "The request is no WebSocket handshake", body = ApiError),
        (status = 429, description = "Too many sockets are open", body = ApiError),
    ),
)]
pub async fn connect(
    state: Shared,
    Extension(upgrades): Extension<Upgrades>,
    mut request: Request,
) -> Result<Response, ApiError> {
    let response = create_response_with_body(&request, Body::empty).map_err(|cause| {
        let message = format!("GET /v1/responses takes only a WebSocket handshake. {cause}.");
        ApiError::new(StatusCode::BAD_REQUEST, message)
    })?;
    let place = Arc::clone(&state.responses.sockets).try_acquire_owned().map_err(|_| {
        let message = format!("This server has {MAX_SOCKETS} sockets open, which is its limit.");
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
    })?;
    let (upgrade, closing) = (hyper::upgrade::on(&mut request), upgrades.closing.subscribe());
    tokio::spawn(async move {
        let _place = place;
        match upgrade.await {
            Ok(stream) => {
                socket::serve(TokioIo::new(stream), state.0, closing, upgrades.silence).await
            }
            Err(error) => tracing::debug!("a socket did not open: {error}"),
        }
    });
    Ok(response)
}

/// Retrieve a stored response
#[utoipa::path(get, path = "/v1/responses/{id}", tag = "responses", operation_id = "get_response",
    params(("id" = String, Path)),
    responses(
        (status = 200, description = "The response", body = ResponseObject),
        (status = 404, description = "No stored response has this id", body = ApiError),
    ),
)]
pub async fn retrieve(state: Shared, id: Id, uri: Uri) -> Result<Response, ApiError> {
    let Path(id) = id.map_err(|error| ApiError::bad_request("id", error))?;
    let mut query = uri.query().unwrap_or_default().split('&');
    if query.any(|pair| pair.eq_ignore_ascii_case("stream=true")) {
        return Err(ApiError::unsupported("stream", "streaming a stored response"));
    }
    let json = state.responses.store.json(&id).ok_or_else(|| not_found(&id))?;
    Ok((JSON, json).into_response())
}

/// Delete a stored response
#[utoipa::path(delete, path = "/v1/responses/{id}", tag = "responses",
    operation_id = "delete_response",
    params(("id" = String, Path)),
    responses(
        (status = 200, description = "The response is gone", body = DeletedResponse),
        (status = 404, description = "No stored response has this id", body = ApiError),
    ),
)]
pub async fn delete(state: Shared, id: Id) -> Result<Json<DeletedResponse>, ApiError> {
    let Path(id) = id.map_err(|error| ApiError::bad_request("id", error))?;
    match state.responses.store.delete(&id) {
        true => Ok(Json(DeletedResponse { id, object: "response", deleted: true })),
        false => Err(not_found(&id)),
    }
}

fn not_found(id: &str) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, format!("Response with id '{id}' not found.")).param("id")
}
