//! Running a tower.

use std::sync::Arc;

use tokenmill_backend::BackendError;

use super::{Tower, TowerFamily, TowerInput};
use crate::blocks::Workspace;

#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    #[error("the encoding was cancelled")]
    Cancelled,
    #[error("the encoder cannot take an input of size {size:?}: {problem}")]
    BadInput { size: [usize; 3], problem: String },
    #[error(transparent)]
    Backend(#[from] BackendError),
}

impl TowerInput {
    pub(super) fn refuse(&self, problem: impl Into<String>) -> EncodeError {
        EncodeError::BadInput { size: self.size, problem: problem.into() }
    }
}

/// A tower with an executor and buffers of its own.
pub struct TowerRunner {
    tower: Arc<Tower>,
    work: Workspace,
}

/// What a network computes with.
pub(super) struct Pass<'a> {
    pub work: &'a mut Workspace,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl Tower {
    pub fn runner(self: &Arc<Self>) -> TowerRunner {
        let work = Workspace::new(self.backend.executor(), Vec::new());
        TowerRunner { tower: self.clone(), work }
    }
}

impl TowerRunner {
    /// Has it use at most so many of the back end's threads.
    pub fn limit_threads(&mut self, threads: usize) {
        self.work.executor.limit_threads(threads);
    }

    /// The rows of all inputs, one after another. `is_cancelled` is asked before each layer.
    ///
    /// Frames pass through one at a time. One has enough patches to keep the kernels busy, and so
    /// neither the bits nor the working memory depend on the rest.
    pub fn encode(
        &mut self,
        inputs: &[&TowerInput],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<f32>, EncodeError> {
        let channels = if self.tower.info.family == TowerFamily::Qwen2Audio { 1 } else { 3 };
        let (mut pass, mut rows) = (Pass { work: &mut self.work, is_cancelled }, Vec::new());
        for input in inputs {
            let len = input.size.into_iter().try_fold(channels, usize::checked_mul);
            if input.values.is_empty() || len != Some(input.values.len()) {
                return Err(input.refuse(format!("it has {} values", input.values.len())));
            }
            self.tower.network.encode(input, &mut pass, &mut rows)?;
        }
        Ok(rows)
    }
}

impl Pass<'_> {
    pub fn go_on(&mut self) -> Result<(), EncodeError> {
        if !(self.is_cancelled)() {
            return Ok(());
        }
        // Reading ends the executor's turn on the device.
        self.work.executor.read(&self.work.hidden)?;
        Err(EncodeError::Cancelled)
    }
}
