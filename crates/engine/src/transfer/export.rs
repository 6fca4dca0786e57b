//! Copies of the pages that another engine needs to go on from a request's prompts.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use tokenmill_model::{Page, PageKind};

use super::{Depot, Fingerprint, Lease, lock};
use crate::Core;
use crate::disk::entry;
use crate::prefix::{Digest, Hit, Key};

/// Has each prompt's pages by the time that its first token can be read, as far as the depot has
/// room. Being copies, they outlast evictions and the engine itself.
pub struct Export {
    depot: Arc<Depot>,
    fingerprint: Fingerprint,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    pages: VecDeque<(Key, Vec<u8>, Lease)>,
    copied: HashSet<Digest>,
}

impl Export {
    pub fn new(depot: &Arc<Depot>, fingerprint: Fingerprint) -> Arc<Self> {
        Arc::new(Self { depot: Arc::clone(depot), fingerprint, contents: Mutex::default() })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.contents).pages.is_empty()
    }

    /// Takes out the earliest page, and hashes it.
    pub fn next_entry(&self) -> Option<Vec<u8>> {
        let (key, page, _lease) = lock(&self.contents).pages.pop_front()?;
        let mut bytes = Vec::with_capacity(page.len() + entry::OVERHEAD);
        entry::write(&mut bytes, &self.fingerprint, &key, &page).ok()?;
        Some(bytes)
    }

    pub(crate) fn fill(&self, hit: &Hit<Page>, core: &mut dyn Core) {
        let kinds = PageKind::ALL.into_iter().zip(&hit.pages);
        let steps = kinds.flat_map(|(kind, steps)| steps.iter().map(move |step| (kind, step)));
        let mut copies = Vec::new();
        for (kind, step) in
            steps.filter(|(_, it)| !lock(&self.contents).copied.contains(&it.digest))
        {
            let Ok(page) = core.save_page(kind, *step.value) else { return };
            let Some(lease) = self.depot.lease(page.len() + entry::OVERHEAD) else {
                tracing::warn!("the memory for transfers is full, so a peer computes more itself");
                // Without the window or state at their end, the first pages are of no use.
                copies.retain(|_| core.memory().layout().is_plain());
                break;
            };
            copies.push((step.key.clone(), page, lease));
        }
        let contents = &mut *lock(&self.contents);
        contents.copied.extend(copies.iter().map(|(key, ..)| key.digest()));
        contents.pages.extend(copies);
    }
}
