//! Embeddings that come with a batch, on their way into the residual stream.

use super::{Embeddings, Workspace};
use crate::Batch;

impl Embeddings {
    /// Puts them in the place of their tokens' rows.
    pub fn replace_with_media(&self, batch: &Batch, work: &mut Workspace) {
        let embedded = batch.embedded();
        if !embedded.rows.is_empty() {
            work.executor.write(&embedded.values, embedded.width, &mut work.media);
            self.scatter(0, batch, work);
        }
    }

    /// After how many of the first layers the batch has something to add.
    pub fn stacked_layers(&self, batch: &Batch) -> usize {
        let embedded = batch.embedded();
        if embedded.rows.is_empty() { 0 } else { embedded.width / self.hidden_size - 1 }
    }

    /// Adds what follows one of those layers.
    pub fn add_stacked(&self, layer: usize, batch: &Batch, work: &mut Workspace) {
        self.scatter(layer + 1, batch, work);
    }

    fn scatter(&self, part: usize, batch: &Batch, work: &mut Workspace) {
        let Workspace { executor, media, hidden, scratch: [rows, ..], .. } = work;
        executor.columns(media, part * self.hidden_size..(part + 1) * self.hidden_size, rows);
        executor.scatter(rows, &batch.embedded().rows, part > 0, hidden);
    }
}
