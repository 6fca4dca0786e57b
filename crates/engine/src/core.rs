//! What the scheduler needs from a model.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokenmill_model::{Abilities, Batch, Context, Memory, Page, PageKind, Pooler};

use crate::Pooling;

pub type CoreError = Box<dyn std::error::Error + Send + Sync>;

/// Rows of a step that may give logits beyond one for each job: scored prompt rows, or drafts. Each
/// is as large as the vocabulary.
pub(crate) const MAX_EXTRA_LOGIT_ROWS: usize = 64;

/// A model with its cache.
pub trait Core: Send + 'static {
    fn vocab_size(&self) -> usize;

    fn memory(&mut self) -> &mut Memory;

    /// Makes the memory's pending copies, computes the batch into slots that the caller has
    /// reserved, and advances each sequence. Gives `vocab_size` logits for each wanted row.
    /// On failure no sequence has advanced, though its state may be torn.
    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError>;

    fn save_page(&mut self, kind: PageKind, page: Page) -> Result<Vec<u8>, CoreError>;

    /// What one page takes. Only [`crate::Stats`] depend on it.
    fn page_bytes(&self, _: PageKind) -> usize {
        0
    }

    /// False if the bytes are not a page of this core. All zeros is an empty page.
    fn restore_page(&mut self, kind: PageKind, page: Page, bytes: &[u8]) -> bool;

    /// For [`crate::DraftSource::Head`], like the next. See [`Context::step_head`].
    fn step_head(
        &mut self,
        _: &Batch,
        _states: &[f32],
        _ahead: usize,
    ) -> Result<&[f32], CoreError> {
        Err("the model has no next-token head".into())
    }

    /// The final states of the rows that gave logits in the latest step of either kind.
    fn logit_states(&mut self) -> Result<&[f32], CoreError> {
        Ok(&[])
    }

    /// A core that does more than generate must also provide the three methods that follow.
    fn abilities(&self) -> Abilities {
        Abilities { generates: true, is_encoder: false, embedding_size: None, labels: None }
    }

    fn pooler(&self, _tokens: &[u32], _pooling: Pooling) -> Option<Pooler> {
        None
    }

    /// The states that the latest step was asked for, row after row.
    fn states(&mut self) -> Result<&[f32], CoreError> {
        Ok(&[])
    }

    /// The embedding or scores of a pooler that has had all its rows.
    fn finish(&mut self, pooler: &Pooler) -> Result<Vec<f32>, CoreError> {
        Ok(pooler.pooled())
    }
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

    fn save_page(&mut self, kind: PageKind, page: Page) -> Result<Vec<u8>, CoreError> {
        Ok(self.save_page(kind, page)?)
    }

    fn page_bytes(&self, kind: PageKind) -> usize {
        self.page_bytes(kind)
    }

    fn restore_page(&mut self, kind: PageKind, page: Page, bytes: &[u8]) -> bool {
        self.restore_page(kind, page, bytes)
    }

    fn step_head(
        &mut self,
        batch: &Batch,
        states: &[f32],
        ahead: usize,
    ) -> Result<&[f32], CoreError> {
        Ok(self.step_head(batch, states, ahead)?)
    }

    fn logit_states(&mut self) -> Result<&[f32], CoreError> {
        Ok(self.logit_states()?)
    }

    fn abilities(&self) -> Abilities {
        self.model().info().abilities
    }

    fn pooler(&self, tokens: &[u32], pooling: Pooling) -> Option<Pooler> {
        Some(self.pooler(pooling.head, tokens, pooling.skipped))
    }

    fn states(&mut self) -> Result<&[f32], CoreError> {
        Ok(self.states()?)
    }

    fn finish(&mut self, pooler: &Pooler) -> Result<Vec<f32>, CoreError> {
        Ok(self.finish(pooler)?)
    }
}

pub(crate) fn guarded_step<'a>(core: &'a mut dyn Core, batch: &Batch) -> Result<&'a [f32], String> {
    attempt(move || Core::step(core, batch))
}

/// Calls a core, with a panic as one more way to fail.
pub(crate) fn attempt<T>(work: impl FnOnce() -> Result<T, CoreError>) -> Result<T, String> {
    guarded(work)?.map_err(|error| error.to_string())
}

pub(crate) fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        format!("internal error: {text}")
    })
}
