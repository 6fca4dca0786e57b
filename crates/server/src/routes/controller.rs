//! `/controller/scheduler`: the operator's hand on the replicas of every model.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use serde::{Deserialize, Serialize};
use tokenmill_chat::reply::{Generator, Health, ReplicaStatus};
use utoipa::ToSchema;

use super::Shared;
use crate::error::ApiError;
use crate::intake::{self, Cost};
use crate::state::State;
use crate::{models, parameters};

const RESET: &str = "the scheduler was reset";

/// With no field set, nothing changes.
#[derive(Deserialize, ToSchema)]
struct ControlSchedulerRequest {
    /// End queued and running requests with an error, and empty the prefix cache in memory.
    reset: Option<bool>,
    /// How many replicas of each model take new work.
    #[schema(minimum = 1)]
    load_shards_num: Option<i64>,
    /// Place queued requests anew.
    reallocate_shard: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct SchedulerState {
    /// Those that are loaded.
    models: Vec<ModelState>,
}

#[derive(Serialize, ToSchema)]
struct ModelState {
    model: String,
    /// How many replicas take new work while as many are healthy.
    load_shards_num: usize,
    /// Choices that this call ended.
    ended: usize,
    /// Choices that this call moved to another replica.
    moved: usize,
    replicas: Vec<ReplicaState>,
}

#[derive(Serialize, ToSchema)]
struct ReplicaState {
    /// What `gpu_preference` names.
    replica: usize,
    #[schema(inline)]
    status: Status,
    takes_work: bool,
    restarts: u64,
    /// Choices that wait.
    waiting: usize,
    /// Choices that take part in steps.
    running: usize,
    /// The share of its cache that is filled, 0 to 1, with the prefixes that are kept for later.
    cache_fill: f64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Healthy,
    Restarting,
    Down,
}

/// Reset the scheduler, or change which replicas take work
#[utoipa::path(post, path = "/controller/scheduler", operation_id = "control_scheduler",
    request_body = ControlSchedulerRequest,
    responses((status = 200, description = "The resulting state", body = SchedulerState)),
)]
pub async fn control(state: Shared, body: Body) -> Result<Json<SchedulerState>, ApiError> {
    let (body, shared) = (state.intake.read(body).await?, Arc::clone(&state));
    let request = state.intake.run(body, Cost::Size, move |body| read(&shared, body)).await?;
    // The engines answer between steps, which is too long to hold an intake lane for.
    let task = tokio::task::spawn_blocking(move || apply(&state, &request));
    task.await.map_err(ApiError::internal)?.map(Json)
}

fn read(state: &State, body: &[u8]) -> Result<ControlSchedulerRequest, ApiError> {
    intake::check_text_size(body)?;
    let given = parameters::parse(body)?;
    // Ignoring it would reset models that the caller meant to leave alone.
    if given.contains_key("model") {
        return Err(ApiError::unsupported("model", "controlling one model alone"));
    }
    let declared = parameters::declared::<ControlSchedulerRequest>();
    let unknown = given.keys().filter(|name| !declared.contains(&name.as_str()));
    unknown.for_each(|name| state.ignored.log(name));
    parameters::read(&given)
}

fn apply(state: &State, request: &ControlSchedulerRequest) -> Result<SchedulerState, ApiError> {
    models::offered(&*state.models)?;
    if let Some(count) = request.load_shards_num {
        let loaded = state.loaded().map(|(_, generator)| generator.engine().replicas().len());
        let most = loaded.max().unwrap_or(1);
        let Some(count) = usize::try_from(count).ok().filter(|it| (1..=most).contains(it)) else {
            let expected = format!("between 1 and {most}, the number of replicas");
            return Err(ApiError::out_of_range("load_shards_num", expected));
        };
        state.set_active_replicas(count);
        tracing::info!("the number of replicas that take new work is now {count}");
    }
    let models = state.loaded().map(|(model, generator)| act(model, &generator, request));
    Ok(SchedulerState { models: models.collect() })
}

fn act(model: String, generator: &Generator, request: &ControlSchedulerRequest) -> ModelState {
    let (engine, mut ended, mut moved) = (generator.engine(), 0, 0);
    if request.reset == Some(true) {
        ended = engine.reset(RESET);
        tracing::warn!(model, ended, "{RESET}");
    }
    if request.reallocate_shard == Some(true) {
        moved = engine.reallocate();
    }
    let replicas = engine.replicas().into_iter().enumerate().map(ReplicaState::new).collect();
    ModelState { model, load_shards_num: engine.active_replicas(), ended, moved, replicas }
}

impl ReplicaState {
    fn new((replica, now): (usize, ReplicaStatus)) -> Self {
        Self {
            replica,
            status: match now.health {
                Health::Healthy => Status::Healthy,
                Health::Restarting => Status::Restarting,
                Health::Down => Status::Down,
            },
            takes_work: now.takes_work,
            restarts: now.restarts,
            waiting: now.stats.waiting,
            running: now.stats.running,
            cache_fill: now.stats.cache_fill,
        }
    }
}
