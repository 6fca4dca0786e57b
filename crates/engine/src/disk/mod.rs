//! The disk cache: pages of the prefix index, written in the background and read back on demand.

mod entry;
mod store;

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokenmill_model::Page;

use crate::Core;
use crate::prefix::{Digest, Key, Tree};
use store::Store;

/// Copies of pages that may wait for the writer. Further pages wait where they are, in the cache.
const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// Far above a page of any real model, so that a damaged entry cannot exhaust memory.
const MAX_PAGE_BYTES: u64 = 1 << 30;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

enum Order {
    Save { key: Key, is_first: bool, page: Vec<u8>, engine: Thread },
    Touch(Digest),
}

/// Keeps computed prefixes across restarts. Whatever goes wrong with it costs only recomputing.
pub struct DiskCache {
    store: Arc<Store>,
    orders: Sender<Order>,
    /// The digest and size of each page that the writer is done with.
    receipts: Receiver<(Digest, usize)>,
    /// Parents come before their children. The flag marks a prefix's first page.
    unsaved: VecDeque<(Key, bool)>,
    /// Those in `unsaved` or with the writer.
    pending: HashSet<Digest>,
    buffered_bytes: usize,
    /// A page of zeros, once the size of one is known.
    blank: Option<Vec<u8>>,
}

impl DiskCache {
    /// Makes the folder if need be. Entries with another fingerprint are never read.
    pub fn open(folder: &Path, max_bytes: u64, fingerprint: [u8; 32]) -> io::Result<Self> {
        let store = Arc::new(Store::open(folder, max_bytes, fingerprint)?);
        let ((orders, inbox), (done, receipts)) = (channel(), channel());
        let shared = store.clone();
        thread::Builder::new()
            .name("disk-cache".into())
            .spawn(move || write(&shared, inbox, &done))?;
        let (unsaved, pending) = Default::default();
        Ok(Self { store, orders, receipts, unsaved, pending, buffered_bytes: 0, blank: None })
    }

    /// The entries along the longest stored prefix of `tokens`, and how many tokens each matches.
    pub(crate) fn find(&self, root: Digest, tokens: &[u32]) -> Vec<(Digest, usize)> {
        let catalogue = self.store.catalogue();
        catalogue.tree.walk(root, tokens).map(|step| (step.digest, step.matched)).collect()
    }

    pub(crate) fn restore(&self, entry: Digest, page: Page, core: &mut dyn Core) -> bool {
        self.store.load(entry, MAX_PAGE_BYTES, |bytes| core.restore_page(page, bytes))
    }

    pub(crate) fn wipe(&mut self, page: Page, core: &mut dyn Core) {
        let blank = self.blank.get_or_insert_with(|| vec![0; core.save_page(page).len()]);
        core.restore_page(page, blank);
    }

    /// Notes which of a published prefix's pages the disk lacks, beyond the first `offered`. Those
    /// were refused if they are still lacking, and copying them again would not help.
    pub(crate) fn offer(
        &mut self,
        root: Digest,
        tokens: &[u32],
        offered: usize,
        index: &Tree<Page>,
    ) {
        let catalogue = self.store.catalogue();
        let mut last_stored = None;
        for (depth, step) in index.walk(root, tokens).enumerate() {
            if catalogue.tree.contains(step.digest) {
                last_stored = Some(step.digest);
            } else if let Some(longer) = catalogue.tree.covering(step.key.parent, &step.key.tokens)
            {
                last_stored = Some(longer.digest);
            } else if depth >= offered && self.pending.insert(step.digest) {
                self.unsaved.push_back((step.key.clone(), depth == 0));
            }
        }
        if let Some(digest) = last_stored.filter(|_| self.buffered_bytes < MAX_BUFFERED_BYTES) {
            // If the writer is gone, nothing is evicted either.
            let _ = self.orders.send(Order::Touch(digest));
        }
    }

    /// Hands the writer as many pages as it has room for. It unparks this thread as it goes.
    pub(crate) fn flush(&mut self, index: &Tree<Page>, core: &mut dyn Core) {
        while let Ok(receipt) = self.receipts.try_recv() {
            self.settle(receipt);
        }
        while self.buffered_bytes < MAX_BUFFERED_BYTES
            && let Some((key, is_first)) = self.unsaved.pop_front()
        {
            let digest = key.digest();
            let page =
                index.covering(key.parent, &key.tokens).map(|step| core.save_page(*step.value));
            let bytes = page.as_ref().map_or(0, Vec::len);
            let order =
                page.map(|page| Order::Save { key, is_first, page, engine: thread::current() });
            // The page may have been evicted while it waited.
            if order.is_some_and(|order| self.orders.send(order).is_ok()) {
                self.buffered_bytes += bytes;
            } else {
                self.pending.remove(&digest);
            }
        }
    }

    /// Waits until everything that was offered is written.
    pub(crate) fn finish(&mut self, index: &Tree<Page>, core: &mut dyn Core) {
        self.flush(index, core);
        while !self.pending.is_empty()
            && let Ok(receipt) = self.receipts.recv()
        {
            self.settle(receipt);
            self.flush(index, core);
        }
    }

    fn settle(&mut self, (digest, bytes): (Digest, usize)) {
        self.pending.remove(&digest);
        self.buffered_bytes -= bytes;
    }
}

fn write(store: &Store, orders: Receiver<Order>, done: &Sender<(Digest, usize)>) {
    let mut warned: Option<Instant> = None;
    for order in orders {
        match order {
            Order::Touch(digest) => store.touch(digest),
            Order::Save { key, is_first, page, engine } => {
                let receipt = (key.digest(), page.len());
                if let Err(error) = store.save(key, is_first, &page)
                    && warned.is_none_or(|then| then.elapsed() > WARNING_INTERVAL)
                {
                    let folder = store.folder().display();
                    tracing::warn!(
                        "cannot write to the disk cache in {folder}: {error}; serving goes on"
                    );
                    warned = Some(Instant::now());
                }
                if done.send(receipt).is_ok() {
                    engine.unpark();
                }
            }
        }
    }
}
