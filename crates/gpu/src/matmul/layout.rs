//! How weights lie on the device.
//!
//! Eight rows make a *group*, and their file blocks for one run of columns make a *slab*. In a slab
//! the rows take turns, 16 bytes each, so eight neighbouring threads load one whole cache line.
//! Fields of less than 16 bytes come last. Packing only moves bytes: it is exact and keeps the size.

use std::ops::Range;

use tokenmill_formats::WeightType;

/// Rows in a group.
pub(super) const GROUP: usize = 8;

/// Columns that a thread unpacks at a time, as two runs of 16.
pub(super) const UNIT: usize = 32;

/// Bytes in a shader's widest load.
pub(super) const LOAD: usize = 16;

pub(super) struct Layout {
    /// Columns in a slab.
    pub columns: usize,
    /// One row's bytes in a slab.
    pub row_bytes: usize,
    /// Columns from a unit's first run to its second. The two share their bytes.
    pub run_distance: usize,
    /// Defines `unpack`, as `weights/slab.wgsl` describes.
    pub unpacker: &'static str,
    /// Those bytes, in the order of the slab.
    fields: &'static [Range<usize>],
}

macro_rules! unpacker {
    ($file:literal, $function:literal) => {
        concat!(
            include_str!(concat!("weights/", $file, ".wgsl")),
            "fn unpack(at: Place, run: u32) -> mat4x4f { return ",
            $function,
            "(at, run); }\n"
        )
    };
}

impl Layout {
    #[expect(clippy::single_range_in_vec_init, reason = "some types have one field")]
    pub fn of(weight_type: WeightType) -> Self {
        use WeightType::*;
        let (unpacker, run_distance, fields): (_, _, &[_]) = match weight_type {
            F32 => (unpacker!("floats", "unpack_f32"), 16, &[0..128]),
            F16 => (unpacker!("floats", "unpack_f16"), 16, &[0..64]),
            BF16 => (unpacker!("floats", "unpack_bf16"), 16, &[0..64]),
            Q8_0 => (unpacker!("small_blocks", "q8_0"), 16, &[2..34, 0..2]),
            Q4_0 => (unpacker!("small_blocks", "q4_0"), 16, &[2..18, 0..2]),
            Q4_1 => (unpacker!("small_blocks", "q4_1"), 16, &[4..20, 0..4]),
            Q5_0 => (unpacker!("small_blocks", "q5_0"), 16, &[6..22, 2..6, 0..2]),
            Q5_1 => (unpacker!("small_blocks", "q5_1"), 16, &[8..24, 4..8, 0..4]),
            Q2K => (unpacker!("k_quants", "q2_k"), 32, &[0..84]),
            Q3K => (unpacker!("k_quants", "q3_k"), 32, &[0..100, 100..104, 104..108, 108..110]),
            Q4K => (unpacker!("k_quants", "q4_k"), 32, &[0..144]),
            Q5K => (unpacker!("k_quants", "q5_k"), 32, &[0..176]),
            Q6K => (unpacker!("k_quants", "q6_k"), 64, &[0..210]),
            Iq4Nl => (unpacker!("tables", "iq4_nl"), 16, &[2..18, 0..2]),
            Iq4Xs => (unpacker!("tables", "iq4_xs"), 16, &[8..136, 0..4, 4..8]),
            // Two blocks, since eight of 17 bytes would leave the next slab unaligned.
            Mxfp4 => (unpacker!("tables", "mxfp4"), 16, &[1..17, 18..34, 0..1, 17..18]),
        };
        let row_bytes = fields.iter().map(Range::len).sum();
        let columns = row_bytes / weight_type.block_bytes() * weight_type.block_len();
        Self { columns, row_bytes, run_distance, unpacker, fields }
    }

    pub fn group_bytes(&self, columns: usize) -> usize {
        columns.div_ceil(self.columns) * self.row_bytes * GROUP
    }

    /// Packs a group from eight rows, each padded to whole slabs.
    pub fn pack(&self, rows: &[u8], group: &mut [u8]) {
        let (stride, slab_bytes) = (rows.len() / GROUP, GROUP * self.row_bytes);
        let mut place = 0;
        for field in self.fields {
            for start in field.clone().step_by(LOAD) {
                let len = LOAD.min(field.end - start);
                let copy = match len {
                    1 => spread::<1>,
                    2 => spread::<2>,
                    4 => spread::<4>,
                    _ => spread::<LOAD>,
                };
                for row in rows.chunks(stride) {
                    copy(&row[start..], self.row_bytes, &mut group[place..], slab_bytes);
                    place += len;
                }
            }
        }
    }
}

/// Copies `LEN` bytes from each step of `from` to each step of `to`.
fn spread<const LEN: usize>(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
    for (from, to) in from.chunks(from_step).zip(to.chunks_mut(to_step)) {
        to[..LEN].copy_from_slice(&from[..LEN]);
    }
}
