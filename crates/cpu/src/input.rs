//! The input of a matmul, in blocks of the form that the weights need.
//!
//! Every scale belongs to one block of one token, so no token affects another.

use bytemuck::{Pod, Zeroable};

use crate::Cpu;
use crate::kernels::Kernels;
use crate::layout::{BLOCK, Form};
use crate::rows::Rows;
use crate::rowwise::for_each_row;

/// A block is scaled as if its largest value were at least this, so that the factor stays finite.
pub(crate) const SMALLEST_PEAK: f32 = 1e-30;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub(crate) struct NarrowBlock {
    pub values: [i8; BLOCK],
    pub scale: f32,
    /// `scale` times the sum of the values, for the weights' zero point.
    pub sum: f32,
    /// The same for each half.
    pub half_sums: [f32; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WideBlock {
    pub values: [i16; BLOCK],
    pub scale: f32,
}

pub(crate) type FloatBlock = [f32; BLOCK];

/// Each form's blocks, token after token.
#[derive(Default)]
pub(crate) struct Input {
    pub narrow: Vec<NarrowBlock>,
    pub wide: Vec<WideBlock>,
    pub float: Vec<FloatBlock>,
}

/// Blocks from one token to the next. It is odd, or a tile's tokens could all fall in one cache set.
pub(crate) fn stride(blocks: usize) -> usize {
    blocks | 1
}

impl Input {
    pub fn prepare(&mut self, cpu: &Cpu, form: Form, rows: &Rows) {
        match form {
            Form::Narrow => fill(cpu, rows, &mut self.narrow, |k, row, out| k.narrow(row, out)),
            Form::Wide => fill(cpu, rows, &mut self.wide, |k, row, out| k.wide(row, out)),
            Form::Float => fill(cpu, rows, &mut self.float, |_, row, out| {
                let (values, padding) = out.as_flattened_mut().split_at_mut(row.len());
                values.copy_from_slice(row);
                padding.fill(0.0);
            }),
        }
    }
}

fn fill<B: Pod + Send>(
    cpu: &Cpu,
    rows: &Rows,
    blocks: &mut Vec<B>,
    convert: impl Fn(&dyn Kernels, &[f32], &mut [B]) + Sync,
) {
    let per_row = stride(rows.width().div_ceil(BLOCK));
    let len = rows.count() * per_row;
    if len > blocks.len() {
        blocks.resize(len, B::zeroed());
    }
    for_each_row(&cpu.pool, &mut blocks[..len], per_row, rows.width(), |index, out| {
        convert(cpu.kernels, rows.row(index), out);
    });
}
