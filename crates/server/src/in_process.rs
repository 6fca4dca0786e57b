//! Requests from within the process, such as a batch file's rows. They take HTTP's path, less the socket.

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::error::ApiError;
use crate::request_log::REQUEST_ID;
use crate::{Server, routes};

/// Calls the routes that generate or pool, for whole replies. Nothing is kept between calls.
#[derive(Clone)]
pub struct InProcess(TowerToHyperService<Router>);

pub struct Answer {
    pub status: u16,
    /// JSON.
    pub body: Bytes,
}

impl Server {
    pub fn in_process(&self) -> InProcess {
        InProcess(TowerToHyperService::new(routes::router(self.state.clone(), true)))
    }
}

impl InProcess {
    pub const MAX_BODY_BYTES: usize = crate::intake::MAX_BODY_BYTES;
    pub const ROUTES: [&str; 8] = [
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/responses",
        "/v1/messages",
        "/v1/embeddings",
        "/v1/reward",
        "/v1/chat/reward",
        "/v1/rerank",
    ];

    /// `route` is one of [`Self::ROUTES`]. Dropping the future cancels the work.
    pub async fn post(&self, route: &str, request_id: &str, body: &str) -> Answer {
        let response = self.call(route, request_id, body).await;
        let (head, body) = response.unwrap_or_else(IntoResponse::into_response).into_parts();
        match to_bytes(body, usize::MAX).await {
            Ok(body) => Answer { status: head.status.as_u16(), body },
            Err(_) => {
                Answer { status: StatusCode::INTERNAL_SERVER_ERROR.into(), body: "{}".into() }
            }
        }
    }

    async fn call(&self, route: &str, request_id: &str, body: &str) -> Result<Response, ApiError> {
        let body = if route == "/v1/responses" { unstored(body) } else { body.into() };
        let request = Request::post(route).header(REQUEST_ID, request_id).body(Body::from(body));
        let Ok(response) = self.0.call(request.map_err(ApiError::internal)?).await;
        // There are several ways to ask for a stream, and only the handlers know them all.
        let kind = response.headers().get(header::CONTENT_TYPE);
        if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            let message = "A batch holds whole replies, so `stream` must be false or absent.";
            return Err(ApiError::bad_request("stream", message).code("unsupported_parameter"));
        }
        Ok(response)
    }
}

/// Nobody could retrieve a stored response. Of two fields with one name, the last counts.
fn unstored(body: &str) -> String {
    match body.trim_end().strip_suffix('}').map(str::trim_end) {
        Some(fields) if !fields.ends_with('{') => format!(r#"{fields},"store":false}}"#),
        _ => body.into(),
    }
}
