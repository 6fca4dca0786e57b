//! A group's lanes as one 512-bit register, with VNNI's dot products.

use std::arch::asm;
use std::arch::x86_64::*;

use super::avx2::Avx2;
use super::{highest, prefetch_far, total};
use crate::simd::lanes::Lanes;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Avx512(__m512i);

impl Avx512 {
    #[inline(always)]
    unsafe fn halves(self) -> [__m256; 2] {
        std::mem::transmute(self)
    }

    #[inline(always)]
    unsafe fn floats(self) -> __m512 {
        _mm512_castsi512_ps(self.0)
    }
}

/// The compiler would split the intrinsic into a product and a sum, which halves its speed.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
unsafe fn add_word_products(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    asm!(
        "vpdpwssd {0}, {1}, {2}",
        inout(zmm_reg) sum,
        in(zmm_reg) a,
        in(zmm_reg) b,
        options(pure, nomem, nostack, preserves_flags),
    );
    sum
}

impl Lanes for Avx512 {
    const NAME: &'static str = "AVX-512";
    const INTEGER_TILE: usize = 8;
    const FLOAT_TILE: usize = 12;
    const HOLDS_SUMS: bool = true;
    const PANEL_GROUPS: usize = 2;
    const QUERY_TILE: usize = 8;
    const WIDE_QUERY_TILE: usize = 8;
    const HAS_BYTE_DOTS: bool = true;
    const FULL_BIAS: u8 = 128;

    fn is_present() -> bool {
        Avx2::<false>::is_present()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vnni")
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
    #[inline(never)]
    unsafe fn enable(work: impl FnOnce()) {
        work();
    }

    /// On Zen 4, decode is about a fifth slower with fetches into the first-level cache.
    #[inline(always)]
    unsafe fn fetch_ahead(at: *const u8) {
        prefetch_far(at.wrapping_add(2048));
    }

    #[inline(always)]
    unsafe fn splat(value: i32) -> Self {
        Self(_mm512_set1_epi32(value))
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        Self(_mm512_loadu_si512(from.cast()))
    }

    #[inline(always)]
    unsafe fn words_from_i8(from: *const u8) -> Self {
        Self(_mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())))
    }

    #[inline(always)]
    unsafe fn integers_from_i8(from: *const u8) -> Self {
        Self(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    unsafe fn integers_from_u8(from: *const u8) -> Self {
        Self(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    unsafe fn floats_from_f16(from: *const u8) -> Self {
        Self(_mm512_castps_si512(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))))
    }

    #[inline(always)]
    unsafe fn and(self, other: Self) -> Self {
        Self(_mm512_and_si512(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        Self(_mm512_or_si512(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn shift_left(self, bits: usize) -> Self {
        Self(_mm512_sllv_epi32(self.0, _mm512_set1_epi32(bits as i32)))
    }

    #[inline(always)]
    unsafe fn shift_right(self, bits: usize) -> Self {
        Self(_mm512_srlv_epi32(self.0, _mm512_set1_epi32(bits as i32)))
    }

    #[inline(always)]
    unsafe fn add_integers(self, other: Self) -> Self {
        Self(_mm512_add_epi32(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn look_up(self, table: [i8; 16]) -> Self {
        Self(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytemuck::cast(table)), self.0))
    }

    #[inline(always)]
    unsafe fn add_byte_products(self, unsigned: Self, signed: Self) -> Self {
        Self(_mm512_dpbusd_epi32(self.0, unsigned.0, signed.0))
    }

    #[inline(always)]
    unsafe fn byte_products_total(self) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn add_full_byte_products(self, weights: Self, signed: Self) -> Self {
        self.add_byte_products(weights, signed)
    }

    #[inline(always)]
    unsafe fn add_word_products(self, a: Self, b: Self) -> Self {
        Self(add_word_products(self.0, a.0, b.0))
    }

    #[inline(always)]
    unsafe fn to_floats(self) -> Self {
        Self(_mm512_castps_si512(_mm512_cvtepi32_ps(self.0)))
    }

    #[inline(always)]
    unsafe fn plus(self, other: Self) -> Self {
        Self(_mm512_castps_si512(_mm512_add_ps(self.floats(), other.floats())))
    }

    #[inline(always)]
    unsafe fn minus(self, other: Self) -> Self {
        Self(_mm512_castps_si512(_mm512_sub_ps(self.floats(), other.floats())))
    }

    #[inline(always)]
    unsafe fn over(self, other: Self) -> Self {
        Self(_mm512_castps_si512(_mm512_div_ps(self.floats(), other.floats())))
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        Self(_mm512_castps_si512(_mm512_max_ps(self.floats(), other.floats())))
    }

    #[inline(always)]
    unsafe fn min(self, other: Self) -> Self {
        Self(_mm512_castps_si512(_mm512_min_ps(self.floats(), other.floats())))
    }

    #[inline(always)]
    unsafe fn zero_below(self, value: Self, limit: Self) -> Self {
        let kept = _mm512_cmp_ps_mask::<_CMP_NLT_UQ>(value.floats(), limit.floats());
        Self(_mm512_maskz_mov_epi32(kept, self.0))
    }

    #[inline(always)]
    unsafe fn times(self, other: Self) -> Self {
        Self(_mm512_castps_si512(_mm512_mul_ps(self.floats(), other.floats())))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Self(_mm512_castps_si512(_mm512_fmadd_ps(a.floats(), b.floats(), self.floats())))
    }

    #[inline(always)]
    unsafe fn highest(self) -> f32 {
        highest(self.halves())
    }

    #[inline(always)]
    unsafe fn total(self) -> f32 {
        total(self.halves())
    }
}
