//! Kernels for x86-64 processors with AVX2, FMA and F16C.
//!
//! Every `unsafe fn` in this module needs those instructions, besides what its own comment says.
//! The helpers are always inlined into the few entry points that enable them.

// The bodies are intrinsics throughout, so blocks within them would mark nothing.
#![allow(unsafe_op_in_unsafe_fn)]
// Constant ranges over arrays of registers are what the compiler unrolls.
#![allow(clippy::needless_range_loop)]

mod attention;
mod forms;
mod gemm;
mod math;
mod quantize;
mod unpack;

use std::ops::Range;

use half::f16;
use tokenmill_backend::CacheType;
use tokenmill_formats::WeightType;

use crate::input::{Input, NarrowBlock, WideBlock};
use crate::kernels::{Kernels, Segment, Sums};
use crate::matrix::PackedMatrix;

struct Avx2;

/// The only source of an `Avx2`, which is what makes its methods safe.
pub(crate) fn detect() -> Option<&'static dyn Kernels> {
    let present = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c");
    present.then_some(&Avx2)
}

/// Calls a function of `gemm` with the unpacker for the matrix's type.
macro_rules! with_unpacker {
    ($function:ident($matrix:expr $(, $argument:expr)*)) => {
        match $matrix.weight_type {
            WeightType::F32 => gemm::$function::<unpack::F32>($matrix $(, $argument)*),
            WeightType::F16 => gemm::$function::<unpack::F16>($matrix $(, $argument)*),
            WeightType::BF16 => gemm::$function::<unpack::Bf16>($matrix $(, $argument)*),
            WeightType::Q8_0 => gemm::$function::<unpack::Q8_0>($matrix $(, $argument)*),
            WeightType::Q4_0 => gemm::$function::<unpack::Q4_0>($matrix $(, $argument)*),
            WeightType::Q4K => gemm::$function::<unpack::Q4K>($matrix $(, $argument)*),
            WeightType::Q6K => gemm::$function::<unpack::Q6K>($matrix $(, $argument)*),
        }
    };
}

impl Kernels for Avx2 {
    fn name(&self) -> &'static str {
        "AVX2"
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
