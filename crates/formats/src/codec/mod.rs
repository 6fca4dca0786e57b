//! Conversion between stored weights and `f32`, with the same bits as ggml's reference code.

mod float;
mod k_quants;
mod small_blocks;
mod tables;

pub use tables::{IQ4_LEVELS, MXFP4_LEVELS};

use crate::WeightType;
use crate::error::{FormatError, Result};

/// Decodes whole blocks of `ty` into `out`.
///
/// # Panics
/// If `bytes` does not hold exactly `out.len()` values.
pub fn dequantize(ty: WeightType, bytes: &[u8], out: &mut [f32]) {
    if let Some(problem) = length_mismatch(ty, out.len(), bytes.len()) {
        panic!("cannot decode {ty}: {problem}");
    }
    match ty {
        WeightType::F32 => decode(bytes, out, float::decode_f32),
        WeightType::F16 => float::decode_f16(bytes, out),
        WeightType::BF16 => decode(bytes, out, float::decode_bf16),
        WeightType::Q8_0 => decode(bytes, out, small_blocks::decode_q8_0),
        WeightType::Q4_0 => decode(bytes, out, small_blocks::decode_q4_0),
        WeightType::Q4_1 => decode(bytes, out, small_blocks::decode_q4_1),
        WeightType::Q5_0 => decode(bytes, out, small_blocks::decode_q5_0),
        WeightType::Q5_1 => decode(bytes, out, small_blocks::decode_q5_1),
        WeightType::Q2K => decode(bytes, out, k_quants::decode_q2_k),
        WeightType::Q3K => decode(bytes, out, k_quants::decode_q3_k),
        WeightType::Q4K => decode(bytes, out, k_quants::decode_q4_k),
        WeightType::Q5K => decode(bytes, out, k_quants::decode_q5_k),
        WeightType::Q6K => decode(bytes, out, k_quants::decode_q6_k),
        WeightType::Iq4Nl => decode(bytes, out, tables::decode_iq4_nl),
        WeightType::Iq4Xs => decode(bytes, out, tables::decode_iq4_xs),
        WeightType::Mxfp4 => decode(bytes, out, tables::decode_mxfp4),
    }
}

/// Encodes `values` as a float type, Q8_0 or Q4_0. `out` must be `ty.row_bytes(values.len())` long.
pub fn quantize(ty: WeightType, values: &[f32], out: &mut [u8]) -> Result<()> {
    if let Some(problem) = length_mismatch(ty, values.len(), out.len()) {
        return Err(FormatError::Quantize { ty, problem });
    }
    match ty {
        WeightType::F32 => encode(values, out, float::encode_f32),
        WeightType::F16 => float::encode_f16(values, out),
        WeightType::BF16 => encode(values, out, float::encode_bf16),
        WeightType::Q8_0 => encode(values, out, small_blocks::encode_q8_0),
        WeightType::Q4_0 => encode(values, out, small_blocks::encode_q4_0),
        _ => {
            let problem = "only F32, F16, BF16, Q8_0 and Q4_0 can be written".into();
            return Err(FormatError::Quantize { ty, problem });
        }
    }
    Ok(())
}

fn length_mismatch(ty: WeightType, values: usize, bytes: usize) -> Option<String> {
    if !values.is_multiple_of(ty.block_len()) {
        return Some(format!("{values} values do not fill blocks of {}", ty.block_len()));
    }
    let needed = ty.row_bytes(values);
    (bytes != needed).then(|| format!("{values} values take {needed} bytes, not {bytes}"))
}

fn decode<const BYTES: usize, const LEN: usize>(
    bytes: &[u8],
    out: &mut [f32],
    decode_block: impl Fn(&[u8; BYTES], &mut [f32; LEN]),
) {
    for (block, out) in bytes.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        decode_block(block, out);
    }
}

fn encode<const BYTES: usize, const LEN: usize>(
    values: &[f32],
    out: &mut [u8],
    encode_block: impl Fn(&[f32; LEN], &mut [u8; BYTES]),
) {
    for (values, block) in values.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        encode_block(values, block);
    }
}

/// The f16 scale stored at `offset` in a block.
fn scale_at(block: &[u8], offset: usize) -> f32 {
    half::f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

/// Value `index` of 32: byte `i` holds value `i` in its low half and value `i + 16` in its high half.
fn nibble(bytes: &[u8], index: usize) -> u8 {
    bytes[index % 16] >> (index / 16 * 4) & 15
}
