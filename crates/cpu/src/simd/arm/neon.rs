//! A group's lanes as four 128-bit registers.

use std::arch::aarch64::{vreinterpretq_f32_s32 as floats, vreinterpretq_s32_f32 as integers, *};
use std::arch::{asm, is_aarch64_feature_detected};

use super::prefetch;
use crate::simd::lanes::Lanes;

/// With `DOTS` it uses the dot products that came with Armv8.2. The bits are the same without.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Neon<const DOTS: bool>(int32x4_t, int32x4_t, int32x4_t, int32x4_t);

/// Evaluates an expression for each register of the named values.
macro_rules! quarters {
    ($($name:ident = $value:expr),+ => $result:expr) => {
        Neon(
            { $(let $name = $value.0;)+ $result },
            { $(let $name = $value.1;)+ $result },
            { $(let $name = $value.2;)+ $result },
            { $(let $name = $value.3;)+ $result },
        )
    };
}

#[target_feature(enable = "dotprod")]
#[inline(never)]
unsafe fn with_dots(work: impl FnOnce()) {
    work();
}

#[inline(never)]
fn without_dots(work: impl FnOnce()) {
    work();
}

/// `input` is four bytes. As a float they are loaded straight into a register, with no broadcast.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn add_dots(mut sum: int32x4_t, weights: int32x4_t, input: f32) -> int32x4_t {
    asm!(
        "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[0]",
        inout(vreg) sum,
        in(vreg) weights,
        in(vreg) input,
        // Not `pure`, so that the products stay in order. Moving them spills registers.
        options(nomem, nostack, preserves_flags),
    );
    sum
}

/// No input is -128, so two products fit a word.
#[inline(always)]
unsafe fn add_widened_products(sum: int32x4_t, weights: int32x4_t, input: int32x4_t) -> int32x4_t {
    let (a, b) = (vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(input));
    vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)))
}

#[inline(always)]
unsafe fn widen_f16(eight: *const u8) -> [int32x4_t; 2] {
    let (low, high);
    asm!(
        "fcvtl {0:v}.4s, {1:v}.4h",
        "fcvtl2 {1:v}.4s, {1:v}.8h",
        out(vreg) low,
        inout(vreg) eight.cast::<int32x4_t>().read_unaligned() => high,
        options(pure, nomem, nostack),
    );
    [low, high]
}

impl<const DOTS: bool> Lanes for Neon<DOTS> {
    const NAME: &'static str = if DOTS { "NEON dot-product" } else { "NEON" };
    const INTEGER_TILE: usize = 4;
    const FLOAT_TILE: usize = 5;
    const HOLDS_SUMS: bool = true;
    const PANEL_GROUPS: usize = 1;
    const QUERY_TILE: usize = 6;
    const WIDE_QUERY_TILE: usize = 3;
    const HAS_BYTE_DOTS: bool = true;
    const FULL_BIAS: u8 = 0;

    fn is_present() -> bool {
        !DOTS || is_aarch64_feature_detected!("dotprod")
    }

    #[inline(always)]
    unsafe fn enable(work: impl FnOnce()) {
        if DOTS { with_dots(work) } else { without_dots(work) }
    }

    #[inline(always)]
    unsafe fn fetch_ahead(at: *const u8) {
        prefetch(at.wrapping_add(1024));
    }

    #[inline(always)]
    unsafe fn splat(value: i32) -> Self {
        let four = vdupq_n_s32(value);
        Self(four, four, four, four)
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        quarters!(at = (0, 16, 32, 48) => from.add(at).cast::<int32x4_t>().read_unaligned())
    }

    #[inline(always)]
    unsafe fn integers_from_i8(from: *const u8) -> Self {
        let bytes = vld1q_s8(from.cast());
        let (low, high) = (vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes));
        let first = |words| vmovl_s16(vget_low_s16(words));
        Self(first(low), vmovl_high_s16(low), first(high), vmovl_high_s16(high))
    }

    #[inline(always)]
    unsafe fn integers_from_u8(from: *const u8) -> Self {
        let bytes = vld1q_u8(from);
        let (low, high) = (vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes));
        let first = |words| vmovl_u16(vget_low_u16(words));
        let all = (first(low), vmovl_high_u16(low), first(high), vmovl_high_u16(high));
        quarters!(a = all => vreinterpretq_s32_u32(a))
    }

    #[inline(always)]
    unsafe fn floats_from_f16(from: *const u8) -> Self {
        let ([a, b], [c, d]) = (widen_f16(from), widen_f16(from.add(16)));
        Self(a, b, c, d)
    }

    #[inline(always)]
    unsafe fn and(self, other: Self) -> Self {
        quarters!(a = self, b = other => vandq_s32(a, b))
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        quarters!(a = self, b = other => vorrq_s32(a, b))
    }

    #[inline(always)]
    unsafe fn shift_left(self, bits: usize) -> Self {
        quarters!(a = self => vshlq_s32(a, vdupq_n_s32(bits as i32)))
    }

    #[inline(always)]
    unsafe fn shift_right(self, bits: usize) -> Self {
        quarters!(a = self =>
            vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(a), vdupq_n_s32(-(bits as i32)))))
    }

    #[inline(always)]
    unsafe fn add_integers(self, other: Self) -> Self {
        quarters!(a = self, b = other => vaddq_s32(a, b))
    }

    #[inline(always)]
    unsafe fn times_integer(self, factor: i32) -> Self {
        quarters!(a = self => vmulq_n_s32(a, factor))
    }

    #[inline(always)]
    unsafe fn look_up(self, table: [i8; 16]) -> Self {
        let table = vld1q_s8(table.as_ptr());
        quarters!(a = self => vreinterpretq_s32_s8(vqtbl1q_s8(table, vreinterpretq_u8_s32(a))))
    }

    /// High nibbles need no mask, since single bytes can be shifted.
    #[inline(always)]
    unsafe fn bits(self, shift: usize, mask: u8) -> Self {
        if (shift, mask) == (4, 0x0f) {
            return quarters!(a = self => vreinterpretq_s32_u8(vshrq_n_u8::<4>(vreinterpretq_u8_s32(a))));
        }
        let shifted = if shift == 0 { self } else { self.shift_right(shift) };
        shifted.and(Self::splat(i32::from_le_bytes([mask; 4])))
    }

    #[inline(always)]
    unsafe fn add_byte_products(self, unsigned: Self, signed: Self) -> Self {
        self.add_full_byte_products(unsigned, signed)
    }

    #[inline(always)]
    unsafe fn byte_products_total(self) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn add_full_byte_products(self, weights: Self, signed: Self) -> Self {
        if DOTS {
            let input = vgetq_lane_f32::<0>(floats(signed.0));
            quarters!(sum = self, a = weights => add_dots(sum, a, input))
        } else {
            quarters!(sum = self, a = weights => add_widened_products(sum, a, signed.0))
        }
    }

    #[inline(always)]
    unsafe fn to_floats(self) -> Self {
        quarters!(a = self => integers(vcvtq_f32_s32(a)))
    }

    #[inline(always)]
    unsafe fn plus(self, other: Self) -> Self {
        quarters!(a = self, b = other => integers(vaddq_f32(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn minus(self, other: Self) -> Self {
        quarters!(a = self, b = other => integers(vsubq_f32(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn over(self, other: Self) -> Self {
        quarters!(a = self, b = other => integers(vdivq_f32(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        quarters!(a = self, b = other => integers(vmaxq_f32(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn min(self, other: Self) -> Self {
        quarters!(a = self, b = other => integers(vminq_f32(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn zero_below(self, value: Self, limit: Self) -> Self {
        quarters!(kept = self, a = value, b = limit =>
            vbicq_s32(kept, vreinterpretq_s32_u32(vcltq_f32(floats(a), floats(b)))))
    }

    #[inline(always)]
    unsafe fn times(self, other: Self) -> Self {
        quarters!(a = self, b = other => integers(vmulq_f32(floats(a), floats(b))))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        quarters!(sum = self, x = a, y = b => integers(vfmaq_f32(floats(sum), floats(x), floats(y))))
    }

    #[inline(always)]
    unsafe fn highest(self) -> f32 {
        let two = |a, b| vmaxq_f32(floats(a), floats(b));
        vmaxvq_f32(vmaxq_f32(two(self.0, self.2), two(self.1, self.3)))
    }

    #[inline(always)]
    unsafe fn total(self) -> f32 {
        let two = |a, b| vaddq_f32(floats(a), floats(b));
        vaddvq_f32(vaddq_f32(two(self.0, self.2), two(self.1, self.3)))
    }
}
