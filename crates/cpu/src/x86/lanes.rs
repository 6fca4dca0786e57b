//! The operations that the kernels need, on sixteen 32-bit lanes.

use std::arch::x86_64::__m256;

/// A lane holds bytes, two 16-bit words, an integer or a float, as each operation says. Loads need
/// no alignment.
pub(super) trait Lanes: Copy + 'static {
    const NAME: &'static str;

    /// The tokens whose sums fit in registers together, beside integer products and without them.
    const INTEGER_TILE: usize;
    const FLOAT_TILE: usize;
    /// The groups that share a tile's broadcast inputs: one or two.
    const PANEL_GROUPS: usize;
    /// The queries whose sums fit in registers, and those that leave room for two vectors each.
    const QUERY_TILE: usize;
    const WIDE_QUERY_TILE: usize;

    /// Whether [`Self::add_byte_products`] sums in 32 bits, and so takes any bytes.
    const HAS_BYTE_DOTS: bool;

    /// Runs `work`, which must be inlined, as a function of its own with these instructions on.
    unsafe fn enable(work: impl FnOnce());

    /// Asks memory for the line that a stream of weights will reach some way past `at`.
    unsafe fn fetch_ahead(at: *const u8);

    unsafe fn splat(value: i32) -> Self;

    #[inline(always)]
    unsafe fn splat_float(value: f32) -> Self {
        Self::splat(value.to_bits() as i32)
    }

    unsafe fn load(from: *const u8) -> Self;
    unsafe fn words_from_i8(from: *const u8) -> Self;
    unsafe fn integers_from_i8(from: *const u8) -> Self;
    unsafe fn integers_from_u8(from: *const u8) -> Self;
    unsafe fn floats_from_f16(from: *const u8) -> Self;

    unsafe fn and(self, other: Self) -> Self;
    unsafe fn or(self, other: Self) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    unsafe fn shift_left(self, bits: usize) -> Self;
    unsafe fn shift_right(self, bits: usize) -> Self;
    unsafe fn add_integers(self, other: Self) -> Self;
    /// Replaces each byte, which must be under 16, by that entry of the table.
    unsafe fn look_up(self, table: [i8; 16]) -> Self;

    /// Adds four products of bytes to a running sum, which may be kept as two words and so must
    /// stay within 16 bits.
    unsafe fn add_byte_products(self, unsigned: Self, signed: Self) -> Self;
    /// That running sum as an integer.
    unsafe fn byte_products_total(self) -> Self;
    /// Adds four products of bytes from -127 to 127 to an integer. Where there are byte dots,
    /// `weights` come with 128 added, which the caller takes out of the result.
    unsafe fn add_full_byte_products(self, weights: Self, signed: Self) -> Self;
    /// Adds two products of signed words to an integer.
    unsafe fn add_word_products(self, a: Self, b: Self) -> Self;

    unsafe fn to_floats(self) -> Self;
    unsafe fn plus(self, other: Self) -> Self;
    unsafe fn minus(self, other: Self) -> Self;
    unsafe fn over(self, other: Self) -> Self;
    /// These two give `other` where either is NaN.
    unsafe fn max(self, other: Self) -> Self;
    unsafe fn min(self, other: Self) -> Self;
    /// Zero where `value < limit`.
    unsafe fn zero_below(self, value: Self, limit: Self) -> Self;
    unsafe fn halves(self) -> [__m256; 2];
    unsafe fn times(self, other: Self) -> Self;
    /// `self + a * b` in floats, rounded once.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
}
