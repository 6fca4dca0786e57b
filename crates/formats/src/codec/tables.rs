//! IQ4_NL, IQ4_XS and MXFP4: nibbles that choose among sixteen unevenly spaced levels.

use super::{nibble, scale_at};

/// What each nibble stands for in IQ4_NL and IQ4_XS.
pub const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// What each nibble stands for in MXFP4: its value as a 4-bit float, doubled to be whole.
pub const MXFP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

pub fn decode_iq4_nl(block: &[u8; 18], out: &mut [f32; 32]) {
    look_up(&IQ4_LEVELS, scale_at(block, 0), &block[2..], out);
}

/// An f16 factor, 6-bit scales for groups of 32 (their high bit pairs, then their nibbles), and the
/// groups.
pub fn decode_iq4_xs(block: &[u8; 136], out: &mut [f32; 256]) {
    let factor = scale_at(block, 0);
    for (group, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
        let high = block[2 + group / 4] >> (group % 4 * 2) & 3;
        let low = block[4 + group / 2] >> (group % 2 * 4) & 15;
        let scale = factor * (f32::from(low | high << 4) - 32.0);
        look_up(&IQ4_LEVELS, scale, &block[8 + 16 * group..], out);
    }
}

/// The first byte gives the scale, `2^(byte - 128)`. The two smallest are subnormal.
pub fn decode_mxfp4(block: &[u8; 17], out: &mut [f32; 32]) {
    let exponent = u32::from(block[0]);
    let scale =
        f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 });
    look_up(&MXFP4_LEVELS, scale, &block[1..], out);
}

fn look_up(levels: &[i8; 16], scale: f32, nibbles: &[u8], out: &mut [f32; 32]) {
    *out = std::array::from_fn(|i| scale * f32::from(levels[usize::from(nibble(nibbles, i))]));
}
