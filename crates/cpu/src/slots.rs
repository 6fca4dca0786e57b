//! Numbered pieces of memory of one size: a layer's pages, or its recurrent states.

use std::ops::Range;

use tokenmill_backend::{BackendError, Page};

use crate::region::Region;

pub(crate) struct Slots {
    pub slot_bytes: usize,
    pub data: Region,
}

impl Slots {
    pub fn new(slot_bytes: usize, count: usize) -> Result<Self, BackendError> {
        Ok(Self {
            slot_bytes,
            data: Region::sparse(count.saturating_mul(slot_bytes), "the cache")?,
        })
    }

    pub fn get(&self, slot: Page) -> &[u8] {
        &self.data[self.place(slot)]
    }

    pub fn get_mut(&mut self, slot: Page) -> &mut [u8] {
        let place = self.place(slot);
        &mut self.data[place]
    }

    pub fn copy(&mut self, from: Page, to: Page) {
        let (from, to) = (self.place(from), self.place(to));
        self.data.copy_within(from, to.start);
    }

    fn place(&self, slot: Page) -> Range<usize> {
        slot as usize * self.slot_bytes..(slot as usize + 1) * self.slot_bytes
    }
}
