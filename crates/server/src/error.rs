//! Errors as clients see them.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::metrics::Outcome;

/// Messages can quote the request, which can be megabytes long.
const MAX_MESSAGE_CHARACTERS: usize = 1000;

#[derive(Debug, Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// `None` if a reply has reported this already.
    #[serde(skip)]
    pub outcome: Option<Outcome>,
    pub error: Box<ErrorInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    detail: Vec<Detail>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ErrorInfo {
    pub message: String,
    pub r#type: &'static str,
    pub param: Option<String>,
    pub code: Option<&'static str>,
}

/// The cause of a 422, in FastAPI's shape.
#[derive(Debug, Serialize, ToSchema)]
struct Detail {
    loc: Vec<Step>,
    msg: String,
    r#type: Fault,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Missing,
    TypeError,
    ValueError,
}

/// One step on the way to a field.
#[derive(Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        let error = ErrorInfo { message: clip(message), r#type: kind, param: None, code: None };
        let outcome = Some(match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Outcome::Rejected,
            _ if status.is_server_error() => Outcome::Failed,
            _ => Outcome::ClientError,
        });
        Self { status, outcome, error: Box::new(error), detail: Vec::new() }
    }

    pub fn bad_request(param: &str, message: impl Display) -> Self {
        let mut error = Self::new(StatusCode::BAD_REQUEST, message);
        error.error.param = Some(param.into());
        error
    }

    /// Refuses `what`, a parameter or a part of the parameter `param`, which we know but do not serve.
    pub fn unsupported(param: &str, what: impl Display) -> Self {
        Self::bad_request(param, format_args!("This server does not support {what}."))
            .code("unsupported_parameter")
    }

    /// A 422 for a missing, mistyped or out-of-range field.
    pub fn field(
        path: impl IntoIterator<Item = Step>,
        fault: Fault,
        problem: impl Display,
    ) -> Self {
        let mut loc = vec![Step::from("body")];
        let mut param = String::new();
        for step in path {
            match &step {
                Step::Key(key) if param.is_empty() => param += key,
                Step::Key(key) => param += &format!(".{key}"),
                Step::Index(index) => param += &format!("[{index}]"),
            }
            loc.push(step);
        }
        let mut error =
            Self::new(StatusCode::UNPROCESSABLE_ENTITY, format_args!("{param}: {problem}"));
        error.error.param = Some(param);
        error.detail.push(Detail { loc, msg: clip(problem), r#type: fault });
        error
    }

    pub fn missing(path: impl IntoIterator<Item = Step>) -> Self {
        Self::field(path, Fault::Missing, "this field is required")
    }

    pub fn out_of_range(field: &str, expected: impl Display) -> Self {
        Self::field([field.into()], Fault::ValueError, format_args!("must be {expected}"))
    }

    pub fn busy() -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            "Too many requests are waiting. Try again shortly.",
        )
        .code("queue_full")
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("a request failed: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    /// Marks an error that came after the reply ended, and so after its request was counted.
    pub fn counted(self) -> Self {
        Self { outcome: None, ..self }
    }

    pub fn param(mut self, param: &str) -> Self {
        self.error.param = Some(param.into());
        self
    }

    pub fn code(mut self, code: &'static str) -> Self {
        self.error.code = Some(code);
        self
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, outcome) = (self.status, self.outcome);
        let mut response = (status, Json(self)).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if let Some(outcome) = outcome {
            response.extensions_mut().insert(outcome);
        }
        response
    }
}

/// Cuts the middle out of a long message: its ends say what was wrong and what was expected.
fn clip(message: impl Display) -> String {
    let mut message = message.to_string();
    let head = message.char_indices().nth(MAX_MESSAGE_CHARACTERS / 2);
    let tail = message.char_indices().nth_back(MAX_MESSAGE_CHARACTERS / 2);
    if let (Some((head, _)), Some((tail, _))) = (head, tail)
        && head < tail
    {
        message.replace_range(head..tail, "...");
    }
    message
}
