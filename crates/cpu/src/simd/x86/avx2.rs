//! A group's lanes as two 256-bit registers.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{highest, prefetch, total, vnni};
use crate::simd::lanes::Lanes;

/// `DOTS` adds AVX-VNNI's dot products.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Avx2<const DOTS: bool>(__m256i, __m256i);

impl<const DOTS: bool> Avx2<DOTS> {
    #[inline(always)]
    unsafe fn halves(self) -> [__m256; 2] {
        [floats(self.0), floats(self.1)]
    }
}

/// Evaluates an expression for each register of the named values.
macro_rules! halves {
    ($($name:ident = $value:expr),+ => $result:expr) => {
        Self({ $(let $name = $value.0;)+ $result }, { $(let $name = $value.1;)+ $result })
    };
}

/// Stops the compiler from regrouping integer sums into a tree, which spills registers.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn in_order(mut sum: __m256i) -> __m256i {
    asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    sum
}

#[inline(always)]
unsafe fn floats(bits: __m256i) -> __m256 {
    _mm256_castsi256_ps(bits)
}

impl<const DOTS: bool> Lanes for Avx2<DOTS> {
    const NAME: &'static str = if DOTS { "AVX-VNNI" } else { "AVX2" };
    const INTEGER_TILE: usize = 6;
    const FLOAT_TILE: usize = 6;
    const HOLDS_SUMS: bool = false;
    const PANEL_GROUPS: usize = 1;
    const QUERY_TILE: usize = 6;
    const WIDE_QUERY_TILE: usize = 2;
    const HAS_BYTE_DOTS: bool = DOTS;
    const FULL_BIAS: u8 = if DOTS { 128 } else { 0 };

    fn is_present() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!DOTS || vnni::is_present())
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    #[inline(never)]
    unsafe fn enable(work: impl FnOnce()) {
        work();
    }

    #[inline(always)]
    unsafe fn fetch_ahead(at: *const u8) {
        prefetch(at.wrapping_add(1024));
    }

    #[inline(always)]
    unsafe fn splat(value: i32) -> Self {
        Self(_mm256_set1_epi32(value), _mm256_set1_epi32(value))
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        halves!(at = (from, from.add(32)) => _mm256_loadu_si256(at.cast()))
    }

    #[inline(always)]
    unsafe fn words_from_i8(from: *const u8) -> Self {
        halves!(at = (from, from.add(16)) => _mm256_cvtepi8_epi16(_mm_loadu_si128(at.cast())))
    }

    #[inline(always)]
    unsafe fn integers_from_i8(from: *const u8) -> Self {
        halves!(at = (from, from.add(8)) => _mm256_cvtepi8_epi32(_mm_loadl_epi64(at.cast())))
    }

    #[inline(always)]
    unsafe fn integers_from_u8(from: *const u8) -> Self {
        halves!(at = (from, from.add(8)) => _mm256_cvtepu8_epi32(_mm_loadl_epi64(at.cast())))
    }

    #[inline(always)]
    unsafe fn floats_from_f16(from: *const u8) -> Self {
        halves!(at = (from, from.add(16)) =>
            _mm256_castps_si256(_mm256_cvtph_ps(_mm_loadu_si128(at.cast()))))
    }

    #[inline(always)]
    unsafe fn and(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_and_si256(a, b))
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_or_si256(a, b))
    }

    #[inline(always)]
    unsafe fn shift_left(self, bits: usize) -> Self {
        halves!(a = self => _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32)))
    }

    #[inline(always)]
    unsafe fn shift_right(self, bits: usize) -> Self {
        halves!(a = self => _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32)))
    }

    #[inline(always)]
    unsafe fn add_integers(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_add_epi32(a, b))
    }

    #[inline(always)]
    unsafe fn look_up(self, table: [i8; 16]) -> Self {
        halves!(a = self => _mm256_shuffle_epi8(bytemuck::cast([table; 2]), a))
    }

    #[inline(always)]
    unsafe fn add_byte_products(self, unsigned: Self, signed: Self) -> Self {
        if DOTS {
            return halves!(sum = self, a = unsigned, b = signed => vnni::add_bytes(sum, a, b));
        }
        halves!(sum = self, a = unsigned, b = signed =>
            in_order(_mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b))))
    }

    #[inline(always)]
    unsafe fn byte_products_total(self) -> Self {
        if DOTS {
            return self;
        }
        halves!(sum = self => _mm256_madd_epi16(sum, _mm256_set1_epi16(1)))
    }

    #[inline(always)]
    unsafe fn add_full_byte_products(self, weights: Self, signed: Self) -> Self {
        if DOTS {
            return self.add_byte_products(weights, signed);
        }
        // With the weights' signs moved to the other side, two products just fit a word.
        let pairs = halves!(a = weights, b = signed =>
            _mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a)));
        self.add_word_products(pairs, Self::splat(0x0001_0001))
    }

    #[inline(always)]
    unsafe fn add_word_products(self, a: Self, b: Self) -> Self {
        if DOTS {
            return halves!(sum = self, x = a, y = b => vnni::add_words(sum, x, y));
        }
        halves!(sum = self, x = a, y = b => in_order(_mm256_add_epi32(sum, _mm256_madd_epi16(x, y))))
    }

    #[inline(always)]
    unsafe fn to_floats(self) -> Self {
        halves!(a = self => _mm256_castps_si256(_mm256_cvtepi32_ps(a)))
    }

    #[inline(always)]
    unsafe fn plus(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_castps_si256(_mm256_add_ps(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn minus(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_castps_si256(_mm256_sub_ps(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn over(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_castps_si256(_mm256_div_ps(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_castps_si256(_mm256_max_ps(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn min(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_castps_si256(_mm256_min_ps(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn zero_below(self, value: Self, limit: Self) -> Self {
        halves!(kept = self, a = value, b = limit => _mm256_andnot_si256(
            _mm256_castps_si256(_mm256_cmp_ps::<_CMP_LT_OQ>(floats(a), floats(b))), kept))
    }

    #[inline(always)]
    unsafe fn times(self, other: Self) -> Self {
        halves!(a = self, b = other => _mm256_castps_si256(_mm256_mul_ps(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        halves!(sum = self, x = a, y = b =>
            _mm256_castps_si256(_mm256_fmadd_ps(floats(x), floats(y), floats(sum))))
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
