//! Answers to requests that match no route.

use axum::http::{Method, StatusCode, Uri};

use crate::error::ApiError;

const ROUTES_WITHOUT_VERSION: [&str; 5] =
    ["/chat/completions", "/completions", "/embeddings", "/rerank", "/models"];

pub async fn route(method: Method, uri: Uri) -> ApiError {
    let path = uri.path();
    let advice = if path.starts_with("/v1/v1/messages") {
        "An Anthropic base URL must not end in /v1."
    } else if path.starts_with("/v1/v1/") || ROUTES_WITHOUT_VERSION.contains(&path) {
        "The client's base URL must end in one /v1."
    } else {
        substitute(path).unwrap_or("/openapi.json lists the routes.")
    };
    ApiError::new(StatusCode::NOT_FOUND, format!("There is no route {method} {path}. {advice}"))
}

pub async fn method(method: Method, uri: Uri) -> ApiError {
    // The router takes the end of such a path for a response's id.
    if substitute(uri.path()).is_some() {
        return route(method, uri).await;
    }
    let message = format!("{} does not take {method} requests.", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}

/// What to do in place of a route of OpenAI's Responses API that is not served.
fn substitute(path: &str) -> Option<&'static str> {
    match path.strip_prefix("/v1/responses/")?.rsplit('/').next()? {
        "input_tokens" => Some("Count the ids that /v1/responses/render gives for the same body."),
        "compact" => Some("Shorten the input, or set `truncation` to `auto`."),
        "cancel" => Some("Close the connection to cancel a response."),
        "input_items" => Some("Keep the input in the client."),
        _ => None,
    }
}
