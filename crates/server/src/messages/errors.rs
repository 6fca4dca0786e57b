//! Errors in Anthropic's shape and words.

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use tokenmill_chat::reply::{GenerateError, OutOfRange, SubmitError};
use utoipa::ToSchema;

use super::request::Origins;
use crate::error::ApiError;
use crate::refusals;
use crate::request_log::Record;

#[derive(Serialize, ToSchema)]
pub struct MessagesError {
    r#type: &'static str,
    error: MessagesErrorInfo,
    request_id: String,
}

#[derive(Serialize, ToSchema)]
struct MessagesErrorInfo {
    r#type: &'static str,
    message: String,
}

/// What an [`ApiError`] says.
#[derive(Default, Deserialize)]
struct Cause {
    message: String,
    param: Option<String>,
}

impl MessagesError {
    pub(super) fn new(error: &ApiError, request_id: String) -> Self {
        let cause =
            Cause { message: error.error.message.clone(), param: error.error.param.clone() };
        Self::with_cause(error.status, cause, request_id)
    }

    fn with_cause(status: StatusCode, cause: Cause, request_id: String) -> Self {
        let kind = match status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            StatusCode::SERVICE_UNAVAILABLE => "overloaded_error",
            _ if status.is_server_error() => "api_error",
            _ => "invalid_request_error",
        };
        // This shape has no `param`, so the message names the field.
        let message = match cause.param {
            Some(field) if !cause.message.starts_with(&field) => {
                format!("{field}: {}", cause.message)
            }
            _ => cause.message,
        };
        Self { r#type: "error", error: MessagesErrorInfo { r#type: kind, message }, request_id }
    }
}

/// Whether `path` is part of the Messages API.
pub fn serves(path: &str) -> bool {
    path.strip_prefix("/v1/messages").is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Stands outside the access rules and the router, so that their errors change shape too.
pub async fn reword_errors(request: Request, next: Next) -> Response {
    #[derive(Default, Deserialize)]
    struct Written {
        error: Cause,
    }

    if !serves(request.uri().path()) {
        return next.run(request).await;
    }
    let request_id = Record::current().id();
    let (mut head, mut body) = next.run(request).await.into_parts();
    if let Ok(id) = HeaderValue::from_str(&request_id) {
        head.headers.insert("request-id", id);
    }
    if !head.status.is_success() {
        if head.status == StatusCode::UNPROCESSABLE_ENTITY {
            head.status = StatusCode::BAD_REQUEST;
        }
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        let Written { error } = serde_json::from_slice(&bytes).unwrap_or_default();
        let error = MessagesError::with_cause(head.status, error, request_id);
        head.headers.remove(header::CONTENT_LENGTH);
        body = Json(error).into_response().into_body();
    }
    Response::from_parts(head, body)
}

/// Words a refusal with this API's field names.
pub(super) fn refusal(error: GenerateError, origins: &Origins) -> ApiError {
    let error = match error {
        GenerateError::Submit(SubmitError::TooLong { tokens, context }) => {
            // A prompt that just fills the context leaves no room for a reply.
            return too_long(tokens, context.min(tokens - 1), "");
        }
        GenerateError::FarTooLong { tokens, context } => {
            return too_long(tokens, context, " (counting stopped early, so there may be more)");
        }
        GenerateError::OutOfRange(OutOfRange { field: "stop", expected }) => {
            OutOfRange { field: "stop_sequences", expected }.into()
        }
        GenerateError::Tool { index, problem } => {
            GenerateError::Tool { index: origins.tools[index], problem }
        }
        other => other,
    };
    refusals::refusal(error, origins.names)
}

/// Agents look for these words to know that they should shorten their history.
fn too_long(tokens: usize, most: usize, note: &str) -> ApiError {
    let message = format!("prompt is too long: {tokens} tokens > {most} maximum{note}");
    ApiError::new(StatusCode::BAD_REQUEST, message)
}
