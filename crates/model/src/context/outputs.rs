//! The end of a step: all that it was asked for, in one read from the device.

use tokenmill_backend::BackendError;

use crate::blocks::Workspace;
use crate::{Batch, Model};

#[derive(Default)]
pub(super) struct Outputs {
    /// Of the rows that asked for their final state.
    pub states: Vec<f32>,
    /// Of the rows that gave logits, if the model has a next-token head to go on from them.
    pub logit_states: Vec<f32>,
    /// Where the rows of one kind lie among the wanted ones.
    places: Vec<u32>,
}

impl Outputs {
    /// Goes on from the wanted rows in `normed`, leaves those that give logits, and gives them.
    pub fn read<'a>(
        &mut self,
        model: &Model,
        batch: &Batch,
        work: &'a mut Workspace,
    ) -> Result<&'a [f32], BackendError> {
        self.states.clear();
        self.logit_states.clear();
        let Workspace { executor, normed, scratch: [states, ..], .. } = work;
        if batch.logit_rows().is_empty() {
            // Even a step that gives nothing reads, since that frees the back end for others.
            self.states.extend(executor.read(normed)?);
            executor.keep_rows(normed, &[]);
            return Ok(&[]);
        }
        let has_states = !batch.state_rows().is_empty();
        if has_states {
            executor.columns(normed, 0..model.info().hidden_size, states);
            executor.keep_rows(states, self.places(batch, batch.state_rows()));
            executor.keep_rows(normed, self.places(batch, batch.logit_rows()));
        }
        model.architecture.embeddings().unembed(work);
        let Workspace { executor, normed, logits, scratch: [states, ..], .. } = work;
        let mut others = [(&*states, &mut self.states), (&*normed, &mut self.logit_states)];
        let wanted = usize::from(!has_states)..1 + usize::from(model.has_head());
        executor.read_with(logits, &mut others[wanted])
    }

    fn places(&mut self, batch: &Batch, rows: &[u32]) -> &[u32] {
        let place = |row: &u32| batch.wanted_rows().partition_point(|other| other < row) as u32;
        self.places.clear();
        self.places.extend(rows.iter().map(place));
        &self.places
    }
}
