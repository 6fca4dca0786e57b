//! Stopping slow decoding once nobody waits for it.
//!
//! Decoding blocks, many calls below the thread's owner, and starts at its first use. So the signal
//! goes with the thread rather than through each of those calls.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::error::{MediaError, Result};

thread_local! {
    static WATCHED: RefCell<Option<Weak<()>>> = const { RefCell::new(None) };
}

/// Somebody waits for some work, for as long as this lives.
#[derive(Default)]
pub struct Interest(Arc<()>);

impl Interest {
    /// Wraps `work`, whose decoding then fails soon after this is dropped. `ffmpeg` is killed.
    pub fn bind<T, F: FnOnce() -> T>(&self, work: F) -> impl FnOnce() -> T + use<T, F> {
        let watched = Arc::downgrade(&self.0);
        move || {
            let _outer = Restore(WATCHED.replace(Some(watched)));
            work()
        }
    }
}

/// Also after a panic, since the thread may be a pool's.
struct Restore(Option<Weak<()>>);

impl Drop for Restore {
    fn drop(&mut self) {
        WATCHED.set(self.0.take());
    }
}

pub(crate) fn check() -> Result<()> {
    match WATCHED.with_borrow(|watched| watched.as_ref().map(Weak::strong_count)) {
        Some(0) => Err(MediaError::Invalid("nobody waits for it any more".into())),
        _ => Ok(()),
    }
}
