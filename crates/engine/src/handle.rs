//! The handle through which any thread reaches a model's replicas.

use std::sync::Mutex;

use tokenmill_model::Abilities;

use crate::replicas::{Crew, Order, Spec};
use crate::transfer::Fingerprint;
use crate::{
    Core, CoreError, EngineOptions, Events, Job, Placement, ReplicaOptions, ReplicaStatus, Stats,
    SubmitError,
};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the cache holds {cache} tokens, fewer than the context of {context}")]
    CacheTooSmall { cache: usize, context: usize },
    #[error("cannot start the engine's thread: {0}")]
    Thread(#[from] std::io::Error),
    #[error("the replicas differ in their model or limits")]
    Unlike,
    #[error(transparent)]
    Core(CoreError),
}

/// Dropping it fails the jobs that remain, writes what the disk cache lacks and frees the model.
pub struct Engine {
    crew: Crew,
    spec: Spec,
    count: usize,
    follows_prefixes: bool,
}

impl Engine {
    /// One replica, which cannot be restarted.
    pub fn start(core: impl Core, options: EngineOptions) -> Result<Self, StartError> {
        let parts = Mutex::new(Some((core, options)));
        let take = move |_| parts.lock().ok().and_then(|mut parts| parts.take());
        Self::new(ReplicaOptions::default(), false, move |index| Ok(take(index).ok_or("used up")?))
    }

    /// `make` is given a replica's number and runs on its thread: at first for one after another,
    /// and again for each restart. A core that has failed is dropped by then, but one that hangs
    /// is not.
    pub fn replicated<C: Core>(
        options: ReplicaOptions,
        make: impl Fn(usize) -> Result<(C, EngineOptions), CoreError> + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        Self::new(options, true, make)
    }

    fn new<C: Core>(
        options: ReplicaOptions,
        restarts: bool,
        make: impl Fn(usize) -> Result<(C, EngineOptions), CoreError> + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let count = options.count.max(1);
        let (crew, spec) = Crew::start(ReplicaOptions { count, ..options }, restarts, make)?;
        let has_prefixes = !spec.bounds.abilities.is_encoder;
        let follows_prefixes = count > 1 && options.placement == Placement::Prefix && has_prefixes;
        Ok(Self { crew, spec, count, follows_prefixes })
    }

    pub fn context(&self) -> usize {
        self.spec.bounds.context
    }

    pub fn vocab_size(&self) -> usize {
        self.spec.bounds.vocab_size
    }

    pub fn abilities(&self) -> Abilities {
        self.spec.bounds.abilities
    }

    pub fn has_draft_model(&self) -> bool {
        self.spec.has_draft_model
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.spec.fingerprint
    }

    /// Each as of its latest step, which is no earlier than any event that has been read.
    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.crew.fleet.lock().statuses()
    }

    /// The sum over the replicas, but for the shares of the cache, which are their means.
    pub fn stats(&self) -> Stats {
        let sum = self.replicas().iter().fold(Stats::default(), |sum, it| sum + it.stats);
        let [cache_usage, cache_fill] =
            [sum.cache_usage, sum.cache_fill].map(|shares| shares / self.count as f64);
        Stats { cache_usage, cache_fill, ..sum }
    }

    /// This many healthy replicas, from the first, take new work. The others finish what they have.
    pub fn active_replicas(&self) -> usize {
        self.crew.fleet.lock().active
    }

    /// Clamped to between one and all.
    pub fn set_active_replicas(&self, count: usize) {
        self.crew.fleet.lock().active = count.clamp(1, self.count);
    }

    /// Places anew the submissions that have not started. Gives the number of jobs that moved.
    pub fn reallocate(&self) -> usize {
        self.crew.fleet.lock().reallocate()
    }

    /// Fails every job at once, and gives their number. Each replica empties its prefix cache before
    /// its next step, which this waits for, but no longer than two seconds.
    pub fn reset(&self, reason: &str) -> usize {
        self.crew.fleet.reset(reason)
    }

    /// Fails every job, present or future. What is cached is still saved.
    pub fn halt(&self, reason: &str) {
        self.crew.fleet.lock().halt(reason);
    }

    /// Accepts all of the jobs or none. They go to one replica, which the first of them decides.
    pub fn submit(&self, jobs: Vec<Job>) -> Result<Events, SubmitError> {
        jobs.iter().try_for_each(|job| job.check(&self.spec.bounds))?;
        let (events, lease) = Events::new(jobs.len());
        let order = Order::new(jobs, lease, self.follows_prefixes);
        self.crew.fleet.lock().submit(order)?;
        Ok(events)
    }
}
