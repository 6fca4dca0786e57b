//! Random inputs for the self-check and the tests.

use fastrand::Rng;
use half::f16;
use tokenmill_backend::{Backend, BackendError, Matrix, MatrixSource};
use tokenmill_formats::{WeightType, quantize};

use crate::Cpu;

pub(crate) fn noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// File bytes for a matrix. Quantised blocks are `fill`, or random bits, under a sane scale.
pub(crate) fn encoded(
    rng: &mut Rng,
    ty: WeightType,
    rows: usize,
    columns: usize,
    fill: Option<u8>,
) -> Vec<u8> {
    let mut bytes = vec![0; rows * ty.row_bytes(columns)];
    let scales: &[usize] = match ty {
        WeightType::F32 | WeightType::F16 | WeightType::BF16 => {
            quantize(ty, &noise(rng, rows * columns), &mut bytes).expect("floats can be written");
            return bytes;
        }
        WeightType::Q8_0 | WeightType::Q4_0 | WeightType::Q5_0 => &[0],
        WeightType::Iq4Nl | WeightType::Iq4Xs => &[0],
        WeightType::Q4_1 | WeightType::Q5_1 | WeightType::Q4K | WeightType::Q5K => &[0, 2],
        WeightType::Q2K => &[80, 82],
        WeightType::Q3K => &[108],
        WeightType::Q6K => &[208],
        WeightType::Mxfp4 => &[],
    };
    bytes.fill_with(|| fill.unwrap_or_else(|| rng.u8(..)));
    for block in bytes.chunks_mut(ty.block_bytes()) {
        if ty == WeightType::Mxfp4 {
            block[0] = rng.u8(118..124);
        }
        for &at in scales {
            block[at..at + 2]
                .copy_from_slice(&f16::from_f32(rng.f32() * 0.02 - 0.005).to_le_bytes());
        }
    }
    bytes
}

pub(crate) fn packed(
    cpu: &Cpu,
    ty: WeightType,
    bytes: &[u8],
    columns: usize,
) -> Result<Matrix, BackendError> {
    let rows = bytes.len() / ty.row_bytes(columns);
    let read = |first: usize, out: &mut [u8]| {
        out.copy_from_slice(&bytes[first * ty.row_bytes(columns)..][..out.len()]);
        Ok(())
    };
    let source = MatrixSource { count: 1, rows, columns, weight_type: ty, read: &read };
    cpu.matrix(&source)
}
