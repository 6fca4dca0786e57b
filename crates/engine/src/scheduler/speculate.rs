//! Adding drafted tokens to a step.

use super::Scheduler;
use crate::Core;

impl<C: Core> Scheduler<C> {
    /// For a plan of replies alone, in task order. Drafts take only pages that nobody is using.
    pub(super) fn speculate(&mut self) {
        let Some(drafter) = &mut self.drafter else { return };
        let mut planned = self.plan.iter().map(|work| work.task).peekable();
        let tasks = self.tasks.iter_mut().enumerate();
        let mut replies: Vec<_> = tasks
            .filter(|(index, _)| planned.next_if_eq(index).is_some())
            .filter_map(|(_, task)| task.as_reply())
            .collect();
        drafter.propose(&mut replies, self.options.prefill_pause, &mut self.candidates);

        for work in &self.plan {
            let task = &mut self.tasks[work.task];
            let (slots, memory) = (1 + task.draft.tokens().len(), self.core.memory());
            if !task.sequence.is_some_and(|sequence| self.index.reserve(sequence, slots, memory)) {
                task.draft.shorten(0);
            }
        }
    }
}
