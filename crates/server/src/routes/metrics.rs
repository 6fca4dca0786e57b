//! `/metrics`, and the counting of requests that never got a reply to report for them.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use super::Shared;
use crate::Listing;
use crate::error::ApiError;
use crate::metrics::{self, Outcome};

pub async fn scrape(state: Shared) -> Result<Response, ApiError> {
    let mut registry = Registry::default();
    state.outcomes.register(&mut registry);
    metrics::register_process(&mut registry);
    for Listing { id, .. } in state.models.list() {
        let registry = registry.sub_registry_with_label(("model_name".into(), id.clone().into()));
        if let Some(generator) = state.models.loaded(&id) {
            metrics::register_engine(&generator.engine().stats(), registry);
        }
        state.slot(&id).latencies.register(registry);
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response())
}

pub async fn count_refusal(state: Shared, response: Response) -> Response {
    if let Some(&outcome) = response.extensions().get::<Outcome>() {
        state.outcomes.count(outcome);
    }
    response
}
