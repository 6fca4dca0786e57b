//! Whether the process lives, and whether it can serve.

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::Shared;

#[derive(Serialize, ToSchema)]
pub struct Liveness {
    /// Always `ok`.
    status: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct Readiness {
    #[schema(inline)]
    status: Status,
    /// Engines that can serve, on whatever device.
    healthy_gpus: usize,
    /// Engines that are loaded, or that the server starts with.
    total_gpus: usize,
    /// Seconds.
    uptime: f64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Healthy,
    Initializing,
    Unhealthy,
}

/// Whether the process lives
#[utoipa::path(get, path = "/healthz", responses(
    (status = 200, description = "It does", body = Liveness),
))]
pub async fn liveness() -> Json<Liveness> {
    Json(Liveness { status: "ok" })
}

/// Whether the server can serve
#[utoipa::path(get, path = "/health", responses(
    (status = 200, description = "It can", body = Readiness),
    (status = 503, description = "It is starting, or an engine has stopped", body = Readiness),
))]
pub async fn readiness(state: Shared) -> (StatusCode, Json<Readiness>) {
    let models = &state.models;
    let loaded = models.list().into_iter().filter_map(|listing| models.loaded(&listing.id));
    let health: Vec<_> = loaded.map(|generator| generator.engine().is_healthy()).collect();
    let healthy_gpus = health.iter().filter(|&&is_healthy| is_healthy).count();
    let (code, status, total_gpus) = if models.is_initializing() {
        (StatusCode::SERVICE_UNAVAILABLE, Status::Initializing, health.len().max(1))
    } else if healthy_gpus < health.len() {
        (StatusCode::SERVICE_UNAVAILABLE, Status::Unhealthy, health.len())
    } else {
        (StatusCode::OK, Status::Healthy, health.len())
    };
    let uptime = state.started.elapsed().as_secs_f64();
    (code, Json(Readiness { status, healthy_gpus, total_gpus, uptime }))
}
