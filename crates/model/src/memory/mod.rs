//! Which sequence holds which page. No tensor is touched here.
//!
//! Sequences share pages. A shared page only ever grows, so the first sequence to continue past
//! its filled slots writes in place, and any other writer gets a copy. A shared state is always
//! copied.

mod layout;
mod pool;
mod reserve;
#[cfg(test)]
mod tests;

use slab::Slab;
use tokenmill_backend::{PAGE_TOKENS, Page};

use PageKind::{Full, State, Window};
pub use layout::{Footprint, Layout, PageKind};
pub use pool::Pool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceId(usize);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cache has no free page")]
pub struct NoRoom;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the sequence can be emptied, or cut to {earliest} tokens or more, but no further")]
pub struct Irrevocable {
    pub earliest: usize,
}

/// The pages from which a sequence goes on.
#[derive(Clone, Default)]
pub struct Prefix {
    pub len: usize,
    /// Of each kind, in order. The window's end with the one that holds the last slot.
    pub pages: [Vec<Page>; 3],
    /// Rows that are part of the state for good. The others are revocable.
    pub settled: usize,
}

#[derive(Clone, Default)]
struct Sequence {
    /// Reserved ones included.
    pages: [Vec<Page>; 3],
    len: usize,
    /// Slots below this are filled or reserved.
    reserved: usize,
    /// Window pages that it has let go.
    dropped: usize,
    settled: usize,
    /// The most rows that its next step leaves revocable.
    revocable: usize,
    /// A step began on its state and did not end.
    is_torn: bool,
}

impl Sequence {
    fn dropped(&self, kind: PageKind) -> usize {
        if kind == Window { self.dropped } else { 0 }
    }
}

/// A clone has no tensors behind it, and serves to try out a series of steps.
#[derive(Clone)]
pub struct Memory {
    layout: Layout,
    pools: [Pool; 3],
    sequences: Slab<Sequence>,
    copies: Vec<(PageKind, Page, Page)>,
    keeps_windows: bool,
}

impl Memory {
    /// For tests: a model with full pages alone.
    pub fn new(pages: usize) -> Self {
        Self::with_layout(Layout::default(), [pages, 0, 0])
    }

    /// `capacity` has the pages of each kind.
    pub fn with_layout(layout: Layout, capacity: [usize; 3]) -> Self {
        let pools = capacity.map(Pool::new);
        Self { layout, pools, sequences: Slab::new(), copies: Vec::new(), keeps_windows: false }
    }

    /// Stops windows from letting go of pages, so that a sequence can be cut anywhere. Their pool
    /// must then be as large as that of full pages.
    pub fn keep_windows(&mut self) {
        self.keeps_windows = true;
    }

    pub(crate) fn keeps_windows(&self) -> bool {
        self.keeps_windows
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn pool(&self, kind: PageKind) -> &Pool {
        &self.pools[kind as usize]
    }

    pub fn pool_mut(&mut self, kind: PageKind) -> &mut Pool {
        &mut self.pools[kind as usize]
    }

    /// The pools that the model uses.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.kinds().map(|kind| self.pool(kind))
    }

    /// The longest sequence that fits.
    pub fn max_len(&self) -> usize {
        let [pages, windows, states] = self.pools.each_ref().map(Pool::capacity);
        let pages = if windows < self.layout.window_pages() { pages.min(windows) } else { pages };
        if self.layout.is_recurrent && states == 0 { 0 } else { pages * PAGE_TOKENS }
    }

    /// The most rows that one step is sure to have room for, anywhere in a sequence that fits.
    pub fn max_rows(&self) -> usize {
        let windows = self.pool(Window).capacity();
        if !self.layout.has(Window) || windows * PAGE_TOKENS >= self.max_len() {
            return self.max_len();
        }
        (windows - self.layout.window_pages()) * PAGE_TOKENS + 1
    }

    /// For a model with full pages alone, a new sequence whose first `len` slots are those of
    /// `pages`. For any model, an empty one.
    pub fn create(&mut self, pages: &[Page], len: usize) -> SequenceId {
        assert!(len == 0 || self.layout.is_plain(), "full pages are not all of this prefix");
        let pages = [pages[..len.div_ceil(PAGE_TOKENS)].to_vec(), Vec::new(), Vec::new()];
        self.resume(Prefix { len, pages, settled: 0 })
    }

    /// A new sequence over pages that others hold or keep.
    pub fn resume(&mut self, Prefix { len, pages, settled }: Prefix) -> SequenceId {
        let passed = len.div_ceil(PAGE_TOKENS) - pages[Window as usize].len();
        let dropped = if self.layout.has(Window) { passed } else { 0 };
        self.insert(Sequence { pages, len, reserved: len, dropped, settled, ..Sequence::default() })
    }

    pub fn fork(&mut self, id: SequenceId) -> SequenceId {
        let fork = self.insert(self.sequences[id.0].clone());
        self.unreserve(fork);
        fork
    }

    pub fn remove(&mut self, id: SequenceId) {
        self.clear(id);
        self.sequences.remove(id.0);
    }

    pub fn contains(&self, id: SequenceId) -> bool {
        self.sequences.contains(id.0)
    }

    pub fn len(&self, id: SequenceId) -> usize {
        self.sequences[id.0].len
    }

    /// The sequence's full pages in order, reserved ones included.
    pub fn page_table(&self, id: SequenceId) -> &[Page] {
        self.pages(Full, id).1
    }

    /// How many pages of a kind the sequence has let go, and those that follow.
    pub fn pages(&self, kind: PageKind, id: SequenceId) -> (usize, &[Page]) {
        let sequence = &self.sequences[id.0];
        (sequence.dropped(kind), &sequence.pages[kind as usize])
    }

    /// The page that holds the sequence's state, if it has a sound one, and its settled rows.
    pub fn state(&self, id: SequenceId) -> Option<(Page, usize)> {
        let Sequence { pages, len, settled, is_torn, .. } = &self.sequences[id.0];
        let page = pages[State as usize].first().filter(|_| *len > 0 && !is_torn)?;
        Some((*page, *settled))
    }

    /// Whether a step failed after it may have changed the sequence's state. The sequence cannot go
    /// on until it is cleared.
    pub fn is_torn(&self, id: SequenceId) -> bool {
        self.sequences[id.0].is_torn
    }

    /// How many of their first slots two sequences hold in the same full pages.
    pub fn common_len(&self, first: SequenceId, second: SequenceId) -> usize {
        let pairs = self.page_table(first).iter().zip(self.page_table(second));
        let pages = pairs.take_while(|(first, second)| first == second).count();
        (pages * PAGE_TOKENS).min(self.len(first)).min(self.len(second))
    }

    /// The first slot that every layer still has by itself, and not only as part of a state.
    pub fn first_slot(&self, id: SequenceId) -> usize {
        let sequence = &self.sequences[id.0];
        (sequence.dropped * PAGE_TOKENS).max(sequence.settled.saturating_sub(1))
    }

    /// Fails where [`Self::truncate`] would.
    pub fn check_truncate(&self, id: SequenceId, len: usize) -> Result<(), Irrevocable> {
        let sequence = &self.sequences[id.0];
        let window = self.layout.window.filter(|_| sequence.dropped > 0);
        let earliest = window.map_or(0, |window| sequence.dropped * PAGE_TOKENS + window - 1);
        let earliest = earliest.max(sequence.settled);
        if (1..earliest).contains(&len) { Err(Irrevocable { earliest }) } else { Ok(()) }
    }

    /// Forgets the slots from `len` on, and any reservation, or changes nothing.
    pub fn truncate(&mut self, id: SequenceId, len: usize) -> Result<(), Irrevocable> {
        self.check_truncate(id, len)?;
        if len == 0 {
            self.clear(id);
        } else {
            self.sequences[id.0].len = self.len(id).min(len);
            self.unreserve(id);
        }
        Ok(())
    }

    pub fn clear(&mut self, id: SequenceId) {
        let sequence = std::mem::take(&mut self.sequences[id.0]);
        for (pool, pages) in self.pools.iter_mut().zip(sequence.pages) {
            pages.into_iter().for_each(|page| pool.release(page));
        }
    }

    /// Lets go of the pages that the window has left behind.
    pub fn slide(&mut self, id: SequenceId) {
        if self.keeps_windows {
            return;
        }
        let sequence = &mut self.sequences[id.0];
        let first = self.layout.first_kept_page(sequence.len);
        if let Some(passed @ 1..) = first.checked_sub(sequence.dropped) {
            let pool = &mut self.pools[Window as usize];
            sequence.pages[Window as usize].drain(..passed).for_each(|page| pool.release(page));
            sequence.dropped = first;
        }
    }

    /// Swaps one of a sequence's pages for another with the same contents.
    pub fn replace_page(&mut self, kind: PageKind, id: SequenceId, index: usize, page: Page) {
        let (sequence, pool) = (&mut self.sequences[id.0], &mut self.pools[kind as usize]);
        let index = index - sequence.dropped(kind);
        pool.hold(page);
        pool.release(std::mem::replace(&mut sequence.pages[kind as usize][index], page));
    }

    fn kinds(&self) -> impl Iterator<Item = PageKind> + use<> {
        let layout = self.layout;
        PageKind::ALL.into_iter().filter(move |&kind| layout.has(kind))
    }

    fn insert(&mut self, sequence: Sequence) -> SequenceId {
        for (pool, pages) in self.pools.iter_mut().zip(&sequence.pages) {
            pages.iter().for_each(|&page| pool.hold(page));
        }
        SequenceId(self.sequences.insert(sequence))
    }
}
