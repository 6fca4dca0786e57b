//! Q2_K to Q6_K: blocks of 256 values, in groups whose scales are themselves quantised.

use super::scale_at;

/// A byte with the 4-bit scale and minimum of each group of 16, the bit pairs, and two f16 factors.
pub fn decode_q2_k(block: &[u8; 84], out: &mut [f32; 256]) {
    let (scale_factor, min_factor) = (scale_at(block, 80), scale_at(block, 82));
    for (group, out) in out.chunks_exact_mut(16).enumerate() {
        let scale = scale_factor * f32::from(block[group] & 15);
        let min = min_factor * f32::from(block[group] >> 4);
        for (at, out) in (16 * group..).zip(out) {
            *out = scale * f32::from(bit_pair(&block[16..], at)) - min;
        }
    }
}

/// The high bits, the low bit pairs, 6-bit scales for groups of 16 (their nibbles, then their high
/// bit pairs), and an f16 factor.
pub fn decode_q3_k(block: &[u8; 110], out: &mut [f32; 256]) {
    let factor = scale_at(block, 108);
    for (group, out) in out.chunks_exact_mut(16).enumerate() {
        let low = block[96 + group % 8] >> (group / 8 * 4) & 15;
        let high = block[104 + group % 4] >> (group / 4 * 2) & 3;
        let scale = factor * (f32::from(low | high << 4) - 32.0);
        for (at, out) in (16 * group..).zip(out) {
            *out = scale * (f32::from(bit_pair(&block[32..], at) | high_bit(block, at) << 2) - 4.0);
        }
    }
}

/// Four runs of 32 values share 32 bytes.
fn bit_pair(bytes: &[u8], index: usize) -> u8 {
    bytes[index / 128 * 32 + index % 32] >> (index / 32 % 4 * 2) & 3
}

/// All eight runs of 32 values share 32 bytes.
fn high_bit(bytes: &[u8], index: usize) -> u8 {
    bytes[index % 32] >> (index / 32) & 1
}

pub fn decode_q4_k(block: &[u8; 144], out: &mut [f32; 256]) {
    decode_with_minimums(block, |_| 0, out);
}

/// Q4_K with high bits before the nibbles.
pub fn decode_q5_k(block: &[u8; 176], out: &mut [f32; 256]) {
    decode_with_minimums(block, |at| high_bit(&block[16..], at), out);
}

/// Two f16 factors, 12 bytes of 6-bit scales and minimums for 8 groups of 32, and last the nibbles.
/// Each run of 32 bytes holds one group in its low halves and the next in its high halves.
fn decode_with_minimums(block: &[u8], fifth_bit: impl Fn(usize) -> u8, out: &mut [f32; 256]) {
    let (scale_factor, min_factor) = (scale_at(block, 0), scale_at(block, 2));
    let nibbles = &block[block.len() - 128..];
    for (group, out) in out.chunks_exact_mut(32).enumerate() {
        let (scale, min) = scale_and_min(&block[4..], group);
        let (scale, min) = (scale_factor * f32::from(scale), min_factor * f32::from(min));
        let shift = group % 2 * 4;
        for ((at, out), byte) in (32 * group..).zip(out).zip(&nibbles[group / 2 * 32..][..32]) {
            *out = scale * f32::from(byte >> shift & 15 | fifth_bit(at) << 4) - min;
        }
    }
}

/// Groups 0 to 3 use the low 6 bits of bytes 0 to 7. The others take their low 4 bits from bytes
/// 8 to 11 and their high 2 bits from what is left of the first eight.
fn scale_and_min(packed: &[u8], group: usize) -> (u8, u8) {
    let (scale, min, low) = (packed[group % 4], packed[group % 4 + 4], packed[group % 4 + 8]);
    if group < 4 {
        (scale & 63, min & 63)
    } else {
        (low & 15 | scale >> 6 << 4, low >> 4 | min >> 6 << 4)
    }
}

/// 128 bytes of low nibbles, 64 bytes of high bit pairs, 16 signed scales for groups of 16, and an
/// f16 factor. Each half of the block has four runs of 32 values that share those bytes.
pub fn decode_q6_k(block: &[u8; 210], out: &mut [f32; 256]) {
    let factor = scale_at(block, 208);
    for (group, out) in out.chunks_exact_mut(16).enumerate() {
        let (half, run, start) = (group / 8, group % 8 / 2, group % 2 * 16);
        let lows = &block[half * 64 + run % 2 * 32 + start..][..16];
        let highs = &block[128 + half * 32 + start..][..16];
        let (low_shift, high_shift) = (run / 2 * 4, run * 2);
        let scale = factor * f32::from(block[192 + group] as i8);
        for ((out, low), high) in out.iter_mut().zip(lows).zip(highs) {
            let level = low >> low_shift & 15 | (high >> high_shift & 3) << 4;
            *out = scale * (f32::from(level) - 32.0);
        }
    }
}
