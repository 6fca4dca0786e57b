//! Tasks that turn their prompt's states into one vector.

use std::ops::Range;

use tokenmill_model::Pooler;

use super::{Scheduler, Work};
use crate::core::{CoreError, attempt};
use crate::{Core, Event, Finish, Job};

/// It outlasts a preemption, so rows that it has seen may then come from the cache.
pub(super) struct Pool {
    pooler: Pooler,
    pub second_segment: Option<usize>,
    pub is_encoded: bool,
}

impl Pool {
    pub fn new(job: &Job, core: &impl Core) -> Option<Self> {
        let pooling = job.pooling?;
        Some(Self {
            pooler: core.pooler(&job.prompt, pooling)?,
            second_segment: pooling.second_segment,
            is_encoded: core.abilities().is_encoder,
        })
    }

    /// Leading rows that need not be computed if the cache has them.
    pub fn reusable(&self) -> usize {
        if self.is_encoded { 0 } else { self.pooler.next_row() }
    }

    /// How many of the last of `rows` must give their states.
    pub fn wanted(&self, rows: &Range<usize>) -> usize {
        rows.end.saturating_sub(rows.start.max(self.pooler.next_row()))
    }
}

impl<C: Core> Scheduler<C> {
    /// Hands out the states of the step that computed `plan`, and ends the tasks that have all.
    pub(super) fn pool_states(&mut self, plan: &[Work]) {
        let gathered = attempt(|| self.gather_states(plan));
        for Work { task, rows } in plan {
            let task = &mut self.tasks[*task];
            let Some(pool) = &task.pool else { continue };
            let result = match &gathered {
                Ok(()) if rows.end < task.tokens.len() => continue,
                Ok(()) => attempt(|| self.core.finish(&pool.pooler)),
                Err(reason) => Err(reason.clone()),
            };
            match result {
                Ok(values) => {
                    task.outbox.send(Event::Pooled(values));
                    task.outbox.send(Event::Finished(Finish::Stop));
                }
                Err(reason) => task.outbox.send(Event::Failed(reason)),
            }
        }
    }

    fn gather_states(&mut self, plan: &[Work]) -> Result<(), CoreError> {
        let count = self.batch.state_rows().len();
        if count == 0 {
            return Ok(());
        }
        let mut states = self.core.states()?;
        let width = states.len() / count;
        for Work { task, rows } in plan {
            if let Some(pool) = &mut self.tasks[*task].pool {
                let own;
                (own, states) = states.split_at(pool.wanted(rows) * width);
                pool.pooler.add(own);
            }
        }
        Ok(())
    }
}
