//! The disk cache: pages of the prefix index, written in the background and read back on demand.

pub(crate) mod entry;
mod source;
mod store;

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokenmill_model::{Layout, Page, PageKind};

use crate::Core;
use crate::prefix::{Digest, Key, Path as KnownPath, PrefixIndex, Step, Symbol, Tree};
pub(crate) use source::{Blanks, Found, PageSource};
use store::Store;

/// Copies of one replica's pages that may wait for the writer. Further ones wait in the cache.
const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// Far above a page of any real model, so that a damaged entry cannot exhaust memory.
const MAX_PAGE_BYTES: u64 = 1 << 30;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The digest and size of a page that the writer is done with.
type Receipt = (Digest, usize);

enum Order {
    Save { key: Key, is_first: bool, page: Vec<u8>, voucher: Voucher },
    Touch(Digest),
}

/// Sends its receipt when it is dropped, so that nobody waits for a writer that has gone.
struct Voucher {
    receipt: Receipt,
    done: Sender<Receipt>,
    engine: Thread,
}

impl Drop for Voucher {
    fn drop(&mut self) {
        if self.done.send(self.receipt).is_ok() {
            self.engine.unpark();
        }
    }
}

/// The folder and its one writer, from which each replica takes a [`DiskCache`].
#[derive(Clone)]
pub struct SharedDiskCache {
    store: Arc<Store>,
    orders: Sender<Order>,
}

impl SharedDiskCache {
    /// Makes the folder if need be. Entries with another fingerprint are never read.
    pub fn open(folder: &Path, max_bytes: u64, fingerprint: [u8; 32]) -> io::Result<Self> {
        let store = Arc::new(Store::open(folder, max_bytes, fingerprint)?);
        let ((orders, inbox), shared) = (channel(), store.clone());
        thread::Builder::new().name("disk-cache".into()).spawn(move || write(&shared, inbox))?;
        Ok(Self { store, orders })
    }

    pub fn handle(&self) -> DiskCache {
        let (Self { store, orders }, (done, receipts)) = (self.clone(), channel());
        let (unsaved, pending) = Default::default();
        DiskCache { store, orders, done, receipts, unsaved, pending, buffered_bytes: 0 }
    }
}

/// Keeps computed prefixes across restarts. Whatever goes wrong with it costs only recomputing.
pub struct DiskCache {
    store: Arc<Store>,
    orders: Sender<Order>,
    done: Sender<Receipt>,
    receipts: Receiver<Receipt>,
    /// Parents come before their children. The flag marks a page that has none.
    unsaved: VecDeque<(PageKind, Key, bool)>,
    /// Those in `unsaved` or with the writer.
    pending: HashSet<Digest>,
    buffered_bytes: usize,
}

impl DiskCache {
    /// For a scheduler that has the folder to itself.
    pub fn open(folder: &Path, max_bytes: u64, fingerprint: [u8; 32]) -> io::Result<Self> {
        Ok(SharedDiskCache::open(folder, max_bytes, fingerprint)?.handle())
    }

    /// Notes which of a published prefix's pages the disk lacks, beyond the first `offered`. Those
    /// were refused if they are still lacking, and copying them again would not help.
    pub(crate) fn offer(
        &mut self,
        root: Digest,
        tokens: &[Symbol],
        offered: usize,
        index: &Tree<Page>,
    ) {
        let mut last_stored = None;
        for (depth, step) in index.walk(root, tokens).enumerate() {
            match self.stored(&step) {
                Some(stored) => last_stored = Some(stored),
                None if depth >= offered => self.enqueue(PageKind::Full, &step, depth == 0),
                None => {}
            }
        }
        last_stored.into_iter().for_each(|digest| self.touch(digest));
    }

    /// The same for the snapshot at the end of `path`.
    pub(crate) fn offer_snapshot(&mut self, path: &KnownPath<Page>) {
        for (kind, step) in path.snapshot() {
            match self.stored(&step) {
                Some(stored) => self.touch(stored),
                None => self.enqueue(kind, &step, true),
            }
        }
    }

    /// The entry that holds a page's tokens, and perhaps more.
    fn stored(&self, Step { key, digest, .. }: &Step<Page>) -> Option<Digest> {
        let tree = &self.store.catalogue().tree;
        let longer = || Some(tree.covering(key.parent, &key.tokens)?.digest);
        tree.contains(*digest).then_some(*digest).or_else(longer)
    }

    fn enqueue(&mut self, kind: PageKind, step: &Step<Page>, is_first: bool) {
        if self.pending.insert(step.digest) {
            self.unsaved.push_back((kind, step.key.clone(), is_first));
        }
    }

    fn touch(&self, digest: Digest) {
        if self.buffered_bytes < MAX_BUFFERED_BYTES {
            // If the writer is gone, nothing is evicted either.
            let _ = self.orders.send(Order::Touch(digest));
        }
    }

    /// Hands the writer as many pages as it has room for. It unparks this thread as it goes.
    pub(crate) fn flush(&mut self, index: &PrefixIndex, core: &mut dyn Core) {
        while let Ok(receipt) = self.receipts.try_recv() {
            self.settle(receipt);
        }
        while self.buffered_bytes < MAX_BUFFERED_BYTES
            && let Some((kind, key, is_first)) = self.unsaved.pop_front()
        {
            let digest = key.digest();
            let step = index.tree(kind).covering(key.parent, &key.tokens);
            // The page may have been evicted while it waited, or lost with its device.
            let Some(page) = step.and_then(|step| core.save_page(kind, *step.value).ok()) else {
                self.pending.remove(&digest);
                continue;
            };
            self.buffered_bytes += page.len();
            let (receipt, done) = ((digest, page.len()), self.done.clone());
            let voucher = Voucher { receipt, done, engine: thread::current() };
            let _ = self.orders.send(Order::Save { key, is_first, page, voucher });
        }
    }

    /// Waits until everything that was offered is written.
    pub(crate) fn finish(&mut self, index: &PrefixIndex, core: &mut dyn Core) {
        self.flush(index, core);
        while !self.pending.is_empty()
            && let Ok(receipt) = self.receipts.recv()
        {
            self.settle(receipt);
            self.flush(index, core);
        }
    }

    fn settle(&mut self, (digest, bytes): Receipt) {
        self.pending.remove(&digest);
        self.buffered_bytes -= bytes;
    }
}

impl PageSource for DiskCache {
    fn find(&self, layout: Layout, root: Digest, tokens: &[Symbol]) -> Found {
        Found::within(&self.store.catalogue().tree, layout, root, tokens)
    }

    fn restore(&self, kind: PageKind, key: &Key, page: Page, core: &mut dyn Core) -> bool {
        self.store.load(key.digest(), MAX_PAGE_BYTES, |bytes| core.restore_page(kind, page, bytes))
    }
}

fn write(store: &Store, orders: Receiver<Order>) {
    let mut warned: Option<Instant> = None;
    for order in orders {
        match order {
            Order::Touch(digest) => store.touch(digest),
            Order::Save { key, is_first, page, voucher } => {
                if let Err(error) = store.save(key, is_first, &page)
                    && warned.is_none_or(|then| then.elapsed() > WARNING_INTERVAL)
                {
                    let folder = store.folder().display();
                    tracing::warn!(
                        "cannot write to the disk cache in {folder}: {error}; serving goes on"
                    );
                    warned = Some(Instant::now());
                }
                drop(voucher);
            }
        }
    }
}
