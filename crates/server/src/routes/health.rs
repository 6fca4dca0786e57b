//! Whether the process lives, and whether it can serve.

use std::sync::atomic::Ordering;

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use tokenmill_chat::reply::Health;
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
    /// Replicas that can serve, on whatever device.
    healthy_gpus: usize,
    /// The replicas of the models that are loaded. At least 1 while the server starts.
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
    Draining,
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
    (status = 503, description = "It is starting or stopping, or a model has no healthy replica", body = Readiness),
))]
pub async fn readiness(state: Shared) -> (StatusCode, Json<Readiness>) {
    let (mut healthy_gpus, mut total_gpus, mut is_stranded) = (0, 0, false);
    for (_, generator) in state.loaded() {
        let replicas = generator.engine().replicas();
        let healthy = replicas.iter().filter(|it| it.health == Health::Healthy).count();
        healthy_gpus += healthy;
        total_gpus += replicas.len();
        is_stranded |= healthy == 0;
    }
    let (code, status) = if state.is_draining.load(Ordering::Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, Status::Draining)
    } else if state.models.is_initializing() {
        total_gpus = total_gpus.max(1);
        (StatusCode::SERVICE_UNAVAILABLE, Status::Initializing)
    } else if is_stranded {
        (StatusCode::SERVICE_UNAVAILABLE, Status::Unhealthy)
    } else {
        (StatusCode::OK, Status::Healthy)
    };
    let uptime = state.started.elapsed().as_secs_f64();
    (code, Json(Readiness { status, healthy_gpus, total_gpus, uptime }))
}
