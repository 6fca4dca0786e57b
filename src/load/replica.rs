//! Making a replica's core: at the start and after every failure.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::{Context as _, Result};
use tokenmill_devices::Site;
use tokenmill_engine::{EngineOptions, SharedDiskCache};
use tokenmill_model::{Backend, CacheType, Context, Model};

use super::home::{Home, Weights};
use super::processor::Cores;
use crate::budget::{Budget, Demand, Room};

/// What all of a model's cores are made with.
pub(super) struct Settings {
    pub budget: Budget,
    /// What that was made from.
    pub demand: Demand,
    pub cache_type: CacheType,
    pub max_running: usize,
    pub max_waiting: usize,
    pub sharing: PageSharing,
}

/// The pages that leave a cache are those of the first replica's devices, and of like ones.
#[derive(Clone, Default)]
pub(super) struct PageSharing {
    pub identity: Option<String>,
    pub disk_cache: Option<SharedDiskCache>,
    /// Set if pages may be transferred.
    pub fingerprint: Option<[u8; 32]>,
}

pub(super) struct Replica {
    pub cores: Cores,
    pub home: Arc<Home>,
    /// Where it began, in words.
    pub description: String,
    has_started: AtomicBool,
    /// [`Site::shortages`] when its latest core was made.
    shortages: AtomicU64,
}

impl Replica {
    pub fn new(cores: Cores, home: Arc<Home>, description: String) -> Self {
        Self { cores, home, description, has_started: false.into(), shortages: 0.into() }
    }

    /// A core with an empty cache, for the calling thread to step.
    pub fn start(&self, settings: &Settings) -> Result<(Context, EngineOptions)> {
        let is_restart = self.has_started.swap(true, Relaxed);
        let weights = self.home.weights()?;
        // A new core would only run out of memory at the same step.
        let shortages = weights.place.site.as_ref().map_or(0, Site::shortages);
        let ran_short = self.shortages.swap(shortages, Relaxed) < shortages && is_restart;
        if ran_short && self.home.fall_back(&"it has too little memory for a step") {
            drop(weights);
            return self.core(&*self.home.weights()?, settings, true);
        }
        match self.core(&weights, settings, is_restart) {
            Err(cause) if self.home.fall_back(&cause) => {
                drop(weights);
                self.core(&*self.home.weights()?, settings, false)
            }
            outcome => outcome,
        }
    }

    fn core(
        &self,
        weights: &Weights,
        settings: &Settings,
        is_restart: bool,
    ) -> Result<(Context, EngineOptions)> {
        let Settings { cache_type, max_running, max_waiting, .. } = *settings;
        let pulse = Arc::<AtomicU64>::default();
        let cpu = self.cores.enter(is_restart, Arc::clone(&pulse));
        let (backends, budget) = match &weights.place.site {
            Some(site) => (site.backends(cpu, &pulse), settings.budget),
            None if self.home.can_move() => (vec![cpu], settings.budget_on_cpu()?),
            None => (vec![cpu], settings.budget),
        };
        let context = |backends: &[Arc<dyn Backend>], model: &Arc<Model>| {
            let capacity = budget.capacity(model.footprint(cache_type));
            Ok(Context::across(backends, Arc::clone(model), capacity, cache_type)?)
        };
        let drafting = weights.draft.as_ref().map(|it| it.start(|it| context(&backends[..1], it)));
        let sharing = Some(&settings.sharing).filter(|it| it.identity == weights.identity());
        let options = EngineOptions {
            context: budget.context,
            max_running,
            max_waiting,
            drafting: drafting.transpose()?,
            disk_cache: sharing.and_then(|it| it.disk_cache.as_ref()).map(SharedDiskCache::handle),
            fingerprint: sharing.and_then(|it| it.fingerprint),
            adapters: weights.adapters.clone(),
            pulse: Some(pulse),
            ..Default::default()
        };
        Ok((context(&backends, &weights.model)?, options))
    }
}

impl Settings {
    /// The CPU may have less room than the GPU that it stands in for.
    fn budget_on_cpu(&self) -> Result<Budget> {
        let context = Some(self.budget.context);
        let demand = Demand { context, cache_bytes: None, has_media: false, ..self.demand };
        let own = Budget::new(demand, Room::alone(tokenmill_platform::available_memory()));
        Ok(self.budget.within(own.context("the CPU cannot take over")?))
    }
}
