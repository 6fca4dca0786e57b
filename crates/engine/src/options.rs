//! How one replica runs its jobs.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokenmill_model::Adapter;

use crate::core::MAX_EXTRA_LOGIT_ROWS;
use crate::transfer::Fingerprint;
use crate::{DiskCache, Drafting, Job};

pub struct EngineOptions {
    /// Most tokens in a prompt and its reply together.
    pub context: usize,
    /// Most jobs that take part in steps at once.
    pub max_running: usize,
    /// Submissions are refused while this many jobs wait beyond `max_running`. Jobs whose reader has
    /// fallen behind do not count, and one submission counts for at most half of both limits' sum.
    pub max_waiting: usize,
    /// Most prompt tokens in a step.
    pub max_prefill: usize,
    /// How long prompt tokens may lengthen a step while some reply is being generated.
    pub prefill_pause: Duration,
    pub drafting: Option<Drafting>,
    pub disk_cache: Option<DiskCache>,
    /// Set if pages may move to or from other engines, which must have the same. The first
    /// replica's is the engine's, and one with another computes whole prompts itself.
    pub fingerprint: Option<Fingerprint>,
    /// Adapters on the core's own device, each of which stands in for a job's equal one.
    pub adapters: Vec<Arc<Adapter>>,
    /// A number that the core changes as it works, so that a long step is not taken for a hang.
    pub pulse: Option<Arc<AtomicU64>>,
}

impl EngineOptions {
    /// The `max_running` with which no step gives more than so many rows of logits.
    pub fn running_within(logit_rows: usize) -> usize {
        logit_rows.saturating_sub(MAX_EXTRA_LOGIT_ROWS).max(1)
    }

    /// A job as this replica can compute it, whichever device it was meant for.
    pub(crate) fn localise(&self, job: &Job) -> Job {
        let own = |given: &Arc<Adapter>| {
            let is_equal = |it: &&Arc<Adapter>| {
                it.digest() == given.digest() && it.trigger() == given.trigger()
            };
            Arc::clone(self.adapters.iter().find(is_equal).unwrap_or(given))
        };
        let transfer = job.transfer.clone().filter(|it| Some(it.fingerprint()) == self.fingerprint);
        Job { adapter: job.adapter.as_ref().map(own), transfer, ..job.clone() }
    }

    /// For running and waiting jobs together.
    pub(crate) fn places(&self) -> usize {
        self.max_running.saturating_add(self.max_waiting)
    }
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            context: 4096,
            max_running: 64,
            max_waiting: 1024,
            max_prefill: 256,
            prefill_pause: Duration::from_millis(250),
            drafting: None,
            disk_cache: None,
            fingerprint: None,
            adapters: Vec::new(),
            pulse: None,
        }
    }
}
