//! Each weight type's slab (see [`crate::layout`]), read exactly as one of the shared forms.

use std::arch::x86_64::*;

use super::forms::{Float, Narrow, Weights, Wide};
use crate::layout::GROUP;

pub(super) trait Packed: Weights {
    /// Blocks in a slab.
    const BLOCKS: usize;
    /// One row's bytes in a slab.
    const ROW_BYTES: usize;
    /// A block's share of the slab.
    const BLOCK_BYTES: usize = GROUP * Self::ROW_BYTES / Self::BLOCKS;

    fn new(slab: Slab, block: usize) -> Self;

    #[inline(always)]
    unsafe fn at(group: *const u8, block: usize) -> Self {
        let slab = group.add(block / Self::BLOCKS * GROUP * Self::ROW_BYTES);
        Self::new(Slab(slab), block % Self::BLOCKS)
    }
}

/// Its methods take the number of one row's bytes that come before the ones to read.
#[derive(Clone, Copy)]
pub(super) struct Slab(*const u8);

impl Slab {
    /// Four bytes of each of a half's rows.
    #[inline(always)]
    unsafe fn quads(self, offset: usize, half: usize) -> __m256i {
        _mm256_loadu_si256(self.0.add(offset * GROUP + half * 32).cast())
    }

    /// Two bytes of each of a half's rows.
    #[inline(always)]
    unsafe fn pairs(self, offset: usize, half: usize) -> __m128i {
        _mm_loadu_si128(self.0.add(offset * GROUP + half * 16).cast())
    }

    /// One byte of each of a half's rows, in the low eight bytes.
    #[inline(always)]
    unsafe fn bytes(self, offset: usize, half: usize) -> __m128i {
        _mm_loadl_epi64(self.0.add(offset * GROUP + half * 8).cast())
    }

    #[inline(always)]
    unsafe fn f16s(self, offset: usize, half: usize) -> __m256 {
        _mm256_cvtph_ps(self.pairs(offset, half))
    }
}

/// `(byte >> shift) & mask` for every byte.
#[inline(always)]
unsafe fn bits(bytes: __m256i, shift: usize, mask: i8) -> __m256i {
    let shifted = _mm256_srlv_epi32(bytes, _mm256_set1_epi32(shift as i32));
    _mm256_and_si256(shifted, _mm256_set1_epi8(mask))
}

/// Declares a type's unpacker: its form, its slab's size, and how to read values and factors.
macro_rules! unpacker {
    (
        $(#[$doc:meta])* $name:ident: $form:ty, $blocks:literal in $row_bytes:literal bytes,
        |$slab:ident, $block:ident, $half:ident| values($step:ident) $values:block
        $(factors($index:ident) $factors:block)?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(super) struct $name(Slab, usize);

        impl Packed for $name {
            const BLOCKS: usize = $blocks;
            const ROW_BYTES: usize = $row_bytes;

            #[inline(always)]
            fn new(slab: Slab, block: usize) -> Self {
                Self(slab, block)
            }
        }

        impl Weights for $name {
            type Form = $form;

            #[inline(always)]
            unsafe fn values(self, $step: usize, $half: usize) -> __m256i {
                let Self($slab, $block) = self;
                $values
            }

            $(
                #[inline(always)]
                unsafe fn factors(self, $index: usize, $half: usize) -> __m256 {
                    let Self($slab, $block) = self;
                    $factors
                }
            )?
        }
    };
}

unpacker! {
    F32: Float, 1 in 128 bytes, |slab, _block, half|
    values(step) { slab.quads(4 * step, half) }
}

unpacker! {
    F16: Float, 1 in 64 bytes, |slab, _block, half|
    values(step) { _mm256_castps_si256(slab.f16s(2 * step, half)) }
}

unpacker! {
    Bf16: Float, 1 in 64 bytes, |slab, _block, half|
    values(step) {
        let two = slab.quads(step / 2 * 4, half);
        match step % 2 {
            0 => _mm256_slli_epi32::<16>(two),
            _ => _mm256_and_si256(two, _mm256_set1_epi32(-1 << 16)),
        }
    }
}

unpacker! {
    /// A scale, then 32 signed bytes.
    Q8_0: Wide, 1 in 34 bytes, |slab, _block, half|
    values(step) { _mm256_cvtepi8_epi16(slab.pairs(2 + 2 * step, half)) }
    factors(_index) { slab.f16s(0, half) }
}

unpacker! {
    /// A scale, then 16 bytes whose low nibbles come first. Zero is 8.
    Q4_0: Narrow<8, 1>, 1 in 18 bytes, |slab, _block, half|
    values(step) { bits(slab.quads(2 + step % 4 * 4, half), step / 4 * 4, 0x0f) }
    factors(index) {
        let scale = slab.f16s(0, half);
        if index == 0 { scale } else { _mm256_mul_ps(scale, _mm256_set1_ps(-8.0)) }
    }
}

unpacker! {
    /// Units for scales and for minimums, 12 bytes with 6 bits of both for each block, then 32
    /// bytes of nibbles for each pair of blocks.
    Q4K: Narrow<8, 1>, 8 in 144 bytes, |slab, block, half|
    values(step) { bits(slab.quads(16 + block / 2 * 32 + 4 * step, half), block % 2 * 4, 0x0f) }
    factors(index) {
        let early = _mm256_cvtepu8_epi32(slab.bytes(4 + 4 * index + block % 4, half));
        let multiple = if block < 4 {
            bits(early, 0, 0x3f)
        } else {
            let low = _mm256_cvtepu8_epi32(slab.bytes(8 + block, half));
            let high = _mm256_and_si256(_mm256_srli_epi32::<2>(early), _mm256_set1_epi32(0x30));
            _mm256_or_si256(bits(low, 4 * index, 0x0f), high)
        };
        let factor = _mm256_mul_ps(slab.f16s(2 * index, half), _mm256_cvtepi32_ps(multiple));
        if index == 0 { factor } else { _mm256_xor_ps(factor, _mm256_set1_ps(-0.0)) }
    }
}

unpacker! {
    /// A unit, a signed scale for every 16 values, then for every four blocks 32 bytes of high bit
    /// pairs and 64 of low nibbles. Zero is 32.
    Q6K: Narrow<2, 2>, 8 in 210 bytes, |slab, block, half|
    values(step) {
        let start = 18 + block / 4 * 96 + 4 * step;
        let low = bits(slab.quads(start + 32 + block % 2 * 32, half), block % 4 / 2 * 4, 0x0f);
        let pairs = slab.quads(start, half);
        let high = match block % 4 {
            0 => _mm256_slli_epi32::<4>(pairs),
            1 => _mm256_slli_epi32::<2>(pairs),
            2 => pairs,
            _ => _mm256_srli_epi32::<2>(pairs),
        };
        _mm256_or_si256(low, bits(high, 0, 0x30))
    }
    factors(index) {
        let multiple = _mm256_cvtepi8_epi32(slab.bytes(2 + 2 * block + index / 2, half));
        let scale = _mm256_mul_ps(slab.f16s(0, half), _mm256_cvtepi32_ps(multiple));
        if index.is_multiple_of(2) { scale } else { _mm256_mul_ps(scale, _mm256_set1_ps(-32.0)) }
    }
}
