//! Numbered pieces of device memory of one size: a layer's pages, or its recurrent states.
//!
//! A kernel can bind only so many bytes, so the slots lie in shards, and an operation is dispatched
//! once for each shard that it touches.

use std::ops::Range;

use tokenmill_backend::{BackendError, Page};

use crate::device::Device;
use crate::memory::Memory;

pub(super) struct Slots {
    pub slot_bytes: usize,
    pub count: usize,
    per_shard: usize,
    shards: Vec<Memory>,
}

pub(super) struct Shard<'a> {
    pub memory: &'a Memory,
    pub slots: Range<Page>,
}

impl Slots {
    pub fn new(
        device: &Device,
        slot_bytes: usize,
        count: usize,
        purpose: &str,
    ) -> Result<Self, BackendError> {
        // A slot beyond the limit is left for `allocate` to refuse.
        let per_shard = (device.max_binding / slot_bytes).max(1);
        let shard = |first| device.allocate(per_shard.min(count - first) * slot_bytes, purpose);
        let shards = (0..count).step_by(per_shard).map(shard).collect::<Result<_, _>>()?;
        Ok(Self { slot_bytes, count, per_shard, shards })
    }

    /// The shards that hold any of `slots`.
    pub fn shards_of(&self, slots: impl IntoIterator<Item = Page>) -> Vec<Shard<'_>> {
        let mut is_touched = vec![false; self.shards.len()];
        slots.into_iter().for_each(|slot| is_touched[self.shard_index(slot)] = true);
        let shard = |index: usize| {
            let [start, end] = [index, index + 1].map(|at| self.count.min(at * self.per_shard));
            Shard { memory: &self.shards[index], slots: start as Page..end as Page }
        };
        (0..self.shards.len()).filter(|&index| is_touched[index]).map(shard).collect()
    }

    fn shard_index(&self, slot: Page) -> usize {
        assert!((slot as usize) < self.count, "a page lies within its cache");
        slot as usize / self.per_shard
    }

    /// A slot's memory, and its offset there.
    pub fn place(&self, slot: Page) -> (&Memory, usize) {
        (&self.shards[self.shard_index(slot)], slot as usize % self.per_shard * self.slot_bytes)
    }
}
