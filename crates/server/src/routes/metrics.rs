//! `/metrics`, and the counting of requests that never got a reply to report for them.

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::Shared;
use super::summary::MetricsSummary;
use crate::error::ApiError;
use crate::metrics::replicas::Reading;
use crate::metrics::{self, Outcome, series};
use crate::models::Listing;
use crate::state::State;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct MetricsQuery {
    /// Beats the `Accept` header, which beats the server's default.
    #[param(inline)]
    format: Option<Format>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Prometheus,
}

/// Metrics, for Prometheus or as JSON
#[utoipa::path(get, path = "/metrics", operation_id = "metrics", params(MetricsQuery), responses(
    (status = 200, description = "Totals as text, or the last five minutes as JSON",
     content((String = "text/plain"), (MetricsSummary = "application/json"))),
))]
pub async fn scrape(
    state: Shared,
    query: Result<Query<MetricsQuery>, QueryRejection>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let query = query.map_err(|error| ApiError::bad_request("format", error))?;
    let default = if state.settings.json_metrics { Format::Json } else { Format::Prometheus };
    let reply = match query.format.or_else(|| preferred(&headers)).unwrap_or(default) {
        Format::Json => Json(MetricsSummary::new(&state)).into_response(),
        Format::Prometheus => prometheus(&state)?,
    };
    Ok(([(header::VARY, "accept")], reply).into_response())
}

/// Of the forms that `Accept` names, the first with the highest weight.
fn preferred(headers: &HeaderMap) -> Option<Format> {
    let accept = headers.get(header::ACCEPT)?.to_str().ok()?.to_ascii_lowercase();
    let named = accept.rsplit(',').filter_map(|entry| {
        let mut parts = entry.split(';').map(str::trim);
        let format = match parts.next()? {
            "application/json" => Format::Json,
            "text/plain" | "application/openmetrics-text" => Format::Prometheus,
            _ => return None,
        };
        let weight: f32 = parts.find_map(|it| it.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
        (weight > 0.0).then_some((format, weight))
    });
    named.max_by(|(_, one), (_, other)| one.total_cmp(other)).map(|(format, _)| format)
}

fn prometheus(state: &State) -> Result<Response, ApiError> {
    let mut registry = Registry::default();
    state.outcomes.register(&mut registry);
    state.transfers.register(&mut registry);
    series::register_process(&mut registry);
    let (mut engines, mut encoders, mut latencies) = (Vec::new(), Vec::new(), Vec::new());
    let mut replicas = Vec::new();
    for Listing { id, .. } in state.models.list() {
        let slot = state.slot(&id);
        if let Some(generator) = state.models.loaded(&id) {
            engines.push((id.clone(), generator.engine().stats()));
            encoders.extend(generator.media().map(|media| (id.clone(), media.encoded_tokens())));
            for (replica, status) in generator.engine().replicas().into_iter().enumerate() {
                let account = slot.ledger.account(replica);
                let times = slot.latencies.of_replica(replica);
                replicas.push(Reading { model: id.clone(), replica, status, account, times });
            }
        }
        latencies.push((id, slot.latencies.clone()));
    }
    series::register_engines(&engines, &mut registry);
    series::register_encoders(&encoders, &mut registry);
    series::register_latencies(&latencies, &mut registry);
    metrics::replicas::register(&replicas, &mut registry);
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
