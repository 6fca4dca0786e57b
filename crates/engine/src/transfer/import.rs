//! Entries from another engine, from their arrival until a job takes them into the cache.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};

use tokenmill_model::{Layout, Page, PageKind};

use super::{Depot, Fingerprint, Lease, lock};
use crate::Core;
use crate::disk::{Found, PageSource, entry};
use crate::prefix::{Digest, Key, Symbol, Tree};

/// Its jobs wait until its [`Supply`] is dropped. Each then uses the entries of its own prompt.
pub struct Import {
    depot: Arc<Depot>,
    pub(super) fingerprint: Fingerprint,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Keys stay after their entries have been used, since other prompts may go through them.
    keys: Tree<()>,
    entries: HashMap<Digest, (Vec<u8>, Lease)>,
    has_arrived: bool,
    waiting: Vec<Thread>,
}

impl Import {
    pub fn new(depot: &Arc<Depot>, fingerprint: Fingerprint) -> (Arc<Self>, Supply) {
        let (depot, contents) = (Arc::clone(depot), Mutex::default());
        let import = Arc::new(Self { depot, fingerprint, contents });
        let supply = Supply { import: Arc::downgrade(&import) };
        (import, supply)
    }

    pub(super) fn has_arrived(&self) -> bool {
        let (contents, own) = (&mut *lock(&self.contents), thread::current());
        if !contents.has_arrived && contents.waiting.iter().all(|it| it.id() != own.id()) {
            contents.waiting.push(own);
        }
        contents.has_arrived
    }

    pub(crate) fn count_received(&self, tokens: usize) {
        self.depot.received_tokens.fetch_add(tokens as u64, Relaxed);
    }

    /// Frees what is left of a prompt's entries, such as those that the cache had already.
    pub(crate) fn release(&self, layout: Layout, root: Digest, tokens: &[Symbol]) {
        let found = self.find(layout, root, tokens);
        let entries = &mut lock(&self.contents).entries;
        found.entries.iter().for_each(|(_, key, _)| _ = entries.remove(&key.digest()));
    }
}

impl PageSource for Import {
    fn find(&self, layout: Layout, root: Digest, tokens: &[Symbol]) -> Found {
        Found::within(&lock(&self.contents).keys, layout, root, tokens)
    }

    fn restore(&self, kind: PageKind, key: &Key, page: Page, core: &mut dyn Core) -> bool {
        let taken = lock(&self.contents).entries.remove(&key.digest());
        taken.is_some_and(|(bytes, _lease)| core.restore_page(kind, page, entry::page(&bytes)))
    }
}

/// Dropping it lets the jobs go on with what has been added.
pub struct Supply {
    import: Weak<Import>,
}

impl Supply {
    /// Hashes the entry. False if it is damaged, or of another version or fingerprint.
    pub fn add(&self, bytes: Vec<u8>, lease: Lease) -> bool {
        let Some(import) = self.import.upgrade() else { return true };
        let Some(key) = entry::read_key(&bytes, &import.fingerprint) else { return false };
        let digest = key.digest();
        if entry::read_page(&bytes, &import.fingerprint, digest).is_none() {
            return false;
        }
        let contents = &mut *lock(&import.contents);
        if !contents.keys.contains(digest) {
            contents.keys.insert(key, (), 0);
        }
        contents.entries.insert(digest, (bytes, lease));
        true
    }

    /// Whether all jobs that waited for it are gone.
    pub fn is_abandoned(&self) -> bool {
        self.import.strong_count() == 0
    }
}

impl Drop for Supply {
    fn drop(&mut self) {
        if let Some(import) = self.import.upgrade() {
            let contents = &mut *lock(&import.contents);
            contents.has_arrived = true;
            contents.waiting.drain(..).for_each(|engine| engine.unpark());
        }
    }
}
