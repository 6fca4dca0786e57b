//! Continuous batching: every step plans rows, computes them and hands out the results.

mod execute;
mod fairness;
mod grammars;
mod keys;
mod plan;
mod pooling;
mod probe;
mod readers;
mod restore;
mod snapshots;
mod speculate;
mod stops;
mod task;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use tokenmill_model::{Batch, PAGE_TOKENS, PageKind};
use tokenmill_sampling::Candidates;

use crate::disk::Blanks;
use crate::draft::Drafter;
use crate::job::Bounds;
use crate::lookahead::SlowLane;
use crate::outbox::{Lease, Outbox};
use crate::pace::Pace;
use crate::prefix::PrefixIndex;
use crate::{Core, EngineOptions, Events, Job, Stats, SubmitError};
use fairness::Standing;
pub(crate) use keys::Keys;
use pooling::Pool;
pub(crate) use readers::places_for;
use task::{Rank, Task};

/// One task's share of a step.
struct Work {
    task: usize,
    /// Positions in the task's sequence.
    rows: Range<usize>,
}

/// The engine without its thread: the caller decides when to step.
pub struct Scheduler<C> {
    core: C,
    options: EngineOptions,
    index: PrefixIndex,
    /// Running and waiting alike, best rank first.
    tasks: Vec<Task>,
    /// Of tasks that are over, until their last events are delivered.
    retired: Vec<Outbox>,
    submissions: u64,
    running_by_submission: HashMap<u64, usize>,
    /// The highest turn of any task that has started.
    latest_turn: u64,
    /// Of the tasks that the current plan has started.
    starts: Vec<Rank>,
    /// Whether the current step serves the shortest prompts first rather than the oldest.
    shortest_first: bool,
    /// Whether the current step has read from the disk cache or an import.
    has_restored: bool,
    /// A waiting task found no room beside this running one, so only those that may displace it pass.
    congestion: Option<Standing>,
    /// Whether a job that fails alone is followed by a probe of the core.
    probes: bool,
    breakdown: Option<String>,
    blanks: Blanks,
    pace: Pace,
    drafter: Drafter,
    slow_lane: SlowLane,
    stats: Stats,
    plan: Vec<Work>,
    batch: Batch,
    candidates: Candidates,
}

impl<C: Core> Scheduler<C> {
    /// The core's memory must hold a whole context.
    pub fn new(mut core: C, mut options: EngineOptions) -> Self {
        Self {
            drafter: Drafter::new(options.drafting.take(), core.vocab_size()),
            slow_lane: SlowLane::default(),
            stats: Stats::default(),
            index: PrefixIndex::new(core.memory().layout()),
            core,
            options,
            tasks: Vec::new(),
            retired: Vec::new(),
            submissions: 0,
            running_by_submission: HashMap::new(),
            latest_turn: 0,
            starts: Vec::new(),
            shortest_first: false,
            has_restored: false,
            congestion: None,
            probes: false,
            breakdown: None,
            blanks: Blanks::default(),
            pace: Pace::default(),
            plan: Vec::new(),
            batch: Batch::default(),
            candidates: Candidates::default(),
        }
    }

    pub fn core(&mut self) -> &mut C {
        &mut self.core
    }

    pub fn stats(&mut self) -> Stats {
        let kinds = PageKind::ALL.map(|kind| (kind, self.core.page_bytes(kind) as u64));
        let (running, memory) = (self.running(), self.core.memory());
        let bytes = |pages: fn(&tokenmill_model::Pool) -> usize| -> u64 {
            kinds.iter().map(|&(kind, size)| pages(memory.pool(kind)) as u64 * size).sum()
        };
        let filled = |pool: &tokenmill_model::Pool| pool.capacity() - pool.free_pages();
        let fullest = |pages: fn(&tokenmill_model::Pool) -> usize| {
            let shares = memory.pools().map(|pool| pages(pool) as f64 / pool.capacity() as f64);
            shares.fold(0.0, f64::max)
        };
        Stats {
            running,
            waiting: self.tasks.len() - running,
            cache_usage: fullest(|pool| pool.pages_in_use()),
            cache_fill: fullest(filled),
            cache_bytes: bytes(filled),
            cache_capacity_bytes: bytes(|pool| pool.capacity()),
            ..self.stats
        }
    }

    pub fn submit(&mut self, jobs: Vec<Job>) -> Result<Events, SubmitError> {
        let bounds = Bounds::new(&mut self.core, self.options.context);
        jobs.iter().try_for_each(|job| job.check(&bounds))?;
        let (events, lease) = Events::new(jobs.len());
        self.enqueue(&jobs, &lease, false);
        Ok(events)
    }

    /// Takes jobs that have been checked, each from where its reader is. A suspect's next token is
    /// computed in steps of its own.
    pub(crate) fn enqueue(&mut self, jobs: &[Job], lease: &Arc<Lease>, is_suspect: bool) {
        self.submissions += 1;
        let first_turn = jobs.first().map_or(0, |job| self.next_turn(job.priority));
        for (turn, (outbox, progress)) in (first_turn..).zip(lease.outboxes()) {
            let job = self.options.localise(&jobs[outbox.index]);
            let pool = Pool::new(&job, &self.core);
            let context = self.options.context;
            let keys = self.tasks.last().and_then(|sibling| sibling.keys_for(&job));
            let keys = keys.unwrap_or_else(|| Keys::new(&job));
            let mut task = Task::new(job, keys, pool, outbox, self.submissions, turn, context);
            task.go_on_from(progress);
            if is_suspect {
                task.suspect_until = task.tokens.len();
            }
            self.tasks.push(task);
        }
    }

    /// Runs one step. False if nothing can be done until a job is submitted, read or cancelled.
    pub fn step(&mut self) -> bool {
        self.step_and_report(|_| {})
    }

    /// Calls `report` before any reader can see the step's events.
    pub(crate) fn step_and_report(&mut self, report: impl FnOnce(&mut Self)) -> bool {
        let (began, preemptions) = (Instant::now(), self.stats.preemptions);
        self.look_ahead();
        self.retire();
        self.tasks.sort_by_key(|task| task.rank);
        self.plan();
        let has_work = !self.plan.is_empty();
        if has_work {
            self.score_drafts();
            self.execute();
            self.retire();
            self.stats.busy_seconds += began.elapsed().as_secs_f64();
        }
        report(self);
        self.deliver();
        if let (Some(disk), None) = (&mut self.options.disk_cache, &self.breakdown) {
            disk.flush(&self.index, &mut self.core);
        }
        has_work || self.has_restored || self.stats.preemptions > preemptions
    }

    /// Lets go of the jobs that are over, and of every prefix.
    pub(crate) fn forget(&mut self) {
        self.retire();
        self.clear_cache();
    }

    /// Fails the jobs that remain, and waits until the disk cache has all that was computed.
    pub fn shut_down(mut self) {
        (0..self.tasks.len()).for_each(|index| self.suspend(index));
        self.tasks.clear();
        if let Some(disk) = &mut self.options.disk_cache {
            disk.finish(&self.index, &mut self.core);
        }
    }

    /// Forgets every prefix that is cached in memory.
    pub fn clear_cache(&mut self) {
        self.index.clear(self.core.memory());
    }

    /// Leaves a task's pages to the prefix cache, where it finds them again unless they are evicted.
    fn suspend(&mut self, index: usize) {
        self.publish(index, true);
        self.publish_state(index);
        let task = &mut self.tasks[index];
        let Some(sequence) = task.sequence.take() else { return };
        // From the first page again, in case the disk has lost some since they were offered.
        (task.offered_pages, task.restoring_since) = (0, None);
        let len = self.core.memory().len(sequence);
        self.core.memory().remove(sequence);
        if let Some(disk) = &mut self.options.disk_cache {
            disk.offer(task.root, &task.keys()[..len], 0, self.index.tree(PageKind::Full));
        }
        match self.running_by_submission.get_mut(&task.submission) {
            Some(running @ 2..) => *running -= 1,
            _ => _ = self.running_by_submission.remove(&task.submission),
        }
        self.drafter.release(&mut task.draft, task.root, task.keys.symbols());
        self.snapshot(index, len);
    }

    /// Lets other tasks use a running task's pages, and the disk cache its whole ones.
    fn publish(&mut self, index: usize, with_partial_page: bool) {
        let (task, memory) = (&mut self.tasks[index], self.core.memory());
        let Some(sequence) = task.sequence.filter(|_| !task.is_indivisible()) else { return };
        let all = &task.keys()[..memory.len(sequence)];
        let whole = &all[..all.len() / PAGE_TOKENS * PAGE_TOKENS];
        self.index.publish(
            task.root,
            if with_partial_page { all } else { whole },
            sequence,
            memory,
        );
        if let Some(disk) = &mut self.options.disk_cache {
            disk.offer(task.root, whole, task.offered_pages, self.index.tree(PageKind::Full));
            task.offered_pages = whole.len() / PAGE_TOKENS;
        }
    }

    fn running(&self) -> usize {
        self.tasks.iter().filter(|task| task.sequence.is_some()).count()
    }
}
