//! What the fleet knows of one replica.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Instant;

use tokenmill_model::PageKind;

use super::order::{Order, Stage};
use super::shadow::Shadow;
use super::{Health, ReplicaStatus};
use crate::job::Bounds;
use crate::scheduler::places_for;
use crate::transfer::Fingerprint;
use crate::{Core, DraftSource, Drafting, EngineOptions, StartError, Stats};

/// The limits of a replica's core and options.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spec {
    pub bounds: Bounds,
    pub has_draft_model: bool,
    pub fingerprint: Option<Fingerprint>,
    pub(super) max_running: usize,
    pub(super) places: usize,
    pub(super) pages: usize,
}

impl Spec {
    pub fn new(core: &mut impl Core, options: &EngineOptions) -> Result<Self, StartError> {
        let (cache, context) = (core.memory().max_len(), options.context);
        if cache < context {
            return Err(StartError::CacheTooSmall { cache, context });
        }
        Ok(Self {
            bounds: Bounds::new(core, context),
            has_draft_model: matches!(
                options.drafting,
                Some(Drafting { source: DraftSource::Model(_), .. })
            ),
            fingerprint: options.fingerprint,
            max_running: options.max_running,
            places: options.places(),
            pages: core.memory().pool(PageKind::Full).capacity(),
        })
    }

    /// Whether it can serve all that `earlier` accepted. A restart on another device may have other
    /// pages, and fewer.
    pub(super) fn can_replace(self, earlier: Self) -> bool {
        earlier == Self { fingerprint: earlier.fingerprint, pages: earlier.pages, ..self }
    }
}

pub(super) struct Replica {
    pub spec: Spec,
    pub health: Health,
    /// Oldest first.
    pub orders: Vec<Order>,
    pub shadow: Shadow,
    /// The fleet's count of placements at its latest.
    pub last_chosen: u64,

    /// As of the latest step of its present scheduler.
    pub reported: Stats,
    /// In the queue, by the jobs in `reported`.
    pub places_taken: usize,
    /// The fleet's count of resets when it last emptied its cache.
    pub resets: u64,
    /// The totals of its earlier schedulers.
    pub earlier: Stats,
    pub restarts: u64,
    pub rescued_jobs: u64,

    /// `None` once it has ended or been given up.
    pub thread: Option<JoinHandle<()>>,
    /// Threads that were given up and still hold a core.
    pub hung_threads: usize,
    pub healthy_since: Instant,
    pub failures_in_a_row: u32,
    pub vitals: Vitals,
}

impl Replica {
    pub fn new(spec: Spec, thread: JoinHandle<()>) -> Self {
        Self {
            spec,
            health: Health::Healthy,
            orders: Vec::new(),
            shadow: Shadow::default(),
            last_chosen: 0,
            reported: Stats::default(),
            places_taken: 0,
            resets: 0,
            earlier: Stats::default(),
            restarts: 0,
            rescued_jobs: 0,
            thread: Some(thread),
            hung_threads: 0,
            healthy_since: Instant::now(),
            failures_in_a_row: 0,
            vitals: Vitals::default(),
        }
    }

    pub fn wake(&self) {
        self.thread.iter().for_each(|handle| handle.thread().unpark());
    }

    pub fn has_room(&self) -> bool {
        let places = self.unreported().map(|jobs| places_for(jobs, self.spec.places));
        self.places_taken + places.sum::<usize>() < self.spec.places
    }

    pub fn status(&self, takes_work: bool) -> ReplicaStatus {
        let Self { health, restarts, rescued_jobs, .. } = *self;
        let mut stats = self.earlier + self.reported;
        stats.waiting += self.unreported().sum::<usize>();
        ReplicaStatus { health, takes_work, restarts, rescued_jobs, stats }
    }

    /// The jobs of each submission that `reported` does not count.
    fn unreported(&self) -> impl Iterator<Item = usize> {
        let orders = self.orders.iter().filter(|order| order.stage != Stage::Reported);
        orders.map(|order| order.lease.open_jobs())
    }
}

/// The signs of life that the watchdog goes by.
#[derive(Default)]
pub(super) struct Vitals {
    /// The watchdog's rounds since the latest. `None` while none is due.
    pub silent_rounds: Option<u32>,
    pub pulse: Option<Arc<AtomicU64>>,
    last_pulse: u64,
}

impl Vitals {
    /// Counts a round, and gives `silent_rounds`.
    pub fn check(&mut self) -> u32 {
        let pulse = self.pulse.as_ref().map_or(0, |pulse| pulse.load(Relaxed));
        let has_moved = std::mem::replace(&mut self.last_pulse, pulse) != pulse;
        let next = |rounds: u32| if has_moved { 0 } else { rounds.saturating_add(1) };
        self.silent_rounds = self.silent_rounds.map(next);
        self.silent_rounds.unwrap_or(0)
    }
}
