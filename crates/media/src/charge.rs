use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Bytes that count in a total until this is dropped.
pub struct Charge {
    pub(crate) bytes: usize,
    pub(crate) total: Arc<AtomicUsize>,
}

impl Charge {
    pub fn new(bytes: usize, total: &Arc<AtomicUsize>) -> Self {
        total.fetch_add(bytes, Ordering::Relaxed);
        Self { bytes, total: Arc::clone(total) }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
