//! What the three protocols' streams of server-sent events have in common.

use std::time::Duration;

use axum::response::{IntoResponse, Response};

/// The longest silence in a stream.
pub const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// nginx would otherwise hold the events back.
pub fn unbuffered(events: impl IntoResponse) -> Response {
    ([("x-accel-buffering", "no")], events).into_response()
}
