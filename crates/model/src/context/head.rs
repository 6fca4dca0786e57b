//! Steps of the next-token (MTP) head alone.

use std::sync::Arc;

use tokenmill_backend::{BackendError, CacheType};

use super::Context;
use crate::{Batch, Model, StepError};

impl Context {
    /// A context that caches only the head's layer, and so takes only [`Self::step_head`]. Its
    /// caller advances the sequences.
    pub fn for_head(
        model: Arc<Model>,
        pages: usize,
        cache_type: CacheType,
    ) -> Result<Self, BackendError> {
        let own = model.architecture.head_cache();
        let layers = Vec::from_iter(own.map(|index| model.caches()[index]));
        let devices = model.devices.clone();
        let context = Self::with_layers(&devices, model, &layers, [pages, 0, 0], cache_type)?;
        Ok(Self { head_cache: own.map(|_| 0), ..context })
    }

    /// In any other context the model's own layers come first.
    pub(crate) fn is_for_head(&self) -> bool {
        self.head_cache == Some(0)
            || self.layers.is_empty() && self.model.info().abilities.generates
    }

    /// The final states of the rows that gave logits in the latest step of either kind.
    pub fn logit_states(&mut self) -> Result<&[f32], StepError> {
        if self.model.has_head() {
            return Ok(&self.outputs.logit_states);
        }
        Ok(self.workspace.executor.read(&self.workspace.normed)?)
    }

    /// Gives the head's logits for what follows each wanted row. `states` has, for every row, the
    /// final state of the row before it: the model's own, or else the head's.
    ///
    /// Each span starts `ahead` slots past its sequence's end, and sees what earlier calls put in
    /// between. No sequence advances, and the next [`Self::step`] overwrites those slots.
    pub fn step_head(
        &mut self,
        batch: &Batch,
        states: &[f32],
        ahead: usize,
    ) -> Result<&[f32], StepError> {
        let width = self.model.info().hidden_size;
        let refuse = |problem: &str| Err(StepError::BadBatch(problem.into()));
        let Some(cache) = self.head_cache else {
            return refuse("the model was loaded without a next-token head");
        };
        if states.len() != batch.tokens().len() * width || !batch.state_rows().is_empty() {
            return refuse("the head takes one state for each row, and gives logits");
        }
        self.check(batch)?;
        for span in batch.spans() {
            self.memory.reserve(span.sequence, ahead + span.rows.len())?;
        }
        self.place_pages(batch, ahead);
        self.make_copies();

        let (architecture, work) = (&self.model.architecture, &mut self.workspace);
        work.executor.adapters = Default::default();
        work.executor.write(states, width, &mut work.normed);
        architecture.forward_head(batch, cache, work);
        Ok(self.outputs.read(&self.model, batch, work)?)
    }
}
