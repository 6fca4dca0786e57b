//! Moving a prompt's pages between engines, as entries of the disk cache's format.
//!
//! One engine's jobs fill an [`Export`]. Another's wait for an [`Import`], whose [`Supply`] gets
//! those entries. Whatever does not arrive is computed.

mod export;
mod import;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use crate::disk::entry::Fingerprint;
pub use export::Export;
pub use import::{Import, Supply};

/// The part that a request's jobs play.
#[derive(Clone)]
pub enum Transfer {
    Export(Arc<Export>),
    Import(Arc<Import>),
}

impl Transfer {
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Export(export) => export.fingerprint(),
            Self::Import(import) => import.fingerprint,
        }
    }

    /// If a job must wait, the calling thread is unparked when it no longer has to.
    pub(crate) fn is_ready(&self) -> bool {
        match self {
            Self::Export(_) => true,
            Self::Import(import) => import.has_arrived(),
        }
    }
}

/// Bounds the memory of all pages that are on their way in or out.
#[derive(Default)]
pub struct Depot {
    capacity: usize,
    leased: AtomicUsize,
    received_tokens: AtomicU64,
}

impl Depot {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, ..Self::default() })
    }

    pub fn lease(self: &Arc<Self>, bytes: usize) -> Option<Lease> {
        let more = |leased: usize| leased.checked_add(bytes).filter(|&sum| sum <= self.capacity);
        self.leased.fetch_update(Relaxed, Relaxed, more).ok()?;
        Some(Lease { depot: Arc::clone(self), bytes })
    }

    /// Prompt tokens that imports have saved computing.
    pub fn received_tokens(&self) -> u64 {
        self.received_tokens.load(Relaxed)
    }
}

/// Bytes of a depot, until this is dropped.
pub struct Lease {
    depot: Arc<Depot>,
    bytes: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.depot.leased.fetch_sub(self.bytes, Relaxed);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
