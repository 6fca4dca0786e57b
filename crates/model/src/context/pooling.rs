//! From an input's final states to its embedding or scores.

use super::Context;
use crate::{Head, Pooler, StepError};

impl Context {
    /// What gathers the states of `tokens` for `head`. The first `skipped` tokens are a prompt,
    /// which stays out of the pool if the model's files say so.
    pub fn pooler(&self, head: Head, tokens: &[u32], skipped: usize) -> Pooler {
        let width = self.model.info().hidden_size;
        match self.model.readout(head) {
            Some(readout) => readout.pooler(head, width, tokens, skipped),
            None => Pooler::new(head, &[], width, 0..tokens.len()),
        }
    }

    /// The embedding or the scores, not normalised, once `pooler` has had all its rows.
    pub fn finish(&mut self, pooler: &Pooler) -> Result<Vec<f32>, StepError> {
        let refuse = |problem: &str| Err(StepError::BadBatch(problem.into()));
        let Some(readout) = self.model.readout(pooler.head()) else {
            return refuse("the model has no such head");
        };
        if !pooler.is_complete() {
            return refuse("the pool has not had all its rows");
        }
        Ok(readout.apply(pooler.pooled(), &mut self.workspace)?)
    }
}
