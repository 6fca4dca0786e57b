//! Every operation against the CPU's plain loops, with all of the adapter's features and with none.

mod attention;
mod failures;
mod matmul;
pub mod portability;
mod recording;
mod rowwise;

use std::sync::LazyLock;

use tokenmill_backend::{Backend, Buffer, Executor};
use tokenmill_cpu::Cpu;

use crate::device::Device;
use crate::self_check::relative_error;
use crate::{Adapter, Features, Gpu, adapter_for_tests};

/// A test that needs more than [`agrees`] or [`gpus`] returns at once if this says so.
pub fn skipped() -> bool {
    adapter_for_tests().is_none()
}

pub fn adapter() -> &'static Adapter {
    adapter_for_tests().expect("the test asks `skipped` first")
}

/// A device that no other test shares.
pub fn device(features: Features) -> Device {
    let mut device = Device::open(adapter(), features).unwrap();
    // Receipts would add to the counts that tests expect.
    device.hides_failures = false;
    device
}

/// Empty if there is no adapter.
pub fn gpus() -> &'static [Gpu] {
    static GPUS: LazyLock<[Gpu; 2]> =
        LazyLock::new(|| [Features::ALL, Features::NONE].map(|it| Gpu::on(device(it))));
    if skipped() { &[] } else { &*GPUS }
}

pub fn gpu() -> &'static Gpu {
    &gpus()[0]
}

/// One whose buffers are so small that tests reach the limit.
pub fn narrow_gpu(max_binding: usize) -> Gpu {
    let mut device = device(Features::ALL);
    device.max_binding = max_binding;
    Gpu::on(device)
}

/// Between -1 and 1.
pub fn random(seed: u64, len: usize) -> Vec<f32> {
    crate::self_check::random(seed, len)
}

pub fn buffer(executor: &mut dyn Executor, values: &[f32], width: usize) -> Buffer {
    let mut buffer = executor.buffer();
    executor.write(values, width, &mut buffer);
    buffer
}

/// `tolerance` is a share of the largest expected value.
pub fn assert_close(label: &str, got: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(got.len(), expected.len(), "{label}");
    let error = relative_error(got, expected);
    let first =
        || (0..got.len()).find(|&at| relative_error(&got[at..=at], &expected[at..=at]) > tolerance);
    assert!(
        error <= tolerance,
        "{label}: off by {error}, first at {:?}",
        first().map(|at| (at, got[at], expected[at]))
    );
}

pub fn agrees(
    label: &str,
    tolerance: f32,
    run: impl Fn(&dyn Backend, &mut dyn Executor) -> Vec<f32>,
) {
    agrees_on(gpus(), label, tolerance, run);
}

pub fn agrees_on(
    gpus: &[Gpu],
    label: &str,
    tolerance: f32,
    run: impl Fn(&dyn Backend, &mut dyn Executor) -> Vec<f32>,
) {
    let cpu = Cpu::scalar(1);
    let expected = run(&cpu, &mut *cpu.executor());
    assert!(expected.iter().any(|&value| value != 0.0), "{label} has nothing to compare");
    for gpu in gpus {
        let got = run(gpu, &mut *gpu.executor());
        assert_close(&format!("{label} with {}", gpu.features()), &got, &expected, tolerance);
    }
}
