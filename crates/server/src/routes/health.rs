//! Whether the process lives, and whether it can serve.

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;

use super::Shared;

#[derive(Serialize)]
pub struct Liveness {
    status: &'static str,
}

#[derive(Serialize)]
pub struct Readiness {
    status: &'static str,
    /// These two count engines, on whatever device.
    healthy_gpus: usize,
    total_gpus: usize,
    /// Seconds.
    uptime: f64,
}

pub async fn liveness() -> Json<Liveness> {
    Json(Liveness { status: "ok" })
}

pub async fn readiness(state: Shared) -> (StatusCode, Json<Readiness>) {
    let (code, status) = match state.model() {
        Ok(model) if model.generator.engine().is_healthy() => (StatusCode::OK, "healthy"),
        Ok(_) => (StatusCode::SERVICE_UNAVAILABLE, "unhealthy"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "initializing"),
    };
    let uptime = state.started.elapsed().as_secs_f64();
    (
        code,
        Json(Readiness { status, healthy_gpus: code.is_success().into(), total_gpus: 1, uptime }),
    )
}
