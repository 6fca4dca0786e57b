//! Making room for the rows of a step.

use std::ops::Range;

use tokenmill_backend::{MAX_REVOCABLE, PAGE_TOKENS, Page, StateSpan};

use super::PageKind::{self, Full, State, Window};
use super::{Memory, NoRoom, Sequence, SequenceId};

impl Memory {
    /// Makes the next `slots` slots writable, or takes nothing.
    pub fn reserve(&mut self, id: SequenceId, slots: usize) -> Result<(), NoRoom> {
        self.slide(id);
        if self.lacking(id, slots).is_some() {
            return Err(NoRoom);
        }
        if slots == 0 {
            return Ok(());
        }
        let Sequence { len, reserved, .. } = self.sequences[id.0];
        let end = len + slots;
        for kind in self.kinds() {
            let first = if kind == State { 0 } else { len / PAGE_TOKENS };
            if self.must_copy(kind, id) {
                let (copy, (dropped, pages)) =
                    (self.pool_mut(kind).allocate(), self.pages(kind, id));
                self.copies.push((kind, pages[first - dropped], copy));
                self.replace_page(kind, id, first, copy);
            }
            let (sequence, pool) = (&mut self.sequences[id.0], &mut self.pools[kind as usize]);
            let (dropped, pages) = (sequence.dropped(kind), &mut sequence.pages[kind as usize]);
            for index in first..pages_for(kind, end) {
                if index - dropped == pages.len() {
                    pages.push(pool.allocate());
                    pool.hold(pages[index - dropped]);
                }
                let filled = end.max(reserved) - index * PAGE_TOKENS;
                pool.fill(pages[index - dropped], filled.min(PAGE_TOKENS));
            }
        }
        self.sequences[id.0].reserved = end.max(reserved);
        Ok(())
    }

    /// Gives back what the sequence has reserved and not written.
    pub fn unreserve(&mut self, id: SequenceId) {
        for kind in self.kinds() {
            let sequence = &mut self.sequences[id.0];
            let count = pages_for(kind, sequence.len) - sequence.dropped(kind);
            let pool = &mut self.pools[kind as usize];
            sequence.pages[kind as usize].drain(count..).for_each(|page| pool.release(page));
            sequence.reserved = sequence.len;
        }
    }

    /// A kind of which [`Self::reserve`] finds too few free pages.
    pub fn lacking(&self, id: SequenceId, slots: usize) -> Option<PageKind> {
        self.kinds().find(|&kind| self.pages_needed(kind, id, slots) > self.pool(kind).free_pages())
    }

    /// Whether these sequences, which must be all, could each grow by so many slots if every kept
    /// page were given up.
    pub fn has_room(&self, growth: impl Iterator<Item = (SequenceId, usize)>) -> bool {
        let mut wanted = [self.pool(Full).pages_in_use(), self.pool(Window).pages_in_use(), 0];
        for (id, slots) in growth {
            wanted[Full as usize] += self.pages_needed(Full, id, slots);
            if self.layout.has(Window) {
                let held = self.pages(Window, id).1.len();
                let most = self.layout.window_pages().saturating_sub(held) + 1;
                wanted[Window as usize] += self.pages_needed(Window, id, slots).min(most);
            }
            wanted[State as usize] += usize::from(self.layout.is_recurrent);
        }
        self.pools.iter().zip(wanted).all(|(pool, wanted)| wanted <= pool.capacity())
    }

    /// The most free full pages that it takes for these sequences to grow by so many slots each.
    pub fn full_pages_needed(&self, growth: impl Iterator<Item = (SequenceId, usize)>) -> usize {
        let mut continued = Vec::new();
        let needed = growth.map(|(id, slots)| {
            // Only the first to continue a shared page writes in place.
            let last = self.page_table(id).get(self.len(id) / PAGE_TOKENS);
            let is_late = last.is_some() && continued.contains(&last) && !self.must_copy(Full, id);
            continued.push(last);
            self.pages_needed(Full, id, slots) + usize::from(is_late)
        });
        needed.sum()
    }

    /// The pages of a kind that would be free without these sequences.
    pub(crate) fn free_without(&self, kind: PageKind, ids: &[SequenceId]) -> usize {
        let holds = ids.iter().flat_map(|&id| self.pages(kind, id).1);
        self.pool(kind).free_without(holds.copied().collect())
    }

    /// The most slots for which there are window pages that no other sequence holds.
    pub fn window_room(&self, id: SequenceId) -> usize {
        if !self.layout.has(Window) {
            return usize::MAX;
        }
        let (pool, (dropped, pages)) = (self.pool(Window), self.pages(Window, id));
        let end = dropped + pages.len() + pool.capacity() - pool.pages_in_use();
        let end = end - usize::from(self.must_copy(Window, id));
        (end * PAGE_TOKENS).saturating_sub(self.len(id))
    }

    /// Has the sequence's next step leave its last `rows` rows open to [`Self::truncate`], up to
    /// [`super::Layout::max_rewind`]. Rows of earlier steps count only if they still are.
    pub fn keep_revocable(&mut self, id: SequenceId, rows: usize) {
        self.sequences[id.0].revocable = rows.min(MAX_REVOCABLE);
    }

    /// Where reserved `rows` continue the sequence's state, which is torn until they have advanced.
    pub fn begin_state(&mut self, id: SequenceId, rows: Range<usize>) -> Option<StateSpan> {
        let sequence = &mut self.sequences[id.0];
        let &slot = sequence.pages[State as usize].first().filter(|_| !rows.is_empty())?;
        sequence.is_torn = true;
        let kept = sequence.len - sequence.settled;
        let revocable = sequence.revocable.min(kept + rows.len());
        Some(StateSpan { rows, slot, is_new: sequence.len == 0, kept, revocable })
    }

    /// Counts reserved slots as written.
    pub fn advance(&mut self, id: SequenceId, slots: usize) {
        let sequence = &mut self.sequences[id.0];
        assert!(sequence.len + slots <= sequence.reserved, "slots are reserved before use");
        sequence.len += slots;
        if self.layout.is_recurrent && slots > 0 {
            let revocable = std::mem::take(&mut sequence.revocable);
            sequence.settled = sequence.settled.max(sequence.len.saturating_sub(revocable));
            sequence.is_torn = false;
        }
    }

    /// The (kind, from, to) copies that must be made, in order, before anything is written.
    pub fn take_copies(&mut self) -> impl Iterator<Item = (PageKind, Page, Page)> {
        self.copies.drain(..)
    }

    fn pages_needed(&self, kind: PageKind, id: SequenceId, slots: usize) -> usize {
        let (dropped, pages) = self.pages(kind, id);
        let new = pages_for(kind, self.len(id) + slots).saturating_sub(dropped + pages.len());
        new + usize::from(slots > 0 && self.must_copy(kind, id))
    }

    fn must_copy(&self, kind: PageKind, id: SequenceId) -> bool {
        let Sequence { len, reserved, .. } = self.sequences[id.0];
        let (pool, (dropped, pages)) = (self.pool(kind), self.pages(kind, id));
        if kind == State {
            return pages.first().is_some_and(|&page| pool.is_shared(page));
        }
        let offset = len % PAGE_TOKENS;
        offset > 0 && reserved == len && {
            let page = pages[len / PAGE_TOKENS - dropped];
            pool.is_shared(page) && pool.filled(page) > offset
        }
    }
}

/// Dropped ones included.
fn pages_for(kind: PageKind, slots: usize) -> usize {
    if kind == State { slots.min(1) } else { slots.div_ceil(PAGE_TOKENS) }
}
