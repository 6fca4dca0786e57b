//! Each weight type's slab (see [`crate::layout`]), read exactly as one of the shared forms.

use super::forms::{Float, Narrow, Weights, Wide};
use super::lanes::Lanes;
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

#[derive(Clone, Copy)]
pub(super) struct Slab(*const u8);

impl Slab {
    /// Where the field lies that follows `offset` bytes of each row.
    #[inline(always)]
    unsafe fn at(self, offset: usize) -> *const u8 {
        self.0.add(offset * GROUP)
    }
}

/// `(byte >> shift) & mask` for every byte.
#[inline(always)]
unsafe fn bits<L: Lanes>(bytes: L, shift: usize, mask: u8) -> L {
    bytes.shift_right(shift).and(L::splat(i32::from_le_bytes([mask; 4])))
}

/// Declares a type's unpacker: its form, its slab's size, and how to read values and factors.
macro_rules! unpacker {
    (
        $(#[$doc:meta])* $name:ident: $form:ty, $blocks:literal in $row_bytes:literal bytes,
        |$slab:ident, $block:ident| values($step:ident) $values:block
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
            unsafe fn values<L: Lanes>(self, $step: usize) -> L {
                let Self($slab, $block) = self;
                $values
            }

            $(
                #[inline(always)]
                unsafe fn factors<L: Lanes>(self, $index: usize) -> L {
                    let Self($slab, $block) = self;
                    $factors
                }
            )?
        }
    };
}

unpacker! {
    F32: Float, 1 in 128 bytes, |slab, _block|
    values(step) { L::load(slab.at(4 * step)) }
}

unpacker! {
    F16: Float, 1 in 64 bytes, |slab, _block|
    values(step) { L::floats_from_f16(slab.at(2 * step)) }
}

unpacker! {
    Bf16: Float, 1 in 64 bytes, |slab, _block|
    values(step) {
        let two = L::load(slab.at(step / 2 * 4));
        match step % 2 {
            0 => two.shift_left(16),
            _ => two.and(L::splat(-1 << 16)),
        }
    }
}

unpacker! {
    /// A scale, then 32 signed bytes.
    Q8_0: Wide, 1 in 34 bytes, |slab, _block|
    values(step) { L::words_from_i8(slab.at(2 + 2 * step)) }
    factors(_index) { L::floats_from_f16(slab.at(0)) }
}

unpacker! {
    /// A scale, then 16 bytes whose low nibbles come first. Zero is 8.
    Q4_0: Narrow<8, 1>, 1 in 18 bytes, |slab, _block|
    values(step) { bits(L::load(slab.at(2 + step % 4 * 4)), step / 4 * 4, 0x0f) }
    factors(index) {
        let scale = L::floats_from_f16(slab.at(0));
        if index == 0 { scale } else { scale.times(L::splat_float(-8.0)) }
    }
}

unpacker! {
    /// Units for scales and for minimums, 12 bytes with 6 bits of both for each block, then 32
    /// bytes of nibbles for each pair of blocks.
    Q4K: Narrow<8, 1>, 8 in 144 bytes, |slab, block|
    values(step) { bits(L::load(slab.at(16 + block / 2 * 32 + 4 * step)), block % 2 * 4, 0x0f) }
    factors(index) {
        let early = L::integers_from_u8(slab.at(4 + 4 * index + block % 4));
        let multiple = if block < 4 {
            bits(early, 0, 0x3f)
        } else {
            let low = L::integers_from_u8(slab.at(8 + block));
            let high = early.shift_right(2).and(L::splat(0x30));
            bits(low, 4 * index, 0x0f).or(high)
        };
        let factor = L::floats_from_f16(slab.at(2 * index)).times(multiple.to_floats());
        if index == 0 { factor } else { factor.xor(L::splat_float(-0.0)) }
    }
}

unpacker! {
    /// A unit, a signed scale for every 16 values, then for every four blocks 32 bytes of high bit
    /// pairs and 64 of low nibbles. Zero is 32.
    Q6K: Narrow<2, 2>, 8 in 210 bytes, |slab, block|
    values(step) {
        let start = 18 + block / 4 * 96 + 4 * step;
        let low = bits(L::load(slab.at(start + 32 + block % 2 * 32)), block % 4 / 2 * 4, 0x0f);
        let pairs = L::load(slab.at(start));
        let high = match block % 4 {
            0 => pairs.shift_left(4),
            1 => pairs.shift_left(2),
            2 => pairs,
            _ => pairs.shift_right(2),
        };
        low.or(bits(high, 0, 0x30))
    }
    factors(index) {
        let multiple = L::integers_from_i8(slab.at(2 + 2 * block + index / 2));
        let scale = L::floats_from_f16(slab.at(0)).times(multiple.to_floats());
        if index.is_multiple_of(2) { scale } else { scale.times(L::splat_float(-32.0)) }
    }
}
