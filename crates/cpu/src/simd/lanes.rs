//! The operations that the kernels need, on sixteen 32-bit lanes.

/// A lane holds bytes, two 16-bit words, an integer or a float, as each operation says. Loads need
/// no alignment.
pub(super) trait Lanes: Copy + 'static {
    const NAME: &'static str;

    /// The tokens whose products fit in registers together, as integers and as floats.
    const INTEGER_TILE: usize;
    const FLOAT_TILE: usize;
    /// Whether a tile's sums fit in registers beside its integer products.
    const HOLDS_SUMS: bool;
    /// The groups that share a tile's broadcast inputs: one or two.
    const PANEL_GROUPS: usize;
    /// The queries whose sums fit in registers, and those that leave room for two vectors each.
    const QUERY_TILE: usize;
    const WIDE_QUERY_TILE: usize;

    /// Whether [`Self::add_byte_products`] sums in 32 bits, and so takes any bytes.
    const HAS_BYTE_DOTS: bool;
    /// What [`Self::add_full_byte_products`] needs added to each weight.
    const FULL_BIAS: u8;

    fn is_present() -> bool;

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
    #[cfg(target_arch = "x86_64")]
    unsafe fn words_from_i8(from: *const u8) -> Self;
    unsafe fn integers_from_i8(from: *const u8) -> Self;
    unsafe fn integers_from_u8(from: *const u8) -> Self;
    unsafe fn floats_from_f16(from: *const u8) -> Self;

    unsafe fn and(self, other: Self) -> Self;
    unsafe fn or(self, other: Self) -> Self;
    unsafe fn shift_left(self, bits: usize) -> Self;
    unsafe fn shift_right(self, bits: usize) -> Self;
    unsafe fn add_integers(self, other: Self) -> Self;
    #[cfg(target_arch = "aarch64")]
    unsafe fn times_integer(self, factor: i32) -> Self;
    /// Replaces each byte, which must be under 16, by that entry of the table.
    unsafe fn look_up(self, table: [i8; 16]) -> Self;

    /// `(byte >> shift) & mask` for every byte.
    #[inline(always)]
    unsafe fn bits(self, shift: usize, mask: u8) -> Self {
        self.shift_right(shift).and(Self::splat(i32::from_le_bytes([mask; 4])))
    }

    /// Adds four products of bytes to a running sum, which may be kept as two words and so must
    /// end within 16 bits. The `unsigned` ones are under 128, and `signed` is a splat.
    unsafe fn add_byte_products(self, unsigned: Self, signed: Self) -> Self;
    /// That running sum as an integer.
    unsafe fn byte_products_total(self) -> Self;
    /// Adds four products of bytes to an integer. `signed` is a splat of bytes from -127 to 127.
    /// The caller takes [`Self::FULL_BIAS`] out of the result.
    unsafe fn add_full_byte_products(self, weights: Self, signed: Self) -> Self;
    /// Adds two products of signed words to an integer.
    #[cfg(target_arch = "x86_64")]
    unsafe fn add_word_products(self, a: Self, b: Self) -> Self;

    unsafe fn to_floats(self) -> Self;
    unsafe fn plus(self, other: Self) -> Self;
    unsafe fn minus(self, other: Self) -> Self;
    unsafe fn over(self, other: Self) -> Self;
    /// These two give NaN where `other` is NaN.
    unsafe fn max(self, other: Self) -> Self;
    unsafe fn min(self, other: Self) -> Self;
    /// Zero where `value < limit`.
    unsafe fn zero_below(self, value: Self, limit: Self) -> Self;
    unsafe fn times(self, other: Self) -> Self;
    /// `self + a * b` in floats, rounded once.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;

    unsafe fn highest(self) -> f32;
    unsafe fn total(self) -> f32;
}
