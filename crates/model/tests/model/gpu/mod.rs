//! The tiny checkpoints on a GPU, alone and beside other devices.

mod failures;
mod references;
mod traffic;

use std::sync::{Arc, OnceLock};

use tokenmill_cpu::Cpu;
use tokenmill_gpu::{Features, Gpu};
use tokenmill_model::{Backend, Batch, Context, SequenceId, StepError};

/// A device of the test's own, which compiles its shaders anew.
fn open(features: Features) -> Option<Gpu> {
    tokenmill_gpu::adapter_for_tests().map(|adapter| Gpu::open(adapter, features).unwrap())
}

/// The one with all its features that tests share.
fn gpu() -> Option<Gpu> {
    static SHARED: OnceLock<Gpu> = OnceLock::new();
    shared(&SHARED, Features::ALL)
}

/// The one that takes every fallback.
fn plain_gpu() -> Option<Gpu> {
    static SHARED: OnceLock<Gpu> = OnceLock::new();
    shared(&SHARED, Features::NONE)
}

fn shared(place: &OnceLock<Gpu>, features: Features) -> Option<Gpu> {
    let adapter = tokenmill_gpu::adapter_for_tests()?;
    Some(place.get_or_init(|| Gpu::open(adapter, features).unwrap()).clone())
}

fn with_cpu(gpu: &Gpu) -> Vec<Arc<dyn Backend>> {
    vec![Arc::new(gpu.clone()), Arc::new(Cpu::new(1))]
}

/// The logits of the last of `tokens`.
fn feed(context: &mut Context, id: SequenceId, tokens: &[u32]) -> Result<Vec<f32>, StepError> {
    let mut batch = Batch::default();
    batch.push(id, context.len(id), tokens, 1);
    context.step(&batch).map(<[_]>::to_vec)
}

/// `tolerance` is for the largest error, as a share of the largest value.
fn assert_close(label: &str, found: &[f32], expected: &[f32], tolerance: f32) {
    assert!(found.len() == expected.len() && found.iter().all(|it| it.is_finite()), "{label}");
    let largest = expected.iter().map(|value| value.abs()).fold(0.0, f32::max);
    let error = found.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    println!("{label}: {:.1e}", error / largest);
    assert!(error <= tolerance * largest, "{label}: {error} beside {largest}");
}
