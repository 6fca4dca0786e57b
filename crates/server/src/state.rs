//! What all requests share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use axum::body::Body;
use serde::Deserialize;
use tokenmill_chat::reply::Generator;

use crate::error::ApiError;
use crate::intake::Intake;
use crate::metrics::{Latencies, Outcomes};
use crate::models::{self, Models};
use crate::parameters::{self, IgnoredNames};
use crate::settings::Settings;

/// A model in use. It stays in memory for as long as this does.
pub struct Model {
    pub id: String,
    pub generator: Arc<Generator>,
}

/// What the server keeps for a model, loaded or not.
#[derive(Default)]
pub struct Slot {
    pub latencies: Latencies,
    /// Requests for a model that is loading wait here, so that between them they block one thread.
    acquiring: Arc<tokio::sync::Mutex<()>>,
}

pub struct State {
    pub settings: Settings,
    pub models: Arc<dyn Models>,
    pub started: Instant,
    /// The same moment in Unix time.
    pub created: u64,
    pub intake: Intake,
    pub ignored: IgnoredNames,
    pub outcomes: Outcomes,
    /// Whether any listener is open to other machines.
    pub is_exposed: AtomicBool,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
}

impl State {
    pub fn new(settings: Settings, models: Arc<dyn Models>) -> Self {
        Self {
            settings,
            models,
            started: Instant::now(),
            created: unix_time(),
            intake: Intake::default(),
            ignored: IgnoredNames::default(),
            outcomes: Outcomes::default(),
            is_exposed: AtomicBool::new(false),
            slots: Mutex::default(),
        }
    }

    pub fn allows_request_templates(&self) -> bool {
        self.settings.request_templates.unwrap_or(!self.is_exposed.load(Ordering::Relaxed))
    }

    /// `id` must be that of a listed model, since slots are kept for ever.
    pub fn slot(&self, id: &str) -> Arc<Slot> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(slots.entry(id.into()).or_default())
    }

    /// The model that `name` means. This can wait for a load, so call it outside the intake lanes.
    pub async fn model(&self, name: Option<&str>) -> Result<Arc<Model>, ApiError> {
        let id = models::find(&*self.models, name)?.id;
        let turn = Arc::clone(&self.slot(&id).acquiring).lock_owned().await;
        let models = Arc::clone(&self.models);
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let generator = models.acquire(&id).map_err(ApiError::unavailable)?;
            Ok(Arc::new(Model { id, generator }))
        });
        task.await.map_err(ApiError::internal)?
    }

    /// Reads `body`, gets the model that it names, and runs `work` on both in an intake lane.
    /// While the model loads, the request holds no lane, and only its unparsed bytes.
    pub async fn process<T: Send + 'static>(
        &self,
        body: Body,
        work: impl FnOnce(&[u8], Arc<Model>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let body = self.intake.read(body).await?;
        let name = self.intake.run(Arc::clone(&body), model_name).await?;
        let model = self.model(name.as_deref()).await?;
        self.intake.run(body, move |body| work(body, model)).await
    }
}

fn model_name(body: &[u8]) -> Result<Option<String>, ApiError> {
    #[derive(Deserialize)]
    struct Named {
        model: Option<String>,
    }
    // The first way builds nothing else of the body. The second words what is wrong with it.
    match serde_json::from_slice::<Named>(body) {
        Ok(named) if body.starts_with(b"{") => Ok(named.model),
        _ => Ok(parameters::read::<Named>(&parameters::parse(body)?)?.model),
    }
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
