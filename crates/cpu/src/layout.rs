//! How weights lie in memory.
//!
//! Sixteen rows make a *group*. Their file blocks for one run of columns make a *slab*, in which
//! each field is interleaved a few bytes at a time. One vector then holds the same columns of eight
//! rows, and no kernel needs a horizontal sum. Packing only moves bits, so it is exact, it keeps
//! the file's size, and it can be undone.

use tokenmill_formats::WeightType;

use crate::input::SPLITS_WORDS;

/// Rows in a group.
pub(crate) const GROUP: usize = 16;

/// Columns that share a scale in the prepared input.
pub(crate) const BLOCK: usize = 32;

/// The arithmetic that a weight type unpacks into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Integers of up to a byte, times 8-bit input.
    Narrow,
    /// Signed 8-bit integers, times 16-bit input: 8-bit input would saturate, and is no faster.
    Wide,
    Float,
}

/// A field of a file block.
struct Field {
    offset: usize,
    len: usize,
    /// Bytes taken from one row before the next row's turn.
    unit: usize,
}

/// The unit of a word with one bit for each of a block's values. It is packed as [`spread`] says.
const BITS: usize = 0;

pub(crate) struct Layout {
    pub form: Form,
    /// Columns in a slab.
    pub columns: usize,
    /// One row's bytes in a slab.
    pub row_bytes: usize,
    /// In slab order.
    fields: &'static [Field],
}

macro_rules! fields {
    ($($range:expr => $unit:expr),+) => {
        const { &[$(Field { offset: $range.start, len: $range.end - $range.start, unit: $unit }),+] }
    };
}

impl Layout {
    pub fn of(weight_type: WeightType) -> Self {
        let (form, fields): (_, &[_]) = match weight_type {
            WeightType::F32 => (Form::Float, fields![0..128 => 4]),
            WeightType::F16 => (Form::Float, fields![0..64 => 2]),
            WeightType::BF16 => (Form::Float, fields![0..64 => 4]),
            WeightType::Q8_0 if SPLITS_WORDS => (Form::Wide, fields![0..2 => 2, 2..34 => 4]),
            WeightType::Q8_0 => (Form::Wide, fields![0..34 => 2]),
            WeightType::Q4_0 | WeightType::Iq4Nl => (Form::Narrow, fields![0..2 => 2, 2..18 => 4]),
            WeightType::Q4_1 => (Form::Narrow, fields![0..4 => 2, 4..20 => 4]),
            WeightType::Q5_0 => (Form::Narrow, fields![0..2 => 2, 2..6 => BITS, 6..22 => 4]),
            WeightType::Q5_1 => (Form::Narrow, fields![0..4 => 2, 4..8 => BITS, 8..24 => 4]),
            WeightType::Q2K => (Form::Narrow, fields![80..84 => 2, 0..16 => 1, 16..80 => 4]),
            WeightType::Q3K => (Form::Narrow, fields![108..110 => 2, 96..108 => 1, 0..96 => 4]),
            WeightType::Q4K => (Form::Narrow, fields![0..4 => 2, 4..16 => 1, 16..144 => 4]),
            WeightType::Q5K => (Form::Narrow, fields![0..4 => 2, 4..16 => 1, 16..176 => 4]),
            // Scales first, then each half's high and low bits, in the order of their use.
            WeightType::Q6K => (
                Form::Narrow,
                fields![208..210 => 2, 192..208 => 1, 128..160 => 4, 0..64 => 4, 160..192 => 4, 64..128 => 4],
            ),
            WeightType::Iq4Xs => (Form::Narrow, fields![0..2 => 2, 2..8 => 1, 8..136 => 4]),
            WeightType::Mxfp4 => (Form::Narrow, fields![0..1 => 1, 1..17 => 4]),
        };
        let columns = weight_type.block_len().max(BLOCK);
        Self { form, columns, row_bytes: weight_type.row_bytes(columns), fields }
    }

    pub fn slab_bytes(&self) -> usize {
        GROUP * self.row_bytes
    }

    /// Packs a group from sixteen rows of whole slabs' worth of columns.
    pub fn pack(&self, rows: &[u8], group: &mut [u8]) {
        let stride = rows.len() / GROUP;
        for (index, mut slab) in group.chunks_exact_mut(self.slab_bytes()).enumerate() {
            for field in self.fields {
                let from = &rows[index * self.row_bytes + field.offset..];
                let to;
                (to, slab) = slab.split_at_mut(GROUP * field.len);
                match field.unit {
                    1 => interleave::<1>(from, stride, to),
                    2 => interleave::<2>(from, stride, to),
                    _ => interleave::<4>(from, stride, to),
                }
                if field.unit == BITS {
                    map_words(to, spread);
                }
            }
        }
    }

    /// Gives one row of a group back as it was in the file.
    pub fn unpack_row(&self, group: &[u8], row: usize, out: &mut [u8]) {
        for (mut slab, out) in group.chunks(self.slab_bytes()).zip(out.chunks_mut(self.row_bytes)) {
            for field in self.fields {
                let to = &mut out[field.offset..][..field.len];
                match field.unit {
                    1 => pick::<1>(slab, row, to),
                    2 => pick::<2>(slab, row, to),
                    _ => pick::<4>(slab, row, to),
                }
                if field.unit == BITS {
                    map_words(to, gather);
                }
                slab = &slab[GROUP * field.len..];
            }
        }
    }
}

fn interleave<const UNIT: usize>(rows: &[u8], stride: usize, out: &mut [u8]) {
    let (out, _) = out.as_chunks_mut::<UNIT>().0.as_chunks_mut::<GROUP>();
    for row in 0..GROUP {
        for (units, unit) in out.iter_mut().zip(rows[row * stride..].as_chunks::<UNIT>().0) {
            units[row] = *unit;
        }
    }
}

fn pick<const UNIT: usize>(field: &[u8], row: usize, out: &mut [u8]) {
    let (all, _) = field.as_chunks::<UNIT>().0.as_chunks::<GROUP>();
    for (unit, units) in out.as_chunks_mut::<UNIT>().0.iter_mut().zip(all) {
        *unit = units[row];
    }
}

fn map_words(bytes: &mut [u8], map: impl Fn(u32) -> u32) {
    for word in bytes.as_chunks_mut().0 {
        *word = map(u32::from_le_bytes(*word)).to_le_bytes();
    }
}

/// Moves bit `4 * i + j` to bit `i` of byte `j`, so that one shift lines up four values' bits.
fn spread(word: u32) -> u32 {
    (0..32).fold(0, |out, bit| out | (word >> bit & 1) << (bit % 4 * 8 + bit / 4))
}

fn gather(word: u32) -> u32 {
    (0..32).fold(0, |out, bit| out | (word >> (bit % 4 * 8 + bit / 4) & 1) << bit)
}
