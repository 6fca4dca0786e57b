//! The vector kernels, written once over [`Lanes`]. Each architecture adds its lanes, the rounding
//! of inputs and the form for Q8_0.
//!
//! Every `unsafe fn` in this module needs the instructions of its [`Lanes`] and those that its
//! architecture's module names, besides what its own comment says. The helpers are always inlined
//! into the few entry points that enable them.

// The bodies are intrinsics throughout, so blocks within them would mark nothing.
#![allow(unsafe_op_in_unsafe_fn)]
// Constant ranges over arrays of registers are what the compiler unrolls.
#![allow(clippy::needless_range_loop)]

/// Evaluates a call in a function of its own that has `L`'s instructions.
macro_rules! enabled {
    ($call:expr) => {
        L::enable(
            #[inline(always)]
            move || $call,
        )
    };
}

/// Runs the body for each index below a constant of at most 16, with no loop. The compiler would
/// keep a loop over a tile's steps, which costs AVX2 a tenth of its speed, and unpackers would
/// branch on the number of a slab's block.
macro_rules! unrolled {
    ($count:expr, |$index:ident| $body:block) => {
        unrolled!($count, |$index| $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($count:expr, |$index:ident| $body:block, $($number:literal)+) => {
        $(if const { $number < $count } {
            let $index: usize = $number;
            $body
        })+
    };
}

#[cfg_attr(target_arch = "aarch64", path = "arm/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86/mod.rs")]
mod arch;
mod attention;
mod delta;
mod forms;
mod gemm;
mod lanes;
mod math;
mod narrow;
mod unpack;
mod unpackers;

use std::marker::PhantomData;
use std::ops::Range;

use half::f16;
use tokenmill_backend::{Activation, CacheType};
use tokenmill_formats::WeightType;

use crate::input::{Input, NarrowBlock, WideBlock};
use crate::kernels::{DeltaRow, Kernels, Segment, Strip, Sums};
use crate::matmul::Target;
use crate::matrix::PackedMatrix;
use crate::rowwise::{self, Norm};
use arch::quantize;
use lanes::Lanes;

struct Simd<L>(PhantomData<fn() -> L>);

/// Best first.
pub(crate) fn detect() -> impl Iterator<Item = &'static dyn Kernels> {
    arch::candidates().into_iter().flatten()
}

/// The only source of a `Simd`, which is what makes its methods safe.
fn if_present<L: Lanes>() -> Option<&'static dyn Kernels> {
    L::is_present().then_some(&Simd::<L>(PhantomData))
}

/// Calls a function of `gemm` with the unpacker for the matrix's type.
macro_rules! with_unpacker {
    ($function:ident $arguments:tt for $matrix:expr) => {
        with_unpacker!($function $arguments for $matrix,
            F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2K Q3K Q4K Q5K Q6K Iq4Nl Iq4Xs Mxfp4)
    };
    ($function:ident $arguments:tt for $matrix:expr, $($name:ident)+) => {
        match $matrix.weight_type {
            $(WeightType::$name => gemm::$function::<L, unpackers::$name> $arguments,)+
        }
    };
}

impl<L: Lanes> Kernels for Simd<L> {
    fn name(&self) -> &'static str {
        L::NAME
    }

    fn narrow(&self, rows: &[f32], stride: usize, out: &mut [NarrowBlock]) {
        // SAFETY: `if_present` found the instructions.
        unsafe { quantize::narrow::<L>(rows, stride, out) }
    }

    fn wide(&self, rows: &[f32], stride: usize, out: &mut [WideBlock]) {
        // SAFETY: `if_present` found the instructions.
        unsafe { quantize::wide(rows, stride, out) }
    }

    fn multiply_streams(
        &self,
        matrix: &PackedMatrix,
        groups: &[usize],
        input: &Input,
        tokens: Range<usize>,
        sums: &mut [Sums],
    ) {
        // SAFETY: `if_present` found the instructions, and the unpacker is the matrix's own.
        unsafe { with_unpacker!(streams(matrix, groups, input, tokens, sums) for matrix) }
    }

    fn panel_groups(&self) -> usize {
        L::PANEL_GROUPS
    }

    unsafe fn multiply_panel(
        &self,
        target: &Target,
        groups: Range<usize>,
        input: &Input,
        tokens: Range<usize>,
    ) {
        with_unpacker!(panel(target.matrix, target, groups, input, tokens) for target.matrix)
    }

    fn normalize(&self, norm: &Norm, input: &[f32], out: &mut [f32]) {
        // SAFETY: `if_present` found the instructions.
        unsafe { enabled!(norm.apply(input, out)) }
    }

    fn activate(&self, activation: Activation, row: &mut [f32], times: Option<&[f32]>) {
        // SAFETY: `if_present` found the instructions.
        unsafe { math::activate::<L>(activation, row, times) }
    }

    fn add_products(&self, sums: &mut [f32], a: &[f32], b: &[f32]) {
        // SAFETY: `if_present` found the instructions.
        unsafe { enabled!(rowwise::add_products(sums, a, b)) }
    }

    fn delta_rule(&self, state: &mut [Strip], rows: &[DeltaRow], out: &mut [Strip]) {
        // SAFETY: `if_present` found the instructions.
        unsafe { enabled!(delta::delta_rule::<L>(state, rows, out)) }
    }

    fn attend(
        &self,
        segment: &Segment,
        queries: &[f32],
        visible: &[Range<usize>],
        partials: &mut [f32],
    ) {
        let attend = match segment.cache_type {
            None => attention::attend::<L, f32>,
            Some(CacheType::F16) => attention::attend::<L, f16>,
            Some(CacheType::Int8) => attention::attend::<L, i8>,
        };
        // SAFETY: `if_present` found the instructions.
        unsafe { attend(segment, queries, visible, partials) }
    }
}
