//! What attention needs to know about a step.

use std::ops::Range;

use crate::Vector;

/// Slots in a page of the cache.
pub const PAGE_TOKENS: usize = 32;

/// A page's number, the same in every layer's cache.
pub type Page = u32;

/// How keys and values are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheType {
    #[default]
    F16,
    /// One byte each, with a scale for every head of every slot.
    Int8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    pub heads: usize,
    pub head_size: usize,
}

impl CacheShape {
    /// Heads are stored padded to whole vectors.
    pub fn padded_head_size(&self) -> usize {
        self.head_size.next_multiple_of(16)
    }

    /// One slot as it is saved, which no device or release may change. Each head in turn has its
    /// key and its value as f16. In an int8 cache they are padded, the key is turned by the widest
    /// Hadamard rotation that divides it, and their two f32 scales follow.
    pub fn saved_bytes(&self, cache_type: CacheType) -> usize {
        2 * self.heads
            * match cache_type {
                CacheType::F16 => 2 * self.head_size,
                CacheType::Int8 => self.padded_head_size() + size_of::<f32>(),
            }
    }

    /// Keys and values of one page in one layer.
    pub fn page_bytes(&self, cache_type: CacheType) -> usize {
        let head_bytes = match cache_type {
            CacheType::F16 => 2 * self.padded_head_size(),
            CacheType::Int8 => self.padded_head_size() + size_of::<f32>(),
        };
        2 * self.heads * PAGE_TOKENS * head_bytes
    }
}

/// Consecutive rows of a step that continue one sequence.
#[derive(Clone, Debug)]
pub struct Span {
    pub rows: Range<usize>,
    /// Slots that the sequence filled before these rows.
    pub past: usize,
    /// Where the sequence's page table lies in [`Placement::pages`].
    pub pages: Range<usize>,
    /// Pages before the table's first. They lie outside the window of the first row.
    pub dropped_pages: usize,
}

/// Where the rows of a step go in the cache.
#[derive(Default)]
pub struct Placement {
    pub spans: Vec<Span>,
    pub pages: Vec<Page>,
    /// Runs of rows that also see the later rows of their run. They ascend, each within one span.
    pub mutual: Vec<Range<usize>>,
}

impl Placement {
    /// The page that holds a slot of the span's sequence.
    pub fn page(&self, span: &Span, slot: usize) -> Page {
        self.pages[span.pages.clone()][slot / PAGE_TOKENS - span.dropped_pages]
    }

    /// The last row that `row` sees.
    pub fn last_seen(&self, row: usize) -> usize {
        let run = self.mutual.get(self.mutual.partition_point(|run| run.end <= row));
        run.filter(|run| run.start <= row).map_or(row, |run| run.end - 1)
    }
}

/// How a layer weighs the slots of a row's sequence.
pub struct Scoring {
    pub scale: f32,
    /// Most slots that a row sees up to its own, that one included.
    pub window: Option<usize>,
    /// A score for each query head that takes part in the softmax and has no value.
    pub sinks: Option<Vector>,
}

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// `i` with `i + half`
    Halves,
    /// `2i` with `2i + 1`
    Adjacent,
}

/// Rotary position embedding.
#[derive(Clone, Debug)]
pub struct Rotary {
    pub head_size: usize,
    /// Radians per position for each pair. Values beyond the pairs are left alone.
    pub frequencies: Vec<f32>,
    /// Which of a position's three axes turns each pair. Empty if the first turns all.
    pub axes: Vec<u8>,
    /// Multiplies both sine and cosine.
    pub magnitude: f32,
    pub pairing: Pairing,
}

impl Rotary {
    /// Writes every pair's cosine, then every pair's sine.
    #[inline]
    pub fn angles(&self, position: [u32; 3], out: &mut [f32]) {
        let (cosines, sines) = out.split_at_mut(self.frequencies.len());
        for (pair, (cos, sin)) in cosines.iter_mut().zip(sines).enumerate() {
            let position = position[self.axes.get(pair).map_or(0, |&axis| axis.into())];
            // The product is rounded to f32, as it was when the model was trained.
            let (sine, cosine) = (position as f32 * self.frequencies[pair]).sin_cos();
            (*cos, *sin) = (cosine * self.magnitude, sine * self.magnitude);
        }
    }
}
