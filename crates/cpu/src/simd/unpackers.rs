//! Each weight type's slab, read exactly as one of the shared forms.

use tokenmill_formats::{IQ4_LEVELS, MXFP4_LEVELS};

use super::arch::Wide;
use super::forms::{Float, Weights};
use super::lanes::Lanes;
use super::narrow::{Full, Halves, Narrow, Nibbles};
use super::unpack::{
    Packed, Slab, levels, moved, nibbles, scale_or_addend, scale_or_minimum, scale_or_offset,
    signed_scale, unpacker,
};

unpacker! {
    F32: Float, 1 in 128 bytes, |slab, _block|
    values(step) { L::load(slab.at(4 * step)) }
}

unpacker! {
    F16: Float, 1 in 64 bytes, |slab, _block|
    values(step) { L::floats_from_f16(slab.at(2 * step)) }
}

unpacker! {
    BF16: Float, 1 in 64 bytes, |slab, _block|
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
    values(step) { Wide::values(slab, 2, step) }
    factors(_index) { L::floats_from_f16(slab.at(0)) }
}

unpacker! {
    /// A scale, then nibbles.
    Q4_0: Nibbles, 1 in 18 bytes, |slab, _block|
    values(step) { nibbles(slab, 2, step) }
    factors(_index) { L::floats_from_f16(slab.at(0)) }
}

unpacker! {
    /// A scale, an offset, then nibbles.
    Q4_1: Narrow<8>, 1 in 20 bytes, |slab, _block|
    values(step) { nibbles(slab, 4, step) }
    factors(index) { scale_or_addend(slab, index) }
}

unpacker! {
    /// A scale, high bits, then nibbles.
    Q5_0: Narrow<4>, 1 in 22 bytes, |slab, _block|
    values(step) { moved(L::load(slab.at(2)), step, 0x10).or(nibbles(slab, 6, step)) }
    factors(index) { scale_or_offset(L::floats_from_f16(slab.at(0)), 16, index) }
}

unpacker! {
    /// A scale, an offset, high bits, then nibbles.
    Q5_1: Narrow<4>, 1 in 24 bytes, |slab, _block|
    values(step) { moved(L::load(slab.at(4)), step, 0x10).or(nibbles(slab, 8, step)) }
    factors(index) { scale_or_addend(slab, index) }
}

unpacker! {
    /// Units for scales and for minimums, a byte with 4 bits of both for every 16 values, then 32
    /// bytes of bit pairs for every four blocks.
    Q2K: Halves<true>, 8 in 84 bytes, |slab, block|
    values(step) { L::load(slab.at(20 + block / 4 * 32 + 4 * step)).bits(block % 4 * 2, 0x03) }
    factors(index) {
        let both = L::integers_from_u8(slab.at(4 + 2 * block + index % 2));
        scale_or_minimum(slab, both.bits(index / 2 * 4, 0x0f), index / 2)
    }
}

unpacker! {
    /// A unit, 12 bytes with a 6-bit scale for every 16 values, 32 bytes of high bits, then 32
    /// bytes of low bit pairs for every four blocks. Values are taken eightfold, so that zero is 32.
    Q3K: Halves<false>, 8 in 110 bytes, |slab, block|
    values(step) {
        let low = moved(L::load(slab.at(46 + block / 4 * 32 + 4 * step)), block % 4 * 2, 0x18);
        low.or(moved(L::load(slab.at(14 + 4 * step)), block, 0x20))
    }
    factors(index) {
        let part = 2 * block + index;
        let low = L::integers_from_u8(slab.at(2 + part % 8)).bits(part / 8 * 4, 0x0f);
        let high = moved(L::integers_from_u8(slab.at(10 + part % 4)), part / 4 * 2, 0x30);
        signed_scale(slab, low.or(high)).times(L::splat_float(0.125))
    }
}

unpacker! {
    /// Units for scales and for minimums, 12 bytes with 6 bits of both for each block, then 32
    /// bytes of nibbles for each pair of blocks.
    Q4K: Narrow<8>, 8 in 144 bytes, |slab, block|
    values(step) { L::load(slab.at(16 + block / 2 * 32 + 4 * step)).bits(block % 2 * 4, 0x0f) }
    factors(index) {
        let early = L::integers_from_u8(slab.at(4 + 4 * index + block % 4));
        let multiple = if block < 4 {
            early.bits(0, 0x3f)
        } else {
            let low = L::integers_from_u8(slab.at(8 + block));
            low.bits(4 * index, 0x0f).or(moved(early, 6, 0x30))
        };
        scale_or_minimum(slab, multiple, index)
    }
}

unpacker! {
    /// Q4_K with 32 bytes of high bits before the nibbles.
    Q5K: Narrow<4>, 8 in 176 bytes, |slab, block|
    values(step) {
        let low = L::load(slab.at(48 + block / 2 * 32 + 4 * step)).bits(block % 2 * 4, 0x0f);
        low.or(moved(L::load(slab.at(16 + 4 * step)), block, 0x10))
    }
    factors(index) { Q4K(slab, block).factors(index) }
}

unpacker! {
    /// A unit, a signed scale for every 16 values, then for every four blocks 32 bytes of high bit
    /// pairs and 64 of low nibbles.
    Q6K: Halves<false>, 8 in 210 bytes, |slab, block|
    values(step) {
        let start = 18 + block / 4 * 96 + 4 * step;
        let low = L::load(slab.at(start + 32 + block % 2 * 32)).bits(block % 4 / 2 * 4, 0x0f);
        low.or(moved(L::load(slab.at(start)), block % 4 * 2, 0x30))
    }
    factors(index) {
        let multiple = L::integers_from_i8(slab.at(2 + 2 * block + index));
        L::floats_from_f16(slab.at(0)).times(multiple.to_floats())
    }
}

unpacker! {
    /// A scale, then nibbles.
    Iq4Nl: Full, 1 in 18 bytes, |slab, _block|
    values(step) { levels(nibbles(slab, 2, step), IQ4_LEVELS, L::FULL_BIAS) }
    factors(_index) { L::floats_from_f16(slab.at(0)) }
}

unpacker! {
    /// A unit, 6 bytes with a 6-bit scale for each block, then each block's nibbles.
    Iq4Xs: Full, 8 in 136 bytes, |slab, block|
    values(step) { levels(nibbles(slab, 8 + 16 * block, step), IQ4_LEVELS, L::FULL_BIAS) }
    factors(_index) {
        let high = moved(L::integers_from_u8(slab.at(2 + block / 4)), block % 4 * 2, 0x30);
        let low = L::integers_from_u8(slab.at(4 + block / 2)).bits(block % 2 * 4, 0x0f);
        signed_scale(slab, low.or(high))
    }
}

unpacker! {
    /// An exponent, then nibbles.
    Mxfp4: Narrow<4>, 1 in 17 bytes, |slab, _block|
    values(step) { levels(nibbles(slab, 1, step), MXFP4_LEVELS, 12) }
    factors(index) {
        // Each of these is the larger one where it is right.
        let exponent = L::integers_from_u8(slab.at(0));
        let normal = exponent.add_integers(L::splat(-1)).shift_left(23);
        let subnormal = exponent.add_integers(L::splat(1)).shift_left(21);
        scale_or_offset(normal.max(subnormal), 12, index)
    }
}
