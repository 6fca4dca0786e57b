//! The routes and their handlers.

mod deliver;
mod generate;
mod health;
mod metrics;
mod models;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::map_response_with_state;
use axum::routing::{get, post};

use crate::error::ApiError;
use crate::state::State;
use crate::wire::{ChatRequest, CompletionRequest};

type Shared = axum::extract::State<Arc<State>>;

pub fn router(state: Arc<State>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(generate::generate::<ChatRequest>))
        .route("/v1/completions", post(generate::generate::<CompletionRequest>))
        // The routes above put a model to work, and only their requests are counted.
        .route_layer(map_response_with_state(Arc::clone(&state), metrics::count_refusal))
        .route("/metrics", get(metrics::scrape))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*id}", get(models::describe))
        .route("/health", get(health::readiness))
        .route("/ping", get(health::readiness))
        .route("/healthz", get(health::liveness))
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .with_state(state)
}

async fn unknown_route(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, format!("There is no route {method} {}.", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method} requests.", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
