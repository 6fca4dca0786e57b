//! Adding drafted tokens, and the draft model's scores, to a step.

use super::task::Task;
use super::{Scheduler, Work};
use crate::draft::{Reply, Served};
use crate::{Core, Event};

impl<C: Core> Scheduler<C> {
    /// For a plan of replies alone. Drafts take only pages that nobody is using.
    pub(super) fn speculate(&mut self) {
        let (scores, layout) = (self.drafter.has_model(), self.core.memory().layout());
        let mut replies = planned(&mut self.tasks, &self.plan, layout.max_rewind(), |task, _| {
            !(scores && task.wants_draft_scores())
        });
        let served = Served { core: &mut self.core, index: &mut self.index };
        self.drafter.propose(
            &mut replies,
            served,
            self.options.prefill_pause,
            &mut self.candidates,
        );

        for work in &self.plan {
            let task = &mut self.tasks[work.task];
            let (slots, memory) = (1 + task.draft.tokens().len(), self.core.memory());
            if !task.sequence.is_some_and(|sequence| self.index.reserve(sequence, slots, memory)) {
                task.draft.shorten(0);
            }
        }
    }

    /// After the step that computed `plan`, keeps the states from which a head will go on.
    pub(super) fn keep_head_states(&mut self, plan: &[Work]) {
        let logit_rows = self.batch.logit_rows();
        if !self.drafter.has_head() || logit_rows.is_empty() {
            return;
        }
        let states = self.core.logit_states().unwrap_or_default();
        let width = states.len() / logit_rows.len();
        for (Work { task, rows }, span) in plan.iter().zip(self.batch.spans()) {
            let task = &mut self.tasks[*task];
            // The row before the newest token. A task in mid-prompt has yet to reach it.
            let row = (span.rows.start + task.tokens.len() - rows.start).checked_sub(2);
            if let Some(row) = row.filter(|row| span.rows.contains(row))
                && let Ok(index) = logit_rows.binary_search(&(row as u32))
            {
                task.draft.state.clear();
                task.draft.state.extend(&states[index * width..][..width]);
            }
        }
    }

    /// Gets the draft model's logits for the tasks that want them and are about to draw a token.
    /// A task whose tokens that model has yet to catch up with sits out the step.
    pub(super) fn score_drafts(&mut self) {
        let is_due = |task: &Task, work: &Work| {
            task.wants_draft_scores() && work.rows.end == task.tokens.len()
        };
        if !self.drafter.has_model()
            || !self.plan.iter().any(|work| is_due(&self.tasks[work.task], work))
        {
            return;
        }
        let score = |this: &mut Self| {
            let mut replies = planned(&mut this.tasks, &this.plan, 0, is_due);
            this.drafter.score(&mut replies, this.options.prefill_pause)
        };
        let has_advanced = score(self) || {
            // It may have windows or states for fewer replies than are running.
            for task in &mut self.tasks {
                self.drafter.settle(&mut task.draft, &task.tokens, 0);
                self.drafter.release(&mut task.draft, task.root, task.keys.symbols());
            }
            score(self)
        };
        self.plan.retain(|work| {
            let task = &mut self.tasks[work.task];
            let must_wait = is_due(task, work) && task.draft.logits().is_none();
            if must_wait && !has_advanced {
                task.outbox.send(Event::Failed("the draft model could not score the reply".into()));
            }
            !must_wait
        });
    }
}

fn planned<'a>(
    tasks: &'a mut [Task],
    plan: &[Work],
    max_rewind: usize,
    wanted: impl Fn(&Task, &Work) -> bool,
) -> Vec<Reply<'a>> {
    let is_wanted = |index, task: &Task| {
        task.sequence.is_some() && plan.iter().any(|work| work.task == index && wanted(task, work))
    };
    let tasks = tasks.iter_mut().enumerate().filter(|(index, task)| is_wanted(*index, task));
    tasks.map(|(_, task)| task.as_reply(max_rewind)).collect()
}
