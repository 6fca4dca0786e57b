//! The inner loops that each instruction set provides.

use std::ops::Range;

use tokenmill_backend::CacheType;

use crate::input::{Input, NarrowBlock, WideBlock};
use crate::layout::GROUP;
use crate::matrix::PackedMatrix;
use crate::scalar::Scalar;

/// Most groups that [`Kernels::multiply_streams`] reads side by side.
pub(crate) const MAX_STREAMS: usize = 4;

/// Most tokens for which weights are better used as they are unpacked than kept in a panel.
pub(crate) const MAX_STREAM_TOKENS: usize = 4;

/// Attention takes its softmax over runs of this many slots, at fixed positions.
pub(crate) const SEGMENT: usize = 256;

/// A group's outputs for one token.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Sums(pub [f32; GROUP]);

impl Sums {
    pub const ZERO: Self = Self([0.0; GROUP]);
}

/// One key-value head within one segment.
pub(crate) struct Segment<'a> {
    /// Padded, as in the cache.
    pub head_size: usize,
    pub cache_type: CacheType,
    /// Laid out as [`crate::cache`] says.
    pub pages: &'a [&'a [u8]],
    /// The pages that will be read next, which are worth fetching meanwhile.
    pub upcoming: &'a [&'a [u8]],
}

/// Floats in a query's result for a segment: the weighted values, then the highest score and the
/// sum of the weights, `exp(score - highest)`.
pub(crate) fn partial_len(head_size: usize) -> usize {
    head_size + 2
}

/// A value of this trait exists only for instructions that the processor has.
pub(crate) trait Kernels: Sync {
    fn name(&self) -> &'static str;

    fn narrow(&self, row: &[f32], out: &mut [NarrowBlock]);

    fn wide(&self, row: &[f32], out: &mut [WideBlock]);

    /// For a few tokens, where memory is the limit. `sums` is `[group][token]`, and starts as zeros.
    fn multiply_streams(
        &self,
        matrix: &PackedMatrix,
        groups: &[usize],
        input: &Input,
        sums: &mut [Sums],
    );

    /// For many tokens, where arithmetic is the limit, with the same bits as
    /// [`Self::multiply_streams`]. `sums` has a row per token, and starts as zeros.
    fn multiply_panel(
        &self,
        matrix: &PackedMatrix,
        group: usize,
        input: &Input,
        tokens: Range<usize>,
        sums: &mut [Sums],
    );

    fn swiglu(&self, gate: &mut [f32], up: &[f32]);

    /// Query `i` sees the first `visible[i]` slots. The counts ascend from at least one.
    fn attend(&self, segment: &Segment, queries: &[f32], visible: &[usize], partials: &mut [f32]);
}

/// What this processor can run, best first.
pub(crate) fn available() -> Vec<&'static dyn Kernels> {
    let mut all: Vec<&'static dyn Kernels> = Vec::new();
    #[cfg(target_arch = "x86_64")]
    all.extend(crate::x86::detect());
    all.push(&Scalar);
    all
}
