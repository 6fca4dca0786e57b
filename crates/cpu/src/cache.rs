//! One layer's pages of keys and values, as f16.
//!
//! Within a page each head has its keys, transposed so that a vector holds one value of many slots,
//! and then its values.

use half::f16;
use half::slice::HalfFloatSliceExt;
use tokenmill_backend::{BackendError, CacheShape, PAGE_TOKENS, Page, Placement};

use crate::pool::{Disjoint, Pool};
use crate::region::Region;
use crate::rows::Rows;

/// Heads of rows that make a store worth sharing between threads.
const PARALLEL_HEADS: usize = 16;

pub(crate) struct PagedCache {
    pub shape: CacheShape,
    data: Region,
}

impl PagedCache {
    pub fn new(shape: CacheShape, pages: usize) -> Result<Self, BackendError> {
        let data = Region::sparse(pages.saturating_mul(shape.page_bytes()), "the cache")?;
        Ok(Self { shape, data })
    }

    pub fn head(&self, page: Page, head: usize) -> &[f16] {
        let len = self.head_len();
        &bytemuck::cast_slice(&self.data)[(page as usize * self.shape.heads + head) * len..][..len]
    }

    pub fn copy_page(&mut self, from: Page, to: Page) {
        let bytes = self.shape.page_bytes();
        let from = from as usize * bytes;
        self.data.copy_within(from..from + bytes, to as usize * bytes);
    }

    pub fn store(&mut self, pool: &Pool, keys: &Rows, values: &Rows, placement: &Placement) {
        let (shape, head_len) = (self.shape, self.head_len());
        let data = Disjoint::new(bytemuck::cast_slice_mut::<_, f16>(&mut self.data));
        let store_head = |head: usize| {
            let columns = head * shape.head_size..(head + 1) * shape.head_size;
            for span in &placement.spans {
                for (slot, row) in (span.past..).zip(span.rows.clone()) {
                    let page = placement.page_table(span)[slot / PAGE_TOKENS] as usize;
                    let start = (page * shape.heads + head) * head_len;
                    // SAFETY: each head of every page belongs to one task.
                    let page = unsafe { data.slice(start..start + head_len) };
                    let (key, value) = (keys.row(row), values.row(row));
                    write_slot(
                        page,
                        slot % PAGE_TOKENS,
                        &key[columns.clone()],
                        &value[columns.clone()],
                    );
                }
            }
        };
        if keys.count() * shape.heads < PARALLEL_HEADS {
            (0..shape.heads).for_each(store_head);
        } else {
            pool.run(shape.heads, |head, _| store_head(head));
        }
    }

    fn head_len(&self) -> usize {
        2 * PAGE_TOKENS * self.shape.padded_head_size()
    }
}

fn write_slot(page: &mut [f16], slot: usize, key: &[f32], value: &[f32]) {
    let (keys, values) = page.split_at_mut(page.len() / 2);
    let stride = values.len() / PAGE_TOKENS;
    // The value's place is free, and as long as the key, so the key is converted there.
    let place = &mut values[slot * stride..][..value.len()];
    convert(key, place);
    keys.as_chunks_mut::<PAGE_TOKENS>()
        .0
        .iter_mut()
        .zip(&*place)
        .for_each(|(to, from)| to[slot] = *from);
    convert(value, place);
}

/// Saturates, because a masked slot is still multiplied by its weight of zero.
fn convert(from: &[f32], to: &mut [f16]) {
    to.convert_from_f32_slice(from);
    // The largest finite value has the bits of infinity, less one.
    for bits in to.reinterpret_cast_mut() {
        *bits -= u16::from(*bits & 0x7fff == f16::INFINITY.to_bits());
    }
}
