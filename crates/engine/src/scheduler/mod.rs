//! Continuous batching: every step plans rows, computes them and hands out the results.

mod execute;
mod grammars;
mod plan;
mod restore;
mod speculate;
mod task;

use std::ops::Range;
use std::thread;
use std::time::Instant;

use tokenmill_model::{Batch, PAGE_TOKENS};
use tokenmill_sampling::Candidates;

use crate::draft::Drafter;
use crate::events::Outbox;
use crate::lookahead::SlowLane;
use crate::pace::Pace;
use crate::prefix::PrefixIndex;
use crate::{Core, EngineOptions, Events, Job, Stats, SubmitError};
use task::Task;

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
    /// The turn of the latest task to start. A submission's jobs take the turns that follow it,
    /// so a later submission takes turns with a large one instead of queueing behind it.
    turn: u64,
    /// Whether the current step serves the shortest prompts first rather than the oldest.
    shortest_first: bool,
    /// Whether the current step has read from the disk cache.
    has_restored: bool,
    /// The first waiting task found no room, so none may pass it.
    congested: bool,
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
    pub fn new(core: C, mut options: EngineOptions) -> Self {
        Self {
            drafter: Drafter::new(options.drafting.take(), core.vocab_size()),
            slow_lane: SlowLane::default(),
            stats: Stats::default(),
            core,
            options,
            index: PrefixIndex::default(),
            tasks: Vec::new(),
            turn: 0,
            shortest_first: false,
            has_restored: false,
            congested: false,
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
        let (running, memory) = (self.running(), self.core.memory());
        let share = |pages| pages as f64 / memory.capacity() as f64;
        Stats {
            running,
            waiting: self.tasks.len() - running,
            cache_usage: share(memory.pages_in_use()),
            cache_fill: 1.0 - share(memory.free_pages()),
            ..self.stats
        }
    }

    pub fn submit(&mut self, jobs: Vec<Job>) -> Result<Events, SubmitError> {
        jobs.iter().try_for_each(|job| job.check(self.options.context, self.core.vocab_size()))?;
        let (events, outboxes) = Events::new(jobs.len(), thread::current());
        self.enqueue(jobs, outboxes);
        Ok(events)
    }

    /// Takes jobs that have been checked.
    pub(crate) fn enqueue(&mut self, jobs: Vec<Job>, outboxes: Vec<Outbox>) {
        for (turn, (job, outbox)) in (self.turn + 1..).zip(jobs.into_iter().zip(outboxes)) {
            self.tasks.push(Task::new(job, outbox, turn, self.options.context));
        }
    }

    /// Runs one step. False if nothing can be done until a job is submitted, read or cancelled.
    pub fn step(&mut self) -> bool {
        let began = Instant::now();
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
        if let Some(disk) = &mut self.options.disk_cache {
            disk.flush(self.index.tree(), &mut self.core);
        }
        has_work || self.has_restored
    }

    /// Fails the jobs that remain, and waits until the disk cache has all that was computed.
    pub fn shut_down(mut self) {
        (0..self.tasks.len()).for_each(|index| self.suspend(index));
        self.tasks.clear();
        if let Some(disk) = &mut self.options.disk_cache {
            disk.finish(self.index.tree(), &mut self.core);
        }
    }

    /// Forgets every prefix that is cached in memory.
    pub fn clear_cache(&mut self) {
        self.index.clear(self.core.memory());
    }

    /// Lets go of tasks that are over, and sets aside those whose reader has fallen behind.
    fn retire(&mut self) {
        let is_over = |task: &Task| task.outbox.has_ended() || task.outbox.is_cancelled();
        for index in 0..self.tasks.len() {
            if is_over(&self.tasks[index]) || self.tasks[index].outbox.is_backed_up() {
                self.suspend(index);
            }
        }
        self.tasks.retain(|task| task.sequence.is_some() || !is_over(task));
    }

    /// Leaves a task's pages to the prefix cache, where it finds them again unless they are evicted.
    fn suspend(&mut self, index: usize) {
        self.publish(index, true);
        let task = &mut self.tasks[index];
        let Some(sequence) = task.sequence.take() else { return };
        let computed = &task.tokens[..self.core.memory().len(sequence)];
        self.core.memory().remove(sequence);
        if let Some(disk) = &mut self.options.disk_cache {
            disk.offer(task.root, computed, self.index.tree());
        }
        self.drafter.release(&mut task.draft, task.root, &task.tokens);
    }

    /// Lets other tasks use a running task's pages, and the disk cache its whole ones.
    fn publish(&mut self, index: usize, with_partial_page: bool) {
        let (task, memory) = (&self.tasks[index], self.core.memory());
        let Some(sequence) = task.sequence else { return };
        let all = &task.tokens[..memory.len(sequence)];
        let whole = &all[..all.len() / PAGE_TOKENS * PAGE_TOKENS];
        self.index.publish(
            task.root,
            if with_partial_page { all } else { whole },
            sequence,
            memory,
        );
        if let Some(disk) = &mut self.options.disk_cache {
            disk.offer(task.root, whole, self.index.tree());
        }
    }

    fn running(&self) -> usize {
        self.tasks.iter().filter(|task| task.sequence.is_some()).count()
    }
}
