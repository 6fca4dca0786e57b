//! Counting the holders of one kind of page.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokenmill_backend::Page;

#[derive(Clone, Copy, Default)]
struct PageState {
    sequences: u32,
    /// Held for later, whether or not a sequence uses it.
    kept: bool,
    /// Slots that some holder has written or is about to.
    filled: usize,
}

#[derive(Clone, Default)]
pub struct Pool {
    capacity: usize,
    /// Grows only when no earlier page is free, so that little memory is ever touched.
    pages: Vec<PageState>,
    free: BinaryHeap<Reverse<Page>>,
    in_use: usize,
}

impl Pool {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Pages that are neither used by a sequence nor kept.
    pub fn free_pages(&self) -> usize {
        self.capacity - self.pages.len() + self.free.len()
    }

    /// Pages that a sequence holds.
    pub fn pages_in_use(&self) -> usize {
        self.in_use
    }

    pub fn is_in_use(&self, page: Page) -> bool {
        self.pages[page as usize].sequences > 0
    }

    pub(crate) fn is_kept(&self, page: Page) -> bool {
        self.pages[page as usize].kept
    }

    /// How many pages would be free after these holds were released.
    pub(super) fn free_without(&self, mut holds: Vec<Page>) -> usize {
        holds.sort_unstable();
        let is_freed = |holds: &&[Page]| {
            let state = self.pages[holds[0] as usize];
            state.sequences as usize == holds.len() && !state.kept
        };
        self.free_pages() + holds.chunk_by(Page::eq).filter(is_freed).count()
    }

    /// Keeps a page that is in use from being freed with its last sequence.
    pub fn keep(&mut self, page: Page) {
        self.pages[page as usize].kept = true;
    }

    /// Keeps a free page, whose first `filled` slots the caller then writes.
    pub fn keep_new(&mut self, filled: usize) -> Option<Page> {
        let page = (self.free_pages() > 0).then(|| self.allocate())?;
        self.pages[page as usize] = PageState { sequences: 0, kept: true, filled };
        Some(page)
    }

    /// Undoes [`Self::keep`].
    pub fn discard(&mut self, page: Page) {
        self.pages[page as usize].kept = false;
        self.free_if_unheld(page);
    }

    /// Whether more than one sequence, or the keeper, depends on the page.
    pub(super) fn is_shared(&self, page: Page) -> bool {
        let state = self.pages[page as usize];
        state.sequences > 1 || state.kept
    }

    pub(super) fn filled(&self, page: Page) -> usize {
        self.pages[page as usize].filled
    }

    pub(super) fn fill(&mut self, page: Page, slots: usize) {
        self.pages[page as usize].filled = slots;
    }

    pub(super) fn allocate(&mut self) -> Page {
        self.free.pop().map(|Reverse(page)| page).unwrap_or_else(|| {
            self.pages.push(PageState::default());
            self.pages.len() as Page - 1
        })
    }

    pub(super) fn hold(&mut self, page: Page) {
        let state = &mut self.pages[page as usize];
        self.in_use += usize::from(state.sequences == 0);
        state.sequences += 1;
    }

    pub(super) fn release(&mut self, page: Page) {
        let state = &mut self.pages[page as usize];
        state.sequences -= 1;
        self.in_use -= usize::from(state.sequences == 0);
        self.free_if_unheld(page);
    }

    fn free_if_unheld(&mut self, page: Page) {
        let state = self.pages[page as usize];
        if state.sequences == 0 && !state.kept {
            self.free.push(Reverse(page));
        }
    }
}
