//! Computing a planned step, and keeping its failures to the tasks that cause them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use tokenmill_model::PAGE_TOKENS;

use super::{Scheduler, Work};
use crate::{Core, Event};

impl<C: Core> Scheduler<C> {
    pub(super) fn execute(&mut self) {
        let plan = std::mem::take(&mut self.plan);
        if let Err(reason) = self.compute(&plan) {
            for work in plan.chunks(1) {
                let alone = if plan.len() > 1 { self.compute(work) } else { Err(reason.clone()) };
                if let Err(reason) = alone {
                    tracing::error!("a request failed: {reason}");
                    self.tasks[work[0].task].outbox.send(Event::Failed(reason));
                }
            }
        }
        // Readers share the cores, so they wake only when all sampling is done.
        plan.iter().for_each(|work| self.tasks[work.task].outbox.wake_reader());
        self.plan = plan;
    }

    /// On failure nothing has changed.
    fn compute(&mut self, plan: &[Work]) -> Result<(), String> {
        self.batch.clear();
        for Work { task, rows } in plan {
            let task = &self.tasks[*task];
            let sequence = task.sequence.expect("planned tasks are running");
            self.batch.push(
                sequence,
                rows.start,
                &task.tokens[rows.clone()],
                task.logit_rows(rows),
            );
        }
        let began = Instant::now();
        let (vocab_size, core, batch) = (self.core.vocab_size(), &mut self.core, &self.batch);
        let logits = guarded(move || C::step(core, batch))?.map_err(|error| error.to_string())?;
        self.pace.record(batch.tokens().len(), began.elapsed());

        let mut rest = logits;
        for Work { task, rows } in plan {
            let task = &mut self.tasks[*task];
            let own;
            (own, rest) = rest.split_at(task.logit_rows(rows) * vocab_size);
            let scratch = &mut self.candidates;
            if let Err(reason) =
                guarded(|| task.absorb(rows.clone(), own.chunks(vocab_size), scratch))
            {
                task.outbox.send(Event::Failed(reason));
            }
        }
        for Work { task, rows } in plan {
            // Others may be waiting for prompt rows; a reply is published a page at a time.
            let filled_page = rows.start / PAGE_TOKENS < rows.end / PAGE_TOKENS;
            if filled_page || self.tasks[*task].generated() <= 1 {
                self.publish(*task);
            }
        }
        Ok(())
    }
}

fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        format!("internal error: {text}")
    })
}
