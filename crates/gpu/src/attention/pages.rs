//! One layer's pages of keys and values.
//!
//! A padded head is cut into pieces of eight values, which a thread loads at once. Within a page
//! each head has its keys as `[piece][slot]` and then its values as `[slot][piece]`, so that
//! neighbouring threads load neighbouring pieces. In an int8 cache each slot's two scales follow.

use bytemuck::{Pod, Zeroable};
use tokenmill_backend::{BackendError, CacheShape, CacheType, PAGE_TOKENS, Placement};

use super::slots::{Shard, Slots};
use crate::device::Device;
use crate::kernel::Kernel;
use crate::recorder::{Recorder, flat};
use crate::rows::Rows;

pub(super) const PIECE: usize = 8;

/// What the workgroups of `store.wgsl` and `attend.wgsl` can hold.
pub(super) const MAX_HEAD_SIZE: usize = 512;

const STORE_THREADS: usize = MAX_HEAD_SIZE / PIECE;

pub(super) const PAGES: &str = include_str!("shaders/pages.wgsl");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Precision {
    F16,
    Int8,
    /// For encoders, whose pages last for one operation.
    F32,
}

impl From<CacheType> for Precision {
    fn from(cache_type: CacheType) -> Self {
        match cache_type {
            CacheType::F16 => Self::F16,
            CacheType::Int8 => Self::Int8,
        }
    }
}

impl Precision {
    pub fn piece_bytes(self) -> usize {
        match self {
            Self::Int8 => PIECE,
            Self::F16 => 2 * PIECE,
            Self::F32 => 4 * PIECE,
        }
    }

    pub fn shader(self) -> &'static str {
        match self {
            Self::F16 => include_str!("shaders/piece_f16.wgsl"),
            Self::Int8 => include_str!("shaders/piece_int8.wgsl"),
            Self::F32 => include_str!("shaders/piece_f32.wgsl"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PageLayout {
    pub shape: CacheShape,
    pub precision: Precision,
}

impl PageLayout {
    pub fn pieces(&self) -> usize {
        self.shape.padded_head_size() / PIECE
    }

    /// The pieces of one head in a page. A slot's scales take as much room as one.
    pub fn head_pieces(&self) -> usize {
        PAGE_TOKENS * (2 * self.pieces() + usize::from(self.precision == Precision::Int8))
    }

    pub fn page_bytes(&self) -> usize {
        self.shape.heads * self.head_pieces() * self.precision.piece_bytes()
    }

    pub fn params(&self, shard: &Shard) -> Params {
        let turn_block = 1 << self.shape.padded_head_size().trailing_zeros();
        Params {
            heads: self.shape.heads as u32,
            head_size: self.shape.head_size as u32,
            pieces: self.pieces() as u32,
            head_pieces: self.head_pieces() as u32,
            turn_block,
            turn_scale: 1.0 / (turn_block as f32).sqrt(),
            first_page: shard.slots.start,
            shard_pages: shard.slots.len() as u32,
            ..Params::zeroed()
        }
    }
}

/// The parameters of every kernel on pages.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Params {
    pub heads: u32,
    pub head_size: u32,
    pub pieces: u32,
    pub head_pieces: u32,
    /// How many values an int8 key's Hadamard rotation turns together.
    pub turn_block: u32,
    pub turn_scale: f32,
    pub first_page: u32,
    pub shard_pages: u32,
    /// The table of rows to store, or of tiles.
    pub tasks: u32,
    pub task_count: u32,
    /// Query heads for each key-value head.
    pub group: u32,
    /// The table of the slots that each row sees.
    pub seen: u32,
    pub page_table: u32,
    pub scale: f32,
    pub has_sinks: u32,
    pub is_first_shard: u32,
    pub is_last_shard: u32,
}

pub(crate) struct Pages {
    pub(super) layout: PageLayout,
    pub(super) slots: Slots,
}

impl Pages {
    pub(super) fn new(
        device: &Device,
        layout: PageLayout,
        count: usize,
        purpose: &str,
    ) -> Result<Self, BackendError> {
        let size = layout.shape.head_size;
        if size > MAX_HEAD_SIZE {
            return Err(BackendError::Device(format!(
                "attention heads of {size} values are beyond the {MAX_HEAD_SIZE} that a GPU takes"
            )));
        }
        Ok(Self { layout, slots: Slots::new(device, layout.page_bytes(), count, purpose)? })
    }

    pub fn store(&self, rec: &mut Recorder, keys: &Rows, values: &Rows, placement: &Placement) {
        let PageLayout { shape, precision } = self.layout;
        let width = shape.heads * shape.head_size;
        assert!(keys.len() == keys.count() * width && values.len() == keys.len());
        // No shard has the page of a row that is in no span.
        let mut places = vec![[u32::MAX, 0]; keys.count()];
        for span in &placement.spans {
            for (slot, place) in (span.past..).zip(&mut places[span.rows.clone()]) {
                *place = [placement.page(span, slot), (slot % PAGE_TOKENS) as u32];
            }
        }
        let (tasks, task_count) = (rec.table(places.as_flattened()), places.len() as u32);
        let main = match precision {
            Precision::Int8 => include_str!("shaders/store_int8.wgsl"),
            Precision::F16 | Precision::F32 => include_str!("shaders/store_float.wgsl"),
        };
        let kernel = Kernel {
            name: "store",
            parts: &[PAGES, precision.shader(), include_str!("shaders/store.wgsl"), main],
            constants: &[("THREADS", STORE_THREADS as u32)],
        };
        let groups = (places.len() * shape.heads).div_ceil(STORE_THREADS / self.layout.pieces());
        let pages = || places.iter().map(|&[page, _]| page).filter(|&page| page != u32::MAX);
        for shard in self.slots.shards_of(pages()) {
            let params = Params { tasks, task_count, ..self.layout.params(&shard) };
            let rows = pages().filter(|page| shard.slots.contains(page)).count();
            let bytes = 2 * keys.bytes() + rows * self.slots.slot_bytes / PAGE_TOKENS;
            let binds = [keys.read(), values.read(), shard.memory.write()];
            rec.dispatch(&kernel, &params, &binds, flat(groups), bytes);
        }
    }
}
