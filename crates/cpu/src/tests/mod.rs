//! Every instruction set against the scalar reference, and the reference against exact arithmetic.

mod attention;
mod delta;
mod experts;
mod matmul;
mod pool;
mod region;
mod rowwise;
mod self_check;
mod turns;
mod within;

use tokenmill_backend::Buffer;

use crate::rows::Rows;
use crate::samples::noise;
use crate::{Cpu, kernels};

/// Emulators are slow, so their script names the one set to test, which must be the best there.
fn emulated_kernels() -> Option<String> {
    std::env::var("TOKENMILL_TEST_KERNELS").ok()
}

/// Each instruction set that this processor runs, on one thread and on three. Scalar comes last.
fn cpus() -> Vec<[Cpu; 2]> {
    let mut all = kernels::available();
    if let Some(name) = emulated_kernels() {
        all.retain(|kernels| kernels.name() == name);
        assert!(!all.is_empty(), "this processor cannot run the {name} kernels");
    }
    let with = |kernels| [1, 3].map(|threads| Cpu::with(kernels, threads));
    all.into_iter().map(with).collect()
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
