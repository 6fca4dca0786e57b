//! Which sequence holds which page. No tensor is touched here.
//!
//! Sequences share pages. A shared page only ever grows, so the first sequence to continue past
//! its filled slots writes in place, and any other writer gets a copy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;
use tokenmill_backend::{PAGE_TOKENS, Page};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceId(pub(crate) usize);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cache has no free page")]
pub struct NoRoom;

#[derive(Clone, Copy, Default)]
struct PageState {
    sequences: u32,
    /// Held for later, whether or not a sequence uses it.
    kept: bool,
    /// Slots that some holder has written or is about to.
    filled: usize,
}

struct Sequence {
    pages: Vec<Page>,
    len: usize,
    /// Slots below this are filled or reserved.
    reserved: usize,
}

pub struct Memory {
    capacity: usize,
    /// Grows only when no earlier page is free, so that little memory is ever touched.
    pages: Vec<PageState>,
    free: BinaryHeap<Reverse<Page>>,
    in_use: usize,
    sequences: Slab<Sequence>,
    copies: Vec<(Page, Page)>,
}

impl Memory {
    pub fn new(pages: usize) -> Self {
        Self {
            capacity: pages,
            pages: Vec::new(),
            free: BinaryHeap::new(),
            in_use: 0,
            sequences: Slab::new(),
            copies: Vec::new(),
        }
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

    /// A new sequence whose first `len` slots are those of `pages`, which others hold or keep.
    pub fn create(&mut self, pages: &[Page], len: usize) -> SequenceId {
        let pages = pages[..len.div_ceil(PAGE_TOKENS)].to_vec();
        pages.iter().for_each(|&page| self.hold(page));
        SequenceId(self.sequences.insert(Sequence { pages, len, reserved: len }))
    }

    pub fn fork(&mut self, id: SequenceId) -> SequenceId {
        let pages = self.page_table(id).to_vec();
        self.create(&pages, self.len(id))
    }

    pub fn remove(&mut self, id: SequenceId) {
        self.truncate(id, 0);
        self.sequences.remove(id.0);
    }

    pub fn contains(&self, id: SequenceId) -> bool {
        self.sequences.contains(id.0)
    }

    pub fn len(&self, id: SequenceId) -> usize {
        self.sequences[id.0].len
    }

    /// The sequence's pages in order, reserved ones included.
    pub fn page_table(&self, id: SequenceId) -> &[Page] {
        &self.sequences[id.0].pages
    }

    /// Forgets the slots from `len` on, and any reservation.
    pub fn truncate(&mut self, id: SequenceId, len: usize) {
        let sequence = &mut self.sequences[id.0];
        sequence.len = sequence.len.min(len);
        sequence.reserved = sequence.len;
        for page in sequence.pages.split_off(sequence.len.div_ceil(PAGE_TOKENS)) {
            self.release(page);
        }
    }

    /// Free pages that [`Self::reserve`] would take.
    pub fn pages_needed(&self, id: SequenceId, slots: usize) -> usize {
        let sequence = &self.sequences[id.0];
        let new = (sequence.len + slots).div_ceil(PAGE_TOKENS).saturating_sub(sequence.pages.len());
        new + usize::from(slots > 0 && self.must_copy(sequence))
    }

    /// Makes the next `slots` slots writable, or changes nothing.
    pub fn reserve(&mut self, id: SequenceId, slots: usize) -> Result<(), NoRoom> {
        if self.pages_needed(id, slots) > self.free_pages() {
            return Err(NoRoom);
        }
        let start = self.len(id);
        let end = start + slots;
        if end <= self.sequences[id.0].reserved {
            return Ok(());
        }
        if self.must_copy(&self.sequences[id.0]) {
            let copy = self.allocate();
            self.copies.push((self.page_table(id)[start / PAGE_TOKENS], copy));
            self.replace_page(id, start / PAGE_TOKENS, copy);
        }
        for index in start / PAGE_TOKENS..end.div_ceil(PAGE_TOKENS) {
            if index == self.page_table(id).len() {
                let page = self.allocate();
                self.hold(page);
                self.sequences[id.0].pages.push(page);
            }
            let page = self.page_table(id)[index];
            self.pages[page as usize].filled = (end - index * PAGE_TOKENS).min(PAGE_TOKENS);
        }
        self.sequences[id.0].reserved = end;
        Ok(())
    }

    /// Counts reserved slots as written.
    pub fn advance(&mut self, id: SequenceId, slots: usize) {
        let sequence = &mut self.sequences[id.0];
        assert!(sequence.len + slots <= sequence.reserved, "slots are reserved before use");
        sequence.len += slots;
    }

    /// Swaps one of a sequence's pages for another with the same contents.
    pub fn replace_page(&mut self, id: SequenceId, index: usize, page: Page) {
        self.hold(page);
        let old = std::mem::replace(&mut self.sequences[id.0].pages[index], page);
        self.release(old);
    }

    /// The (from, to) page copies that must be made, in order, before anything is written.
    pub fn take_copies(&mut self) -> impl Iterator<Item = (Page, Page)> {
        self.copies.drain(..)
    }

    /// Keeps a page that is in use from being freed with its last sequence.
    pub fn keep(&mut self, page: Page) {
        self.pages[page as usize].kept = true;
    }

    /// Undoes [`Self::keep`].
    pub fn discard(&mut self, page: Page) {
        self.pages[page as usize].kept = false;
        self.free_if_unheld(page);
    }

    fn must_copy(&self, sequence: &Sequence) -> bool {
        let offset = sequence.len % PAGE_TOKENS;
        if offset == 0 || sequence.reserved > sequence.len {
            return false;
        }
        let page = self.pages[sequence.pages[sequence.len / PAGE_TOKENS] as usize];
        (page.sequences > 1 || page.kept) && page.filled > offset
    }

    fn allocate(&mut self) -> Page {
        self.free.pop().map(|Reverse(page)| page).unwrap_or_else(|| {
            self.pages.push(PageState::default());
            self.pages.len() as Page - 1
        })
    }

    fn hold(&mut self, page: Page) {
        let state = &mut self.pages[page as usize];
        self.in_use += usize::from(state.sequences == 0);
        state.sequences += 1;
    }

    fn release(&mut self, page: Page) {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(memory: &mut Memory, slots: usize) -> SequenceId {
        let id = memory.create(&[], 0);
        memory.reserve(id, slots).unwrap();
        memory.advance(id, slots);
        id
    }

    #[test]
    fn the_first_writer_appends_in_place_and_the_second_gets_a_copy() {
        let mut memory = Memory::new(4);
        let first = filled(&mut memory, PAGE_TOKENS + 5);
        let second = memory.fork(first);
        memory.reserve(first, 1).unwrap();
        memory.reserve(second, 1).unwrap();
        assert_eq!(memory.page_table(first), [0, 1]);
        assert_eq!(memory.page_table(second), [0, 2]);
        assert_eq!(memory.take_copies().collect::<Vec<_>>(), [(1, 2)]);
    }

    #[test]
    fn a_kept_page_outlives_its_sequence_and_is_not_overwritten() {
        let mut memory = Memory::new(2);
        let id = filled(&mut memory, 9);
        memory.keep(0);
        memory.truncate(id, 4);
        memory.reserve(id, 1).unwrap();
        assert_eq!(memory.page_table(id), [1]);
        memory.remove(id);
        assert_eq!((memory.free_pages(), memory.pages_in_use()), (1, 0));
        memory.discard(0);
        assert_eq!(memory.free_pages(), 2);
    }

    #[test]
    fn a_refused_reservation_changes_nothing() {
        let mut memory = Memory::new(2);
        let id = filled(&mut memory, 1);
        assert_eq!(memory.reserve(id, 2 * PAGE_TOKENS), Err(NoRoom));
        assert_eq!((memory.page_table(id), memory.free_pages()), (&[0][..], 1));
    }
}
