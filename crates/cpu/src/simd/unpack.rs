//! What the unpackers share: finding a block in its slab (see [`crate::layout`]), and taking bits apart.

use super::forms::Weights;
use super::lanes::Lanes;
use crate::input::NIBBLE_ZERO;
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
    pub unsafe fn at(self, offset: usize) -> *const u8 {
        self.0.add(offset * GROUP)
    }
}

/// Every byte's bits from `from` up, moved to where `mask` begins and cut to it.
#[inline(always)]
pub(super) unsafe fn moved<L: Lanes>(bytes: L, from: usize, mask: u8) -> L {
    let to = mask.trailing_zeros() as usize;
    bytes.shift_left(to.saturating_sub(from)).bits(from.saturating_sub(to), mask)
}

/// A step's values from 16 bytes whose low nibbles come first.
#[inline(always)]
pub(super) unsafe fn nibbles<L: Lanes>(slab: Slab, offset: usize, step: usize) -> L {
    L::load(slab.at(offset + step % 4 * 4)).bits(step / 4 * 4, 0x0f)
}

/// What each nibble stands for, plus `bias`.
#[inline(always)]
pub(super) unsafe fn levels<L: Lanes>(nibbles: L, mut table: [i8; 16], bias: u8) -> L {
    for index in 0..16 {
        table[index] = table[index].wrapping_add_unsigned(bias);
    }
    nibbles.look_up(table)
}

/// The scale, or at `index` 1 the offset that makes `zero` mean nothing.
#[inline(always)]
pub(super) unsafe fn scale_or_offset<L: Lanes>(scale: L, zero: u8, index: usize) -> L {
    if index == 0 { scale } else { scale.times(L::splat_float(f32::from(zero) / NIBBLE_ZERO)) }
}

/// The slab's first number, or at `index` 1 the offset that adds its second.
#[inline(always)]
pub(super) unsafe fn scale_or_addend<L: Lanes>(slab: Slab, index: usize) -> L {
    let factor = L::floats_from_f16(slab.at(2 * index));
    if index == 0 { factor } else { factor.times(L::splat_float(-1.0 / NIBBLE_ZERO)) }
}

/// A multiple of the slab's first unit, or at `index` 1 the offset that takes away a multiple of its
/// second.
#[inline(always)]
pub(super) unsafe fn scale_or_minimum<L: Lanes>(slab: Slab, multiple: L, index: usize) -> L {
    let unit = L::floats_from_f16(slab.at(2 * index));
    let unit = if index == 0 { unit } else { unit.times(L::splat_float(1.0 / NIBBLE_ZERO)) };
    unit.times(multiple.to_floats())
}

/// The slab's unit times a 6-bit number whose zero is 32.
#[inline(always)]
pub(super) unsafe fn signed_scale<L: Lanes>(slab: Slab, multiple: L) -> L {
    L::floats_from_f16(slab.at(0)).times(multiple.add_integers(L::splat(-32)).to_floats())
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

pub(super) use unpacker;
