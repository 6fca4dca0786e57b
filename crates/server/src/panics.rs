//! Turning a handler's panic into an error that the client can read.

use std::panic::AssertUnwindSafe;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, StreamExt};

use crate::error::ApiError;

pub async fn contain(request: Request, next: Next) -> Response {
    let Ok(response) = AssertUnwindSafe(next.run(request)).catch_unwind().await else {
        return failure().into_response();
    };
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    // The status has gone out by the time a stream panics, so it ends with an error frame.
    let frame = |_| serde_json::to_string(&failure()).map(|json| format!("data: {json}\n\n"));
    response.map(|body| {
        let pieces = AssertUnwindSafe(body.into_data_stream()).catch_unwind();
        Body::from_stream(pieces.map(move |piece| {
            piece.unwrap_or_else(|panic| frame(panic).map(Into::into).map_err(axum::Error::new))
        }))
    })
}

pub fn failure() -> ApiError {
    ApiError::internal("The server hit a bug while it handled this request.")
}
