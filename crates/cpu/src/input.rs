//! The input of a matmul, in blocks of the form that the weights need.
//!
//! Every scale belongs to one block of one token, so no token affects another.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};

use crate::Cpu;
use crate::layout::{BLOCK, Form};
use crate::pool::Disjoint;
use crate::rows::Rows;

/// Tokens that one task converts.
const TASK_TOKENS: usize = 16;

/// A block is scaled as if its largest value were at least this, so that the factor stays finite.
pub(crate) const SMALLEST_PEAK: f32 = 1e-30;

/// The value that means zero in Q4_0.
pub(crate) const NIBBLE_ZERO: f32 = 8.0;

/// The value that means zero in weights with a scale for each half of a block.
pub(crate) const HALVES_ZERO: i32 = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub(crate) struct NarrowBlock {
    pub values: [i8; BLOCK],
    pub scale: f32,
    /// What the scaled products lack, for weights whose zero is [`NIBBLE_ZERO`]. Other zero points
    /// take a multiple of it.
    pub shift: f32,
    /// What each half's products must start from, for weights whose zero is [`HALVES_ZERO`]. It has
    /// the form of the kernels' running sums: an integer, or two words.
    pub half_starts: [i32; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WideBlock {
    /// With [`SPLITS_WORDS`], the bytes are each value's high digit and then each one's low digit.
    pub values: [i16; BLOCK],
    pub scale: f32,
}

/// Whether 16-bit input is kept as two digits from -127 to 127, for want of dot products of words.
pub(crate) const SPLITS_WORDS: bool = cfg!(target_arch = "aarch64");

pub(crate) const DIGIT_BASE: i16 = 255;

impl WideBlock {
    /// The largest magnitude of a value.
    pub const LIMIT: i16 = if SPLITS_WORDS { 127 * DIGIT_BASE + 127 } else { i16::MAX };

    pub fn new(mut values: [i16; BLOCK], scale: f32) -> Self {
        if SPLITS_WORDS {
            let high = values.map(|value| (value + 127).div_euclid(DIGIT_BASE) as i8);
            let low = values.map(|value| ((value + 127).rem_euclid(DIGIT_BASE) - 127) as i8);
            values = bytemuck::cast([high, low]);
        }
        Self { values, scale }
    }

    /// The values that [`Self::new`] was given.
    pub fn numbers(&self) -> [i16; BLOCK] {
        if !SPLITS_WORDS {
            return self.values;
        }
        let [high, low]: [[i8; BLOCK]; 2] = bytemuck::cast(self.values);
        from_fn(|at| i16::from(high[at]) * DIGIT_BASE + i16::from(low[at]))
    }
}

pub(crate) type FloatBlock = [f32; BLOCK];

/// Each form's blocks as `[block][token]`, so that a tile finds its tokens at constant offsets.
#[derive(Default)]
pub(crate) struct Input {
    pub narrow: Vec<NarrowBlock>,
    pub wide: Vec<WideBlock>,
    pub float: Vec<FloatBlock>,
    /// From one block of a token to its next. It is odd, or all could fall in one cache set.
    pub stride: usize,
}

impl Input {
    pub fn prepare(&mut self, cpu: &Cpu, form: Form, rows: &Rows) {
        self.stride = rows.count() | 1;
        let (kernels, width, stride) = (cpu.kernels, rows.width(), self.stride);
        match form {
            Form::Narrow => fill(cpu, rows, &mut self.narrow, stride, |values, _, out| {
                kernels.narrow(values, width, out);
            }),
            Form::Wide => fill(cpu, rows, &mut self.wide, stride, |values, _, out| {
                kernels.wide(values, width, out);
            }),
            Form::Float => fill(cpu, rows, &mut self.float, stride, |values, len, out| {
                for (values, out) in values.chunks(width).zip(out) {
                    match values.first_chunk().filter(|_| len == BLOCK) {
                        Some(whole) => *out = *whole,
                        None => *out = from_fn(|at| if at < len { values[at] } else { 0.0 }),
                    }
                }
            }),
        }
    }
}

#[inline(always)]
pub(crate) fn first_blocks(rows: &[f32], stride: usize) -> impl Iterator<Item = &[f32; BLOCK]> {
    rows.chunks(stride).filter_map(<[f32]>::first_chunk)
}

/// `convert` gets the rows from one block of the first token on, and that block's length.
fn fill<B: Pod + Send>(
    cpu: &Cpu,
    rows: &Rows,
    blocks: &mut Vec<B>,
    stride: usize,
    convert: impl Fn(&[f32], usize, &mut [B]) + Sync,
) {
    let (count, width) = (rows.count(), rows.width());
    blocks.resize(blocks.len().max(width.div_ceil(BLOCK) * stride), B::zeroed());
    let blocks = Disjoint::new(blocks);
    let task_tokens = count.div_ceil(cpu.pool.threads()).clamp(2, TASK_TOKENS);
    cpu.pool.run(count.div_ceil(task_tokens), |task, _| {
        let (first, end) = (task * task_tokens, count.min((task + 1) * task_tokens));
        for (block, column) in (0..width).step_by(BLOCK).enumerate() {
            // SAFETY: each token belongs to one task.
            let out = unsafe { blocks.slice(block * stride + first..block * stride + end) };
            convert(&rows.values()[first * width + column..], BLOCK.min(width - column), out);
        }
    });
}
