//! 64-bit Arm processors, which all have NEON. They use its dot products where those exist.
//!
//! Inline assembly stands in for the intrinsics that the oldest supported Rust lacks.

mod neon;
pub(super) mod quantize;
mod wide;

use std::arch::asm;

use super::if_present;
use crate::kernels::Kernels;
use neon::Neon;
pub(super) use wide::Wide;

pub(super) fn candidates() -> [Option<&'static dyn Kernels>; 2] {
    [if_present::<Neon<true>>(), if_present::<Neon<false>>()]
}

#[inline(always)]
pub(super) unsafe fn prefetch<T>(address: *const T) {
    asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
}

#[inline(always)]
pub(super) unsafe fn prefetch_far<T>(address: *const T) {
    asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
}
