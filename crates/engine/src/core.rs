//! What the scheduler needs from a model.

use tokenmill_model::{Batch, Context, Memory};

pub type CoreError = Box<dyn std::error::Error + Send + Sync>;

/// A model with its cache.
pub trait Core: Send + 'static {
    fn vocab_size(&self) -> usize;

    fn memory(&mut self) -> &mut Memory;

    /// Makes the memory's pending copies, computes the batch into slots that the caller has
    /// reserved, and advances each sequence. Gives `vocab_size` logits for each wanted row.
    /// On failure no sequence has advanced.
    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError>;
}

impl Core for Context {
    fn vocab_size(&self) -> usize {
        self.model().info().vocab_size
    }

    fn memory(&mut self) -> &mut Memory {
        self.memory()
    }

    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError> {
        Ok(self.step(batch)?)
    }
}
