//! Handing out events, and keeping readers that fall behind out of everyone else's way.

use std::collections::HashMap;
use std::time::Instant;

use super::Scheduler;
use super::task::Task;
use crate::outbox::Outbox;
use crate::{Core, Event};

/// Jobs that are set aside may take this many times the places that the queue has.
const STALLED_QUEUES: usize = 2;

impl<C: Core> Scheduler<C> {
    /// Lets go of tasks that are over, and sets aside those whose reader has fallen behind.
    pub(super) fn retire(&mut self) {
        let now = Instant::now();
        for task in &mut self.tasks {
            let is_stalled = task.outbox.is_backed_up();
            task.stalled_since = is_stalled.then(|| task.stalled_since.unwrap_or(now));
        }
        self.shed_stalled();
        for index in 0..self.tasks.len() {
            if self.tasks[index].is_over() || self.tasks[index].stalled_since.is_some() {
                self.suspend(index);
            }
        }
        let over = self.tasks.extract_if(.., |task| task.sequence.is_none() && task.is_over());
        self.retired.extend(over.map(|task| task.outbox));
    }

    /// Lets readers see the step's events.
    pub(super) fn deliver(&mut self) {
        let current = self.tasks.iter_mut().map(|task| &mut task.outbox);
        Outbox::deliver_step(current.chain(&mut self.retired));
        self.retired.clear();
    }

    /// What counts toward the queue's bound. Jobs that are set aside make nobody wait, so they don't.
    pub(crate) fn places_taken(&self) -> usize {
        self.places(|task| task.stalled_since.is_none())
    }

    /// Bounds the memory of jobs that are set aside, at the cost of those that stalled first.
    fn shed_stalled(&mut self) {
        let is_stalled = |task: &Task| task.stalled_since.is_some() && !task.is_over();
        while self.places(is_stalled) > self.options.places().saturating_mul(STALLED_QUEUES) {
            let stalled = self.tasks.iter().filter(|task| is_stalled(task));
            let first = stalled.min_by_key(|task| task.stalled_since).map(|task| task.submission);
            for task in &mut self.tasks {
                if Some(task.submission) == first && !task.is_over() {
                    task.outbox.send(Event::Failed("the client stopped reading the reply".into()));
                }
            }
        }
    }

    fn places(&self, is_counted: impl Fn(&Task) -> bool) -> usize {
        let mut jobs = HashMap::<u64, usize>::new();
        for task in self.tasks.iter().filter(|task| is_counted(task)) {
            *jobs.entry(task.submission).or_default() += 1;
        }
        jobs.into_values().map(|jobs| places_for(jobs, self.options.places())).sum()
    }
}

/// One place for each job, but no submission fills the queue alone.
pub(crate) fn places_for(jobs: usize, all_places: usize) -> usize {
    jobs.min(all_places.div_ceil(2))
}
