//! Telling a job that cannot be computed from a core that computes nothing.

use tokenmill_model::Prefix;

use super::Scheduler;
use crate::Core;
use crate::core::guarded_step;

impl<C: Core> Scheduler<C> {
    /// Computes one harmless row, if there is a page for it.
    pub(crate) fn probe(&mut self) -> Result<(), String> {
        let sequence = self.core.memory().resume(Prefix::default());
        let mut result = Ok(());
        if self.index.reserve(sequence, 1, self.core.memory()) {
            self.batch.clear();
            if self.core.abilities().generates {
                self.batch.push(sequence, 0, &[0], 1);
            } else {
                self.batch.push_pooled(sequence, 0, &[0], 1, None);
            }
            result = guarded_step(&mut self.core, &self.batch).map(drop);
        }
        self.core.memory().remove(sequence);
        result
    }

    /// Has a job's failure followed by a probe, for a caller that can replace the core.
    pub(crate) fn with_probes(self, probes: bool) -> Self {
        Self { probes, ..self }
    }

    /// The failure after which the core failed a probe too. The jobs are left as they were.
    pub(crate) fn breakdown(&self) -> Option<&str> {
        self.breakdown.as_deref()
    }
}
