//! The inner loops that each instruction set provides.

use std::ops::Range;

use tokenmill_backend::{Activation, CacheType};

use crate::input::{Input, NarrowBlock, WideBlock};
use crate::layout::GROUP;
use crate::matmul::Target;
use crate::matrix::PackedMatrix;
use crate::rowwise::Norm;
use crate::scalar::Scalar;

/// Most groups that [`Kernels::multiply_streams`] reads side by side.
pub(crate) const MAX_STREAMS: usize = 4;

/// Most tokens for which weights are better used as they are unpacked than kept in a panel.
pub(crate) const MAX_STREAM_TOKENS: usize = 4;

/// Most tokens that pass over a panel before it is unpacked again.
pub(crate) const PANEL_TOKENS: usize = 128;

/// Attention takes its softmax over runs of this many slots, at fixed positions.
pub(crate) const SEGMENT: usize = 256;

/// A group's outputs for one token.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Sums(pub [f32; GROUP]);

impl Sums {
    pub const ZERO: Self = Self([0.0; GROUP]);
}

/// Columns of a recurrent state that are updated together.
pub(crate) const STRIP: usize = 32;

pub(crate) type Strip = [f32; STRIP];

/// What one row does to one strip of a head's state.
pub(crate) struct DeltaRow<'a> {
    pub query: &'a [f32],
    pub key: &'a [f32],
    pub value: &'a Strip,
    pub fade: f32,
    pub strength: f32,
}

/// One key-value head within one segment.
pub(crate) struct Segment<'a> {
    /// Padded, as in the cache.
    pub head_size: usize,
    /// `None` for plain f32, which no cache holds.
    pub cache_type: Option<CacheType>,
    /// Laid out as [`crate::cache`] says. Those before the first visible slot's may be empty.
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

    /// These two round the first block of every `stride` values.
    fn narrow(&self, rows: &[f32], stride: usize, out: &mut [NarrowBlock]);

    fn wide(&self, rows: &[f32], stride: usize, out: &mut [WideBlock]);

    /// For a few tokens, where memory is the limit. `sums` is `[group][token]`, and starts as zeros.
    fn multiply_streams(
        &self,
        matrix: &PackedMatrix,
        groups: &[usize],
        input: &Input,
        tokens: Range<usize>,
        sums: &mut [Sums],
    );

    /// Most groups in a panel.
    fn panel_groups(&self) -> usize;

    /// For up to [`PANEL_TOKENS`], where arithmetic is the limit, with the same bits as
    /// [`Self::multiply_streams`].
    ///
    /// # Safety
    /// Nobody else may write these groups for these tokens meanwhile.
    unsafe fn multiply_panel(
        &self,
        target: &Target,
        groups: Range<usize>,
        input: &Input,
        tokens: Range<usize>,
    );

    fn normalize(&self, norm: &Norm, input: &[f32], out: &mut [f32]);

    fn activate(&self, activation: Activation, row: &mut [f32], times: Option<&[f32]>);

    fn add_products(&self, sums: &mut [f32], a: &[f32], b: &[f32]);

    /// Fades the state, moves what it recalls for each row's key toward the value, and reads it with
    /// the query. The bits do not depend on how rows are divided between calls.
    fn delta_rule(&self, state: &mut [Strip], rows: &[DeltaRow], out: &mut [Strip]);

    /// Query `i` sees the slots `visible[i]`. None of these is empty, and both their ends ascend.
    fn attend(
        &self,
        segment: &Segment,
        queries: &[f32],
        visible: &[Range<usize>],
        partials: &mut [f32],
    );
}

/// What this processor can run, best first.
pub(crate) fn available() -> Vec<&'static dyn Kernels> {
    let mut all: Vec<&'static dyn Kernels> = Vec::new();
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    all.extend(crate::simd::detect());
    all.push(&Scalar);
    all
}
