//! The unquantised types, stored little-endian.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

/// `half` converts only aligned slices with vector instructions, so f16 passes through a buffer.
const STAGED: usize = 256;

pub fn decode_f32(bytes: &[u8; 4], [out]: &mut [f32; 1]) {
    *out = f32::from_le_bytes(*bytes);
}

pub fn encode_f32([value]: &[f32; 1], out: &mut [u8; 4]) {
    *out = value.to_le_bytes();
}

pub fn decode_bf16(bytes: &[u8; 2], [out]: &mut [f32; 1]) {
    *out = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
}

pub fn encode_bf16([value]: &[f32; 1], out: &mut [u8; 2]) {
    *out = bf16::from_f32(*value).to_le_bytes();
}

pub fn decode_f16(bytes: &[u8], out: &mut [f32]) {
    let mut staged = [f16::ZERO; STAGED];
    for (pairs, out) in bytes.as_chunks().0.chunks(STAGED).zip(out.chunks_mut(STAGED)) {
        for (half, pair) in staged.iter_mut().zip(pairs) {
            *half = f16::from_le_bytes(*pair);
        }
        staged[..out.len()].convert_to_f32_slice(out);
    }
}

pub fn encode_f16(values: &[f32], out: &mut [u8]) {
    let mut staged = [f16::ZERO; STAGED];
    for (values, pairs) in values.chunks(STAGED).zip(out.as_chunks_mut().0.chunks_mut(STAGED)) {
        staged[..values.len()].convert_from_f32_slice(values);
        for (pair, half) in pairs.iter_mut().zip(&staged) {
            *pair = half.to_le_bytes();
        }
    }
}
