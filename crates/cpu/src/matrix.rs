//! A weight matrix in the kernels' layout.

use std::sync::OnceLock;

use smallvec::SmallVec;
use tokenmill_backend::{BackendError, MatrixSource};
use tokenmill_formats::{WeightType, dequantize};

use crate::layout::{BLOCK, GROUP, Layout};
use crate::pool::{Disjoint, Pool};
use crate::region::{Arena, Region};

/// Roughly what one thread reads and packs at a time.
const LOAD_BYTES: usize = 128 << 10;

/// Rows are padded with zeros to whole groups, and columns to whole slabs. In a stack, `rows` and
/// `groups` count one matrix, and group numbers run on through the others.
pub(crate) struct PackedMatrix {
    pub weight_type: WeightType,
    pub layout: Layout,
    pub rows: usize,
    pub columns: usize,
    group_bytes: usize,
    data: Region,
}

impl PackedMatrix {
    /// The file is read a piece at a time rather than mapped, so the weights are in memory only once.
    pub fn load(source: &MatrixSource, pool: &Pool, arena: &Arena) -> Result<Self, BackendError> {
        let MatrixSource { count, rows, columns, weight_type, read } = *source;
        let (layout, groups) = (Layout::of(weight_type), rows.div_ceil(GROUP));
        let group_bytes = columns.div_ceil(layout.columns) * layout.slab_bytes();
        let mut data = arena.take(count * groups * group_bytes, "weights")?;
        let (row_bytes, stride) = (weight_type.row_bytes(columns), group_bytes / GROUP);
        let piece_groups = LOAD_BYTES.div_ceil(group_bytes);
        let (pieces, all) = (groups.div_ceil(piece_groups), Disjoint::new(&mut data));
        let failure = OnceLock::new();
        pool.run(count * pieces, |task, _| {
            let (member, first) = (task / pieces, task % pieces * piece_groups);
            let count = (rows - first * GROUP).min(piece_groups * GROUP);
            let start = (member * groups + first) * group_bytes;
            // SAFETY: each task takes its own groups.
            let packed = unsafe { all.slice(start..start + count.div_ceil(GROUP) * group_bytes) };
            let mut plain = vec![0; packed.len()];
            if let Err(error) = read(member * rows + first * GROUP, &mut plain[..count * row_bytes])
            {
                return drop(failure.set(error));
            }
            if row_bytes < stride {
                for row in (0..count).rev() {
                    plain.copy_within(row * row_bytes..(row + 1) * row_bytes, row * stride);
                    plain[row * stride + row_bytes..(row + 1) * stride].fill(0);
                }
            }
            for (plain, group) in plain.chunks(group_bytes).zip(packed.chunks_mut(group_bytes)) {
                layout.pack(plain, group);
            }
        });
        match failure.into_inner() {
            Some(error) => Err(error.into()),
            None => Ok(Self { weight_type, layout, rows, columns, group_bytes, data }),
        }
    }

    pub fn groups(&self) -> usize {
        self.rows.div_ceil(GROUP)
    }

    /// Input blocks in a row.
    pub fn blocks(&self) -> usize {
        self.columns.div_ceil(BLOCK)
    }

    pub fn group(&self, index: usize) -> &[u8] {
        &self.data[index * self.group_bytes..][..self.group_bytes]
    }

    /// One row's exact values.
    pub fn row(&self, index: usize, out: &mut [f32]) {
        let mut bytes = SmallVec::<[u8; 8192]>::from_elem(0, self.group_bytes / GROUP);
        self.layout.unpack_row(self.group(index / GROUP), index % GROUP, &mut bytes);
        dequantize(self.weight_type, &bytes[..self.weight_type.row_bytes(self.columns)], out);
    }
}
