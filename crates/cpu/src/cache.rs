//! One layer's pages of keys and values.
//!
//! Within a page each head has its keys as `[head_size][slot]`, so that a vector holds one value of
//! many slots, and then its values as `[slot][head_size]`. In an int8 cache each slot's key scale
//! follows, and then each slot's value scale.

use bytemuck::cast_slice_mut;
use half::f16;
use half::slice::HalfFloatSliceExt;
use smallvec::SmallVec;
use tokenmill_backend::{BackendError, CacheShape, CacheType, PAGE_TOKENS, Page, Placement};

use crate::pool::{Disjoint, Pool};
use crate::rows::Rows;
use crate::slots::Slots;

/// Heads of rows that make a store worth sharing between threads.
const PARALLEL_HEADS: usize = 16;

pub(crate) struct PagedCache {
    pub shape: CacheShape,
    pub cache_type: CacheType,
    pub pages: Slots,
}

impl PagedCache {
    pub fn new(
        shape: CacheShape,
        cache_type: CacheType,
        pages: usize,
    ) -> Result<Self, BackendError> {
        Ok(Self { shape, cache_type, pages: Slots::new(shape.page_bytes(cache_type), pages)? })
    }

    pub fn head(&self, page: Page, head: usize) -> &[u8] {
        let len = self.pages.slot_bytes / self.shape.heads;
        &self.pages.get(page)[head * len..][..len]
    }

    /// Brings a padded query into the basis of the stored keys.
    pub fn align_query(&self, query: &mut [f32]) {
        if self.cache_type == CacheType::Int8 {
            spread(query);
        }
    }

    pub fn store(&mut self, pool: &Pool, keys: &Rows, values: &Rows, placement: &Placement) {
        let (shape, head_bytes) = (self.shape, self.pages.slot_bytes / self.shape.heads);
        let write = match self.cache_type {
            CacheType::F16 => write_f16,
            CacheType::Int8 => write_int8,
        };
        let data = Disjoint::new(&mut self.pages.data);
        let store_head = |head: usize| {
            let columns = head * shape.head_size..(head + 1) * shape.head_size;
            for span in &placement.spans {
                for (slot, row) in (span.past..).zip(span.rows.clone()) {
                    let page = placement.page(span, slot) as usize;
                    let start = (page * shape.heads + head) * head_bytes;
                    // SAFETY: each head of every page belongs to one task.
                    let page = unsafe { data.slice(start..start + head_bytes) };
                    let [key, value] = [keys, values].map(|rows| &rows.row(row)[columns.clone()]);
                    write(page, slot % PAGE_TOKENS, key, value);
                }
            }
        };
        if keys.count() * shape.heads < PARALLEL_HEADS {
            (0..shape.heads).for_each(store_head);
        } else {
            pool.run(shape.heads, |head, _| store_head(head));
        }
    }
}

/// Writes a slot's key and value, and gives what `convert` says of each.
fn write_slot<T: Copy, R>(
    page: &mut [T],
    slot: usize,
    [key, value]: [&[f32]; 2],
    convert: impl Fn(&[f32], &mut [T]) -> R,
) -> [R; 2] {
    let (keys, values) = page.split_at_mut(page.len() / 2);
    let size = values.len() / PAGE_TOKENS;
    // The value's place is free, and as long as the key, so the key is converted there.
    let place = &mut values[slot * size..][..size];
    let key = convert(key, place);
    for (slots, converted) in keys.as_chunks_mut::<PAGE_TOKENS>().0.iter_mut().zip(&*place) {
        slots[slot] = *converted;
    }
    [key, convert(value, place)]
}

/// Saturates, because a masked slot is still multiplied by its weight of zero.
fn write_f16(page: &mut [u8], slot: usize, key: &[f32], value: &[f32]) {
    write_slot(cast_slice_mut(page), slot, [key, value], |from, to: &mut [f16]| {
        to[..from.len()].convert_from_f32_slice(from);
        // The largest finite value has the bits of infinity, less one.
        for bits in to.reinterpret_cast_mut() {
            *bits -= u16::from(*bits & 0x7fff == f16::INFINITY.to_bits());
        }
    });
}

fn write_int8(page: &mut [u8], slot: usize, key: &[f32], value: &[f32]) {
    let (page, scales) = page.split_at_mut(page.len() - 2 * PAGE_TOKENS * size_of::<f32>());
    let mut key = SmallVec::<[f32; 256]>::from_slice(key);
    key.resize(page.len() / (2 * PAGE_TOKENS), 0.0);
    spread(&mut key);
    let written = write_slot(cast_slice_mut(page), slot, [&key, value], |from, to: &mut [i8]| {
        // Compared as integers, NaN is the largest magnitude, so it reaches the scale.
        let peak = from.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0);
        let scale = f32::from_bits(peak) / f32::from(i8::MAX);
        let (used, padding) = to.split_at_mut(from.len());
        for (to, value) in used.iter_mut().zip(from) {
            *to = (value / scale + 0.5f32.copysign(*value)) as i8;
        }
        padding.fill(0);
        scale
    });
    let scales: &mut [f32] = cast_slice_mut(scales);
    [scales[slot], scales[PAGE_TOKENS + slot]] = written;
}

/// A Hadamard rotation. It keeps dot products, and spreads a key's few huge values, which would
/// otherwise use up the eight bits, over all the others.
fn spread(values: &mut [f32]) {
    let levels = values.len().trailing_zeros();
    for level in 0..levels {
        for pair in values.chunks_exact_mut(2 << level) {
            let (first, second) = pair.split_at_mut(1 << level);
            first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    let scale = 1.0 / ((1u32 << levels) as f32).sqrt();
    values.iter_mut().for_each(|value| *value *= scale);
}
