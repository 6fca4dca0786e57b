//! Every instruction set against the scalar reference, and the reference against exact arithmetic.

mod attention;
mod delta;
mod experts;
mod matmul;
mod pool;
mod rowwise;
mod turns;
mod within;

use fastrand::Rng;
use tokenmill_backend::Buffer;

use crate::rows::Rows;
use crate::{Cpu, kernels};

/// Each instruction set that this processor runs, on one thread and on three. Scalar comes last.
fn cpus() -> Vec<[Cpu; 2]> {
    let with = |kernels| [1, 3].map(|threads| Cpu { kernels, ..Cpu::new(threads) });
    kernels::available().into_iter().map(with).collect()
}

fn noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

fn buffer(values: &[f32], width: usize) -> Buffer {
    let mut rows = Rows::default();
    rows.reshape(values.len() / width, width);
    rows.values_mut().copy_from_slice(values);
    Buffer::new(rows)
}

fn values(buffer: &Buffer) -> Vec<f32> {
    buffer.get::<Rows>().values().to_vec()
}

/// Within `tolerance` of the largest expected magnitude.
#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let limit = tolerance * expected.iter().fold(0.0f32, |peak, value| peak.max(value.abs()));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= limit,
            "{what}: [{index}] is {actual}, not {expected}"
        );
    }
}
