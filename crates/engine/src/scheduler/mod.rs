//! Continuous batching: every step plans rows, computes them and hands out the results.

mod execute;
mod pace;
mod plan;
mod task;

use std::ops::Range;
use std::thread;

use tokenmill_model::Batch;
use tokenmill_sampling::Candidates;

use crate::events::Outbox;
use crate::prefix::PrefixIndex;
use crate::{Core, EngineOptions, Events, Job, SubmitError};
use pace::Pace;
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
    steps: u64,
    /// The first waiting task found no room, so none may pass it.
    congested: bool,
    pace: Pace,
    plan: Vec<Work>,
    batch: Batch,
    candidates: Candidates,
}

impl<C: Core> Scheduler<C> {
    /// The core's memory must hold a whole context.
    pub fn new(core: C, options: EngineOptions) -> Self {
        Self {
            core,
            options,
            index: PrefixIndex::default(),
            tasks: Vec::new(),
            turn: 0,
            steps: 0,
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

    /// Jobs that are running or waiting.
    pub fn jobs(&self) -> usize {
        self.tasks.len()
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
        self.retire();
        self.tasks.sort_by_key(|task| task.rank);
        self.plan();
        if self.plan.is_empty() {
            return false;
        }
        self.execute();
        self.retire();
        true
    }

    /// Forgets every cached prefix.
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
        self.publish(index);
        if let Some(sequence) = self.tasks[index].sequence.take() {
            self.core.memory().remove(sequence);
        }
    }

    fn publish(&mut self, index: usize) {
        let (task, memory) = (&self.tasks[index], self.core.memory());
        if let Some(sequence) = task.sequence {
            self.index.publish(task.root, &task.tokens[..memory.len(sequence)], sequence, memory);
        }
    }
}
