//! Computing a planned step, and keeping its failures to the tasks that cause them.

use std::time::Instant;

use tokenmill_model::{PAGE_TOKENS, PageKind};

use super::stops::REACH;
use super::{Scheduler, Work};
use crate::core::{guarded, guarded_step};
use crate::{Core, Event};

impl<C: Core> Scheduler<C> {
    pub(super) fn execute(&mut self) {
        let mut plan = std::mem::take(&mut self.plan);
        plan.iter().for_each(|work| self.wipe_new_page(work));
        let is_suspect = |work: &Work| work.rows.start < self.tasks[work.task].suspect_until;
        let mut alone: Vec<_> = plan.extract_if(.., |work| is_suspect(work)).collect();
        if !plan.is_empty() && self.compute(&plan).is_err() {
            alone.append(&mut plan);
        }
        alone.into_iter().for_each(|work| self.compute_alone(work));
        self.plan = plan;
    }

    /// Each task of a failed step tries again alone and without its draft, so that only the cause
    /// fails. One whose state that step may have changed first goes back to a snapshot.
    fn compute_alone(&mut self, work: Work) {
        if self.breakdown.is_some() {
            return;
        }
        let task = &mut self.tasks[work.task];
        task.draft.shorten(0);
        if task.sequence.is_some_and(|sequence| self.core.memory().is_torn(sequence)) {
            task.suspect_until = work.rows.end;
            self.settle(&work);
            self.suspend(work.task);
        } else if let Err(reason) = self.compute(std::slice::from_ref(&work)) {
            self.settle(&work);
            // This leaves room for the probe.
            self.suspend(work.task);
            if self.probes && self.probe().is_err() {
                self.breakdown = Some(reason);
            } else {
                tracing::error!("a request failed: {reason}");
                self.tasks[work.task].outbox.set_in_step(false);
                self.tasks[work.task].outbox.send(Event::Failed(reason));
            }
        }
    }

    /// A partly filled page is stored or sent whole, so it must not keep an earlier user's slots.
    fn wipe_new_page(&mut self, Work { task, rows }: &Work) {
        let task = &self.tasks[*task];
        let end = rows.end + task.draft.tokens().len();
        let last = end / PAGE_TOKENS;
        let may_leave = self.options.disk_cache.is_some() || self.options.fingerprint.is_some();
        if let Some(sequence) = task.sequence.filter(|_| may_leave)
            && (rows.start..end).contains(&(last * PAGE_TOKENS))
        {
            for kind in [PageKind::Full, PageKind::Window] {
                let (dropped, pages) = self.core.memory().pages(kind, sequence);
                if let Some(&page) = pages.get(last - dropped) {
                    self.blanks.wipe(kind, page, &mut self.core);
                }
            }
        }
    }

    /// On failure no task has advanced.
    fn compute(&mut self, plan: &[Work]) -> Result<(), String> {
        self.batch.clear();
        for Work { task, rows } in plan {
            let task = &self.tasks[*task];
            task.outbox.set_in_step(true);
            task.add_to(&mut self.batch, rows);
            let revocable = if task.is_decoding(rows) { task.draft.tokens().len() } else { REACH };
            task.sequence
                .into_iter()
                .for_each(|id| self.core.memory().keep_revocable(id, revocable));
        }
        let (began, vocab_size) = (Instant::now(), self.core.vocab_size());
        let mut logits = guarded_step(&mut self.core, &self.batch)?;
        let (rows, elapsed) = (self.batch.tokens().len(), began.elapsed());
        self.stats.steps += 1;
        self.stats.step_rows += rows as u64;
        self.stats.step_jobs += plan.len() as u64;
        if plan.iter().any(|work| !self.tasks[work.task].is_decoding(&work.rows)) {
            self.pace.record(rows, elapsed);
        } else {
            self.drafter.record_step(rows, elapsed);
        }

        for Work { task, rows } in plan {
            let task = &mut self.tasks[*task];
            let own;
            (own, logits) = logits.split_at(task.logit_rows(rows) * vocab_size);
            task.announce(rows.start, began, &mut self.stats);
            let (scratch, stats) = (&mut self.candidates, &mut self.stats);
            if let Err(reason) =
                guarded(|| task.absorb(rows, own.chunks(vocab_size), scratch, stats))
            {
                task.outbox.send(Event::Failed(reason));
            }
        }
        self.keep_head_states(plan);
        self.pool_states(plan);
        plan.iter().for_each(|work| self.settle(work));
        plan.iter().for_each(|work| self.tasks[work.task].outbox.set_in_step(false));
        Ok(())
    }

    /// Drops the rows of rejected drafts, and shares the rest.
    fn settle(&mut self, Work { task: index, rows }: &Work) {
        let (task, memory) = (&mut self.tasks[*index], self.core.memory());
        let Some(sequence) = task.sequence else { return };
        let len = rows.end.max(task.tokens.len() - 1);
        memory.truncate(sequence, len).expect("drafts are revocable");
        let emitted = task.tokens.len().saturating_sub(rows.end);
        self.drafter.settle(&mut task.draft, &task.tokens, emitted);
        // Others may be waiting for any prompt row, but a reply is published a page at a time.
        let has_prompt_rows = rows.start < task.prompt_len();
        if has_prompt_rows || rows.start / PAGE_TOKENS < memory.len(sequence) / PAGE_TOKENS {
            self.publish(*index, has_prompt_rows);
        }
        if has_prompt_rows {
            self.take_snapshots(*index, rows);
            self.export(*index);
        }
        self.core.memory().slide(sequence);
    }
}
