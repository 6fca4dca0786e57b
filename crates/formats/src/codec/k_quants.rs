//! Q4_K and Q6_K: blocks of 256 values, in groups whose scales are themselves quantised.

use super::scale_at;

/// Two f16 factors, 12 bytes of 6-bit scales and minimums for 8 groups of 32, then the nibbles.
/// Each run of 32 bytes holds one group in its low halves and the next in its high halves.
pub fn decode_q4_k(block: &[u8; 144], out: &mut [f32; 256]) {
    let (scale_factor, min_factor) = (scale_at(block, 0), scale_at(block, 2));
    let (packed_scales, nibbles) = block[4..].split_at(12);
    for (group, out) in out.chunks_exact_mut(32).enumerate() {
        let (scale, min) = scale_and_min(packed_scales, group);
        let (scale, min) = (scale_factor * f32::from(scale), min_factor * f32::from(min));
        let shift = group % 2 * 4;
        for (out, byte) in out.iter_mut().zip(&nibbles[group / 2 * 32..][..32]) {
            *out = scale * f32::from(byte >> shift & 15) - min;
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
