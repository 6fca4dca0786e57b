//! A weight matrix on the device, in as many pieces as the limit on a buffer's size demands.

use std::ops::Range;

use smallvec::SmallVec;
use tokenmill_backend::{BackendError, MatrixSource};
use tokenmill_formats::{IQ4_LEVELS, MXFP4_LEVELS, WeightType};

use super::layout::{GROUP, LOAD, Layout, UNIT};
use crate::device::Device;
use crate::memory::Memory;
use crate::runs::runs;

/// Roughly what is read and packed at a time.
const LOAD_BYTES: usize = 1 << 20;

/// A shader's parts, and its constants.
pub(super) type Parts = SmallVec<[&'static str; 8]>;
pub(super) type Constants = SmallVec<[(&'static str, u32); 16]>;

/// Rows are padded with zeros to whole groups, and columns to whole slabs. `rows` counts one matrix
/// of a stack.
pub(super) struct PackedMatrix {
    pub weight_type: WeightType,
    pub rows: usize,
    pub columns: usize,
    pub pieces: Vec<Piece>,
    layout: Layout,
}

/// Several whole matrices of a stack, or some rows of one.
pub(super) struct Piece {
    pub members: Range<usize>,
    pub rows: Range<usize>,
    pub memory: Memory,
}

impl PackedMatrix {
    pub fn load(device: &Device, source: &MatrixSource) -> Result<Self, BackendError> {
        let MatrixSource { count, rows, columns, weight_type, .. } = *source;
        let layout = Layout::of(weight_type);
        let (groups, group_bytes) = (rows.div_ceil(GROUP), layout.group_bytes(columns));
        // A group is the least that is ever allocated: one too large is refused there.
        let room = (device.max_binding / group_bytes).max(1);
        let most_groups = room.min(device.limits.max_compute_workgroups_per_dimension as usize);
        let mut matrix = Self { weight_type, rows, columns, pieces: Vec::new(), layout };
        for members in runs(0..count, room / groups.max(1)) {
            for rows in runs(0..rows, most_groups * GROUP) {
                let bytes = members.len() * rows.len().div_ceil(GROUP) * group_bytes;
                let memory = device.allocate(bytes, "weights")?;
                let piece = Piece { members: members.clone(), rows, memory };
                matrix.fill(device, source, &piece)?;
                matrix.pieces.push(piece);
            }
        }
        Ok(matrix)
    }

    fn fill(
        &self,
        device: &Device,
        source: &MatrixSource,
        piece: &Piece,
    ) -> Result<(), BackendError> {
        let group_bytes = self.layout.group_bytes(self.columns);
        let (row_bytes, stride) = (self.weight_type.row_bytes(self.columns), group_bytes / GROUP);
        let (mut plain, mut packed, mut offset) = (Vec::new(), Vec::new(), 0);
        for member in piece.members.clone() {
            for rows in runs(piece.rows.clone(), LOAD_BYTES.div_ceil(group_bytes) * GROUP) {
                plain.resize(rows.len().div_ceil(GROUP) * group_bytes, 0);
                packed.resize(plain.len(), 0);
                let first = member * self.rows + rows.start;
                (source.read)(first, &mut plain[..rows.len() * row_bytes])?;
                pad_rows(&mut plain, rows.len(), row_bytes, stride);
                for (rows, group) in plain.chunks(group_bytes).zip(packed.chunks_mut(group_bytes)) {
                    self.layout.pack(rows, group);
                }
                device.upload(&piece.memory, offset, &packed)?;
                offset += packed.len();
            }
        }
        Ok(())
    }

    /// In a row.
    pub fn units(&self) -> usize {
        self.columns.div_ceil(UNIT)
    }

    /// What a shader needs to unpack it.
    pub fn shader(&self) -> (Parts, Constants) {
        let levels: [u32; 4] = match self.weight_type {
            WeightType::Iq4Nl | WeightType::Iq4Xs => bytemuck::cast(IQ4_LEVELS),
            WeightType::Mxfp4 => bytemuck::cast(MXFP4_LEVELS),
            _ => [0; 4],
        };
        let shape = [
            ("GROUP", GROUP),
            ("SLAB_UNITS", self.layout.columns / UNIT),
            ("SLAB_LOADS", GROUP * self.layout.row_bytes / LOAD),
            ("RUN_DISTANCE", self.layout.run_distance),
        ];
        let levels = ["LEVELS_0", "LEVELS_1", "LEVELS_2", "LEVELS_3"].into_iter().zip(levels);
        (
            Parts::from_slice(&[include_str!("weights/slab.wgsl"), self.layout.unpacker]),
            levels.chain(shape.map(|(name, value)| (name, value as u32))).collect(),
        )
    }
}

/// Moves the first `count` rows `stride` apart, and clears all else.
fn pad_rows(bytes: &mut [u8], count: usize, row_bytes: usize, stride: usize) {
    bytes[count * stride..].fill(0);
    if row_bytes < stride {
        for row in (0..count).rev() {
            bytes.copy_within(row * row_bytes..(row + 1) * row_bytes, row * stride);
            bytes[row * stride + row_bytes..(row + 1) * stride].fill(0);
        }
    }
}
