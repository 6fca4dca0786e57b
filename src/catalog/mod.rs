//! The served models: loaded when they are asked for, and unloaded when another needs the memory.

mod eviction;
mod ledger;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, anyhow};
use tokenmill_chat::reply::{Generator, Outcome, Timings};
use tokenmill_server::{Listing, Models, Server, Unavailable};

use crate::budget::Sharing;
use crate::config::{ModelConfig, ModelSettings, ReplicaArgs, ServerSettings, TransferArgs};
use crate::load::{Files, Processor, report_syntax};
use crate::terminal::warn;
use eviction::Busy;

const HALTED: &str = "the server is shutting down";

type Observer = Arc<dyn Fn(Outcome, &Timings) + Send + Sync>;

pub struct Catalog {
    slots: Vec<Slot>,
    /// One for each slot. It is never locked for long, so loaded models never wait for others.
    states: Mutex<Vec<State>>,
    /// Held until evicted models have really gone, so that nobody counts on their memory sooner.
    evicting: Mutex<()>,
    processor: Processor,
    replicas: ReplicaArgs,
    transfer: TransferArgs,
    sharing: Sharing,
    started: OnceLock<()>,
    halted: OnceLock<()>,
}

struct Slot {
    config: ModelConfig,
    observer: OnceLock<Observer>,
    loading: Mutex<()>,
}

#[derive(Default)]
struct State {
    generator: Option<Arc<Generator>>,
    bytes: u64,
    last_used: u64,
    /// This and the next are as of its latest load.
    context: Option<usize>,
    is_on_gpu: bool,
}

impl Catalog {
    pub fn new(models: Vec<ModelConfig>, settings: &ServerSettings) -> Self {
        // One pool runs them all, since more threads than cores would slow every model.
        let threads = models.iter().filter_map(|model| model.settings.load.threads);
        let most = threads.clone().max();
        if let Some(most) = most.filter(|&most| threads.min() != Some(most)) {
            warn(format_args!("all models share one set of threads, so each is given {most}"));
        }
        let slot = |config| Slot { config, observer: OnceLock::new(), loading: Mutex::default() };
        Self {
            states: Mutex::new(models.iter().map(|_| State::default()).collect()),
            sharing: Sharing {
                models: models.len(),
                limit: settings.memory_limit,
                transfer_bytes: settings.transfer.bytes(settings.memory_limit),
            },
            slots: models.into_iter().map(slot).collect(),
            evicting: Mutex::default(),
            processor: Processor::divided(most, settings.replicas.replicas),
            replicas: settings.replicas.clone(),
            transfer: settings.transfer.clone(),
            started: OnceLock::new(),
            halted: OnceLock::new(),
        }
    }

    pub fn report_to(&self, server: &Server) {
        for slot in &self.slots {
            slot.observer.get_or_init(|| Arc::new(server.observer(&slot.config.id)));
        }
    }

    /// Loads the first model, and gives it with its id.
    pub fn start(&self) -> Result<(String, Arc<Generator>)> {
        let generator = self.get(0)?;
        self.started.get_or_init(|| ());
        Ok((self.slots[0].config.id.clone(), generator))
    }

    pub fn is_loading(&self) -> bool {
        self.slots.iter().any(|slot| slot.loading.try_lock().is_err())
    }

    /// Fails the replies of every model, also of one that is still loading.
    pub fn halt(&self) {
        self.halted.get_or_init(|| ());
        for generator in lock(&self.states).iter().flat_map(|state| &state.generator) {
            generator.engine().halt(HALTED);
        }
    }

    /// Waits for the disk cache of each model that no request holds.
    pub fn unload_all(&self) {
        let _evicting = lock(&self.evicting);
        let all = Vec::from_iter(lock(&self.states).iter_mut().map(|state| state.generator.take()));
        drop(all);
    }

    fn index(&self, id: &str) -> Option<usize> {
        self.slots.iter().position(|slot| slot.config.id == id)
    }

    /// The model if it is loaded, marked as the most recently used.
    fn touch(&self, index: usize) -> Option<Arc<Generator>> {
        let mut states = lock(&self.states);
        states[index].last_used = 1 + states.iter().map(|state| state.last_used).max().unwrap_or(0);
        states[index].generator.clone()
    }

    fn get(&self, index: usize) -> Result<Arc<Generator>> {
        if let Some(generator) = self.touch(index) {
            return Ok(generator);
        }
        let _loading = lock(&self.slots[index].loading);
        if let Some(generator) = self.touch(index) {
            return Ok(generator);
        }
        let loaded = catch_unwind(AssertUnwindSafe(|| self.load(index).map(Arc::new)));
        let loaded = loaded.unwrap_or_else(|_| Err(anyhow!("the loader panicked")));
        let state = &mut lock(&self.states)[index];
        match &loaded {
            Ok(generator) => {
                if self.halted.get().is_some() {
                    generator.engine().halt(HALTED);
                }
                state.context = Some(generator.engine().context());
                state.generator = Some(Arc::clone(generator));
            }
            Err(_) => state.bytes = 0,
        }
        loaded
    }

    fn load(&self, index: usize) -> Result<Generator> {
        let Slot { config, observer, .. } = &self.slots[index];
        let ModelSettings { load, extras, defaults, .. } = &config.settings;
        let mut files = Files::open(&config.source, load, extras)?;
        files.transfers_pages = self.transfer.is_on();
        config.check_rope(files.checkpoint())?;
        self.clear_gpus(index, &files);
        files.place(&self.processor)?;
        let allowance = self.sharing.allowance();
        if let Some(allowance) = allowance {
            let expected = files.expected_bytes(&self.processor, allowance)?;
            self.reserve(index, expected, allowance.total)?;
        }
        let mut loaded = files.load(&self.processor, allowance)?;
        if let Some(allowance) = allowance {
            self.reserve(index, loaded.bytes(), allowance.total)?;
        }

        lock(&self.states)[index].is_on_gpu = !loaded.sites.is_empty();
        loaded.name.clone_from(&config.id);
        loaded.max_running = config.settings.max_running;
        loaded.max_waiting = config.settings.max_queue;
        loaded.supervision = self.replicas.options();
        loaded.sampling = defaults.sampling().or(loaded.sampling);
        loaded.announce();
        self.transfer.warn_if_short(loaded.cache_bytes(), self.sharing.transfer_bytes);
        let generator = loaded.start()?.with_default_max_tokens(defaults.max_tokens);
        report_syntax(&generator);
        Ok(match observer.get().cloned() {
            Some(observer) => generator.observed(move |outcome, times| observer(outcome, times)),
            None => generator,
        })
    }
}

impl Models for Catalog {
    fn list(&self) -> Vec<Listing> {
        let listing = |(Slot { config, .. }, state): (&Slot, &State)| Listing {
            id: config.id.clone(),
            aliases: config.aliases.clone(),
            adapters: config.settings.extras.adapters.names(),
            context: state.context.or(config.settings.load.ctx),
        };
        self.slots.iter().zip(lock(&self.states).iter()).map(listing).collect()
    }

    fn id_by_unlisted_name(&self, name: &str) -> Option<String> {
        let mut configs = self.slots.iter().map(|slot| &slot.config);
        configs.find(|it| it.path_name.as_deref() == Some(name)).map(|it| it.id.clone())
    }

    fn loaded(&self, id: &str) -> Option<Arc<Generator>> {
        lock(&self.states)[self.index(id)?].generator.clone()
    }

    fn acquire(&self, id: &str) -> Result<Arc<Generator>, Unavailable> {
        let index = self.index(id).ok_or_else(|| Unavailable(format!("No model is `{id}`.")))?;
        self.get(index).map_err(|error| {
            warn(format_args!("{id} is unavailable: {error:#}"));
            // Other causes name the server's files, which are not for clients to see.
            Unavailable(if error.is::<Busy>() {
                format!("The model `{id}` cannot be loaded now: {Busy}. Try again later.")
            } else {
                format!("The model `{id}` could not be loaded. The server's log says why.")
            })
        })
    }

    fn is_initializing(&self) -> bool {
        self.started.get().is_none()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
