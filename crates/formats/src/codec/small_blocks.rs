//! Q8_0 and Q4_0 to Q5_1: an f16 scale, in the `_1` types an f16 offset, then 32 integers.
//!
//! The encoders run over whole models at load. Baseline x86-64 has no vector instruction for
//! `round`, `floor`, `max` or `as` with Rust's semantics, so they work on the bits instead.

use std::array::from_fn;

use half::f16;

use super::{nibble, scale_at};

const SIGN: u32 = 1 << 31;

pub fn decode_q8_0(block: &[u8; 34], out: &mut [f32; 32]) {
    let scale = scale_at(block, 0);
    for (out, &byte) in out.iter_mut().zip(&block[2..]) {
        *out = scale * f32::from(byte as i8);
    }
}

pub fn decode_q4_0(block: &[u8; 18], out: &mut [f32; 32]) {
    let scale = scale_at(block, 0);
    *out = from_fn(|i| scale * (f32::from(nibble(&block[2..], i)) - 8.0));
}

pub fn decode_q4_1(block: &[u8; 20], out: &mut [f32; 32]) {
    let (scale, offset) = (scale_at(block, 0), scale_at(block, 2));
    *out = from_fn(|i| scale * f32::from(nibble(&block[4..], i)) + offset);
}

pub fn decode_q5_0(block: &[u8; 22], out: &mut [f32; 32]) {
    let scale = scale_at(block, 0);
    *out = from_fn(|i| scale * (five_bits(&block[2..], i) - 16.0));
}

pub fn decode_q5_1(block: &[u8; 24], out: &mut [f32; 32]) {
    let (scale, offset) = (scale_at(block, 0), scale_at(block, 2));
    *out = from_fn(|i| scale * five_bits(&block[4..], i) + offset);
}

/// Four bytes of high bits come before the nibbles.
fn five_bits(bytes: &[u8], index: usize) -> f32 {
    f32::from(nibble(&bytes[4..], index) | (bytes[index / 8] >> (index % 8) & 1) << 4)
}

pub fn encode_q8_0(values: &[f32; 32], block: &mut [u8; 34]) {
    let inverse = write_scale(largest_magnitude(values) / 127.0, block);
    for (byte, value) in block[2..].iter_mut().zip(values) {
        *byte = nearest_integer(nudged_outwards(value * inverse));
    }
}

pub fn encode_q4_0(values: &[f32; 32], block: &mut [u8; 18]) {
    let inverse = write_scale(first_extreme(values) / -8.0, block);
    let level = |value: f32| nearest_integer(nudged_outwards(value * inverse + 8.5) - 0.5).min(15);
    let (low, high) = values.split_at(16);
    for ((byte, &low), &high) in block[2..].iter_mut().zip(low).zip(high) {
        *byte = level(low) | level(high) << 4;
    }
}

/// Returns the factor that turns values into integers.
fn write_scale(scale: f32, block: &mut [u8]) -> f32 {
    block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// Magnitudes order like their bits. A NaN wins, so it reaches the scale and is not hidden.
fn largest_magnitude(values: &[f32; 32]) -> f32 {
    let bits = values.iter().fold(0, |max: i32, value| max.max((value.to_bits() & !SIGN) as i32));
    f32::from_bits(bits as u32)
}

/// The first value of the largest magnitude, with its sign.
fn first_extreme(values: &[f32; 32]) -> f32 {
    let magnitude = largest_magnitude(values).to_bits();
    let holds = |bits: u32| values.iter().fold(false, |any, value| any | (value.to_bits() == bits));
    // The search is slow, and matters only when both signs occur.
    let negative = holds(magnitude | SIGN);
    if negative & holds(magnitude) {
        let first = values.iter().find(|value| value.to_bits() & !SIGN == magnitude);
        return first.copied().unwrap_or_default();
    }
    f32::from_bits(magnitude | u32::from(negative) << 31)
}

/// Small multiples of 0.5 have a clear last bit. Setting it moves them just away from zero and
/// carries no other value across one, so ties round away from zero afterwards.
fn nudged_outwards(value: f32) -> f32 {
    f32::from_bits(value.to_bits() | 1)
}

/// Adding 1.5 * 2^23 leaves the nearest integer in the low bits, in two's complement.
fn nearest_integer(value: f32) -> u8 {
    (value + 12_582_912.0).to_bits() as u8
}
