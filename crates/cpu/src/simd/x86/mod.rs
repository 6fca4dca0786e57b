//! x86-64 processors with AVX2, FMA and F16C. They use VNNI where they have it, on 512 or 256 bits.

mod avx2;
mod avx512;
pub(super) mod quantize;
mod vnni;
mod wide;

use std::arch::x86_64::*;

use super::if_present;
use crate::kernels::Kernels;
use avx2::Avx2;
use avx512::Avx512;
pub(super) use wide::Wide;

pub(super) fn candidates() -> [Option<&'static dyn Kernels>; 3] {
    [if_present::<Avx512>(), if_present::<Avx2<true>>(), if_present::<Avx2<false>>()]
}

#[inline(always)]
pub(super) unsafe fn prefetch<T>(address: *const T) {
    _mm_prefetch::<_MM_HINT_T0>(address.cast());
}

#[inline(always)]
pub(super) unsafe fn prefetch_far<T>(address: *const T) {
    _mm_prefetch::<_MM_HINT_T1>(address.cast());
}

#[inline(always)]
unsafe fn highest([low, high]: [__m256; 2]) -> f32 {
    let lanes = _mm256_max_ps(low, high);
    let four = _mm_max_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
}

#[inline(always)]
unsafe fn total([low, high]: [__m256; 2]) -> f32 {
    let lanes = _mm256_add_ps(low, high);
    let four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps::<1>(lanes));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}
