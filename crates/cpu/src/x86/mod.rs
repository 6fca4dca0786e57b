//! Kernels for x86-64 processors with AVX2, FMA and F16C. Matmuls use AVX-512 where it has VNNI.
//!
//! Every `unsafe fn` in this module needs the first three and those of its [`Lanes`], besides what
//! its own comment says. The helpers are always inlined into the few entry points that enable them.

// The bodies are intrinsics throughout, so blocks within them would mark nothing.
#![allow(unsafe_op_in_unsafe_fn)]
// Constant ranges over arrays of registers are what the compiler unrolls.
#![allow(clippy::needless_range_loop)]

mod attention;
mod avx2;
mod avx512;
mod forms;
mod gemm;
mod lanes;
mod math;
mod quantize;
mod unpack;

use std::marker::PhantomData;
use std::ops::Range;

use half::f16;
use tokenmill_backend::CacheType;
use tokenmill_formats::WeightType;

use crate::input::{Input, NarrowBlock, WideBlock};
use crate::kernels::{Kernels, Segment, Sums};
use crate::matrix::PackedMatrix;
use avx2::Avx2;
use avx512::Avx512;
use lanes::Lanes;

struct X86<L>(PhantomData<fn() -> L>);

/// Best first. The only source of an `X86`, which is what makes its methods safe.
pub(crate) fn detect() -> impl Iterator<Item = &'static dyn Kernels> {
    let all: [(bool, &'static dyn Kernels); 2] = [
        (Avx512::is_present(), &X86::<Avx512>(PhantomData)),
        (Avx2::is_present(), &X86::<Avx2>(PhantomData)),
    ];
    all.into_iter().filter_map(|(is_present, kernels)| is_present.then_some(kernels))
}

/// Calls a function of `gemm` with the unpacker for the matrix's type.
macro_rules! with_unpacker {
    ($function:ident($matrix:expr $(, $argument:expr)*)) => {
        match $matrix.weight_type {
            WeightType::F32 => gemm::$function::<L, unpack::F32>($matrix $(, $argument)*),
            WeightType::F16 => gemm::$function::<L, unpack::F16>($matrix $(, $argument)*),
            WeightType::BF16 => gemm::$function::<L, unpack::Bf16>($matrix $(, $argument)*),
            WeightType::Q8_0 => gemm::$function::<L, unpack::Q8_0>($matrix $(, $argument)*),
            WeightType::Q4_0 => gemm::$function::<L, unpack::Q4_0>($matrix $(, $argument)*),
            WeightType::Q4K => gemm::$function::<L, unpack::Q4K>($matrix $(, $argument)*),
            WeightType::Q6K => gemm::$function::<L, unpack::Q6K>($matrix $(, $argument)*),
        }
    };
}

impl<L: Lanes> Kernels for X86<L> {
    fn name(&self) -> &'static str {
        L::NAME
    }

    fn narrow(&self, row: &[f32], out: &mut [NarrowBlock]) {
        // SAFETY: `detect` found the instructions.
        unsafe { quantize::narrow(row, out) }
    }

    fn wide(&self, row: &[f32], out: &mut [WideBlock]) {
        // SAFETY: `detect` found the instructions.
        unsafe { quantize::wide(row, out) }
    }

    fn multiply_streams(
        &self,
        matrix: &PackedMatrix,
        groups: &[usize],
        input: &Input,
        sums: &mut [Sums],
    ) {
        // SAFETY: `detect` found the instructions, and the unpacker is the matrix's own.
        unsafe { with_unpacker!(streams(matrix, groups, input, sums)) }
    }

    fn multiply_panel(
        &self,
        matrix: &PackedMatrix,
        group: usize,
        input: &Input,
        tokens: Range<usize>,
        sums: &mut [Sums],
    ) {
        // SAFETY: `detect` found the instructions, and the unpacker is the matrix's own.
        unsafe { with_unpacker!(panel(matrix, group, input, tokens, sums)) }
    }

    fn swiglu(&self, gate: &mut [f32], up: &[f32]) {
        // SAFETY: `detect` found the instructions.
        unsafe { math::swiglu(gate, up) }
    }

    fn attend(&self, segment: &Segment, queries: &[f32], visible: &[usize], partials: &mut [f32]) {
        // SAFETY: `detect` found the instructions.
        unsafe {
            match segment.cache_type {
                CacheType::F16 => attention::attend::<f16>(segment, queries, visible, partials),
                CacheType::Int8 => attention::attend::<i8>(segment, queries, visible, partials),
            }
        }
    }
}
