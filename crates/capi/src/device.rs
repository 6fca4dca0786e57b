//! The one place where a back end is chosen.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokenmill_backend::Backend;
use tokenmill_cpu::Cpu;

/// Weak, so that its threads end with the last model.
static SHARED: Mutex<Weak<Cpu>> = Mutex::new(Weak::new());

/// The back end for the weights of a model or a tower. All share one set of threads, since more
/// threads than cores would slow each other down.
pub fn backend() -> Arc<dyn Backend> {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    let new = || Arc::new(Cpu::new(tokenmill_platform::default_threads()));
    let cpu = shared.upgrade().unwrap_or_else(new);
    *shared = Arc::downgrade(&cpu);
    cpu
}
