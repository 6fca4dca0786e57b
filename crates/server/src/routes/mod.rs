//! The routes and their handlers.

mod about;
mod controller;
pub mod deliver;
mod generate;
mod health;
mod metrics;
mod models;
mod render;
mod summary;
mod tokenize_request;
mod tokenizer;
mod unknown;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state, map_response_with_state};
use axum::routing::{get, post};

use crate::access::{self, Rules};
use crate::responses::routes as responses;
use crate::state::State;
use crate::{connections, messages, page, panics, pooling, request_log, transfer};

pub type Shared = axum::extract::State<Arc<State>>;

pub fn router(state: Arc<State>, is_loopback: bool) -> Router {
    let rules = Arc::new(Rules::new(&state.settings, is_loopback));
    let counted = Router::new()
        .route("/v1/chat/completions", post(generate::chat_completions))
        .route("/v1/completions", post(generate::completions))
        .route("/v1/engines/copilot-codex/completions", post(generate::copilot_completions))
        .route("/v1/responses", post(responses::create))
        .route("/v1/messages", post(messages::create))
        .route("/v1/embeddings", post(pooling::embed))
        .route("/v1/reward", post(pooling::score))
        .route("/v1/chat/reward", post(pooling::score))
        .route("/v1/rerank", post(pooling::rank))
        .route("/v2/rerank", post(pooling::rank))
        .route_layer(from_fn(panics::contain))
        // These put a model to work, and only their requests are counted, panics included.
        .route_layer(map_response_with_state(Arc::clone(&state), metrics::count_refusal));
    Router::new()
        .route("/v1/messages/count_tokens", post(messages::count_tokens))
        .route("/v1/chat/completions/render", post(render::chat))
        .route("/v1/completions/render", post(render::completions))
        .route("/v1/responses/render", post(render::responses))
        .route("/extras/tokenize", post(tokenizer::tokenize_text))
        .route("/extras/tokenize/count", post(tokenizer::count_tokens))
        .route("/extras/detokenize", post(tokenizer::detokenize_text))
        .route("/tokenize", post(tokenizer::tokenize))
        .route("/detokenize", post(tokenizer::detokenize))
        .route("/tokenizer_info", get(tokenizer::tokenizer_info))
        .route("/version", get(about::version))
        .route("/openapi.json", get(about::specification))
        .route("/controller/scheduler", post(controller::control))
        .route("/metrics", get(metrics::scrape))
        .route("/v1/responses", get(responses::connect))
        .route("/v1/responses/{id}", get(responses::retrieve).delete(responses::delete))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*id}", get(models::describe))
        .route("/health", get(health::readiness))
        .route("/ping", get(health::readiness))
        .route("/healthz", get(health::liveness))
        .merge(transfer::routes())
        .merge(page::routes())
        .route_layer(from_fn(panics::contain))
        .merge(counted)
        .fallback(unknown::route)
        .method_not_allowed_fallback(unknown::method)
        .layer(from_fn_with_state(rules, access::guard))
        .layer(from_fn(messages::reword_errors))
        .layer(from_fn(request_log::observe))
        .layer(map_response_with_state(Arc::clone(&state), connections::close_if_draining))
        .with_state(state)
}
