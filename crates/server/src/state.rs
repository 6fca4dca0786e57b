//! What all requests share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use axum::body::Body;
use serde::Deserialize;
use tokenmill_chat::pooling::{self, Pending, PoolError};
use tokenmill_chat::reply::{Adapter, GenerateError, Generator, Reply, Request};

use crate::error::ApiError;
use crate::familiar::Familiar;
use crate::intake::{self, Cost, Intake, Received};
use crate::metrics::{Latencies, Ledger, Outcomes, window};
use crate::models::{self, Models};
use crate::parameters::{self, IgnoredNames};
use crate::pooling::Suspicions;
use crate::request_log::Record;
use crate::responses::Responses;
use crate::settings::Settings;
use crate::stamps::unix_time;
use crate::transfer::Transfers;
use crate::wire::{Allowances, Attachments};

/// A model in use. It stays in memory for as long as this does.
pub struct Model {
    /// Its adapter's name, if it was asked for by that.
    pub id: String,
    pub generator: Arc<Generator>,
    adapter: Option<Arc<Adapter>>,
}

impl Model {
    pub fn generate(&self, request: Request) -> Result<Reply, GenerateError> {
        self.generator.generate(Request { adapter: self.adapter.clone(), ..request })
    }

    pub fn pool(&self, request: pooling::Request) -> Result<Pending, PoolError> {
        self.generator.pool(pooling::Request { adapter: self.adapter.clone(), ..request })
    }
}

/// What the server keeps for a model, loaded or not.
#[derive(Default)]
pub struct Slot {
    pub latencies: Latencies,
    pub ledger: Ledger,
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
    pub suspicions: Suspicions,
    pub outcomes: Outcomes,
    pub responses: Responses,
    pub transfers: Arc<Transfers>,
    /// Whether any listener is open to other machines.
    pub is_exposed: AtomicBool,
    /// Whether the server is about to stop, and wants routers to turn away.
    pub is_draining: AtomicBool,
    /// How many replicas of each model take new work, if the controller has set it.
    active_replicas: Arc<Mutex<Option<usize>>>,
    familiar: Arc<Familiar>,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
}

impl State {
    pub fn new(settings: Settings, models: Arc<dyn Models>) -> Self {
        Self {
            transfers: Transfers::new(settings.transfer.clone()),
            settings,
            models,
            started: Instant::now(),
            created: unix_time(),
            intake: Intake::default(),
            ignored: IgnoredNames::default(),
            suspicions: Suspicions::default(),
            outcomes: Outcomes::default(),
            responses: Responses::default(),
            is_exposed: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            active_replicas: Arc::default(),
            familiar: Arc::default(),
            slots: Mutex::default(),
        }
    }

    pub fn allows_request_templates(&self) -> bool {
        self.settings.request_templates.unwrap_or(!self.is_exposed.load(Ordering::Relaxed))
    }

    pub fn allowances(&self, model: &Model) -> Allowances {
        Allowances {
            vocab_size: model.generator.engine().vocab_size(),
            max_logprobs: self.settings.max_logprobs,
            max_tokens: self.settings.max_tokens_limit,
            templates: self.allows_request_templates(),
            split_completions: self.settings.split_completions,
        }
    }

    pub fn attachments(&self, model: &Model) -> Attachments {
        Attachments::new(&model.generator, &self.settings.media_sources)
    }

    /// `id` must be that of a listed model, since slots are kept for ever.
    pub fn slot(&self, id: &str) -> Arc<Slot> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(slots.entry(id.into()).or_default())
    }

    /// The models that are in memory, with their ids.
    pub fn loaded(&self) -> impl Iterator<Item = (String, Arc<Generator>)> {
        let ids = self.models.list().into_iter().map(|listing| listing.id);
        ids.filter_map(|id| self.models.loaded(&id).map(|generator| (id, generator)))
    }

    /// Holds for the models that load later too.
    pub fn set_active_replicas(&self, count: usize) {
        let mut active = self.active_replicas.lock().unwrap_or_else(PoisonError::into_inner);
        *active = Some(count);
        self.loaded().for_each(|(_, generator)| generator.engine().set_active_replicas(count));
    }

    /// Brings each model's recent figures up to date.
    pub fn read_engines(&self) {
        let memory = tokenmill_platform::resident_memory();
        for listing in self.models.list() {
            self.slot(&listing.id).ledger.read(self.models.loaded(&listing.id).as_ref(), memory);
        }
    }

    /// Never completes.
    pub async fn keep_reading_engines(&self) {
        loop {
            self.read_engines();
            tokio::time::sleep(window::RESOLUTION).await;
        }
    }

    /// The model that `name` means. This can wait for a load, so call it outside the intake lanes.
    pub async fn model(&self, name: Option<&str>) -> Result<Arc<Model>, ApiError> {
        let listing = models::find(&*self.models, name)?;
        let (adapter_name, id) = (listing.adapter(name).cloned(), listing.id);
        let turn = Arc::clone(&self.slot(&id).acquiring).lock_owned().await;
        if self.models.loaded(&id).is_none() {
            // Another model may have to leave, and its totals with it.
            self.read_engines();
        }
        let (models, active) = (Arc::clone(&self.models), Arc::clone(&self.active_replicas));
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let generator = models.acquire(&id).map_err(ApiError::unavailable)?;
            // The lock is held meanwhile, so that an older number never replaces a newer one.
            if let Some(count) = *active.lock().unwrap_or_else(PoisonError::into_inner) {
                generator.engine().set_active_replicas(count);
            }
            let adapter = generator.adapter(adapter_name.as_deref());
            Ok(Arc::new(Model { id: adapter_name.unwrap_or(id), generator, adapter }))
        });
        task.await.map_err(ApiError::internal)?
    }

    /// Reads `body`, gets the model that it names, and runs `work` on both in an intake lane.
    /// While the model loads, the request holds no lane, and only its unparsed bytes.
    /// `work` may run the body's template and compile its grammars: such bodies have their own lanes.
    pub async fn process<T: Send + 'static>(
        &self,
        body: Body,
        work: impl FnOnce(&[u8], Arc<Model>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.process_for(None, self.intake.read(body).await?, work).await
    }

    /// Like [`Self::process`], for a body that has been read. `chosen` beats the model that it names.
    pub async fn process_for<T: Send + 'static>(
        &self,
        chosen: Option<&str>,
        body: Arc<Received>,
        work: impl FnOnce(&[u8], Arc<Model>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let record = Record::current();
        let logged = self.settings.log_prompts.then(|| record.clone());
        // Each route has its own type of `work`.
        let (familiar, route) = (Arc::clone(&self.familiar), work.type_id());
        let look = move |body: &[u8]| {
            logged.inspect(|record| record.set_body(body));
            preview(body, &familiar, route)
        };
        let Preview { name, cost, grammars } =
            self.intake.run(Arc::clone(&body), Cost::Size, look).await?;
        let model = self.model(chosen.or(name.as_deref())).await?;
        record.set_model(&model.id);
        let familiar = Arc::clone(&self.familiar);
        let timed = move |body: &[u8]| {
            let began = Instant::now();
            let result = work(body, model);
            if let Some(key) = grammars {
                familiar.learn(key, result.is_ok(), began.elapsed());
            }
            result
        };
        self.intake.run(body, cost, timed).await
    }
}

struct Preview {
    /// The model that the body names.
    name: Option<String>,
    cost: Cost,
    /// The key of its grammars and tools.
    grammars: Option<u64>,
}

fn preview(body: &[u8], familiar: &Familiar, route: TypeId) -> Result<Preview, ApiError> {
    #[derive(Deserialize)]
    struct Named {
        model: Option<String>,
    }
    intake::check_text_size(body)?;
    let given = parameters::parse(body)?;
    let (cost, grammars) = familiar.cost(&given, route);
    Ok(Preview { name: parameters::read::<Named>(&given)?.model, cost, grammars })
}
