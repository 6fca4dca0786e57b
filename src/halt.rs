//! Failing every reply of an engine that open connections still hold on to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokenmill_engine::{Batch, Core, CoreError, Memory, Page};

/// A switch. Its clones are the same switch.
#[derive(Clone, Default)]
pub struct Halt(Arc<AtomicBool>);

impl Halt {
    /// Makes each later step fail, and with it each reply. What is cached can still be saved.
    pub fn trigger(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn guard(self, core: impl Core) -> impl Core {
        Guarded { core, halt: self }
    }
}

struct Guarded<C> {
    core: C,
    halt: Halt,
}

impl<C: Core> Core for Guarded<C> {
    fn vocab_size(&self) -> usize {
        self.core.vocab_size()
    }

    fn memory(&mut self) -> &mut Memory {
        self.core.memory()
    }

    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError> {
        if self.halt.0.load(Relaxed) {
            return Err("the server is shutting down".into());
        }
        self.core.step(batch)
    }

    fn save_page(&mut self, page: Page) -> Vec<u8> {
        self.core.save_page(page)
    }

    fn restore_page(&mut self, page: Page, bytes: &[u8]) -> bool {
        self.core.restore_page(page, bytes)
    }
}
