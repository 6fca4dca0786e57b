//! The one place where a back end is chosen.

use std::sync::Arc;

use tokenmill_backend::Backend;
use tokenmill_cpu::Cpu;

/// The back end for the weights of a model or a tower.
pub fn backend() -> Arc<dyn Backend> {
    Arc::new(Cpu::new(tokenmill_platform::default_threads()))
}
