//! A small layer on the GPU against the same on the CPU, since drivers have been known to miscompile.

use half::f16;
use tokenmill_backend::{
    Activation, Backend, BackendError, CacheShape, CacheType, MatrixSource, PAGE_TOKENS, Placement,
    Product, Scoring, Span,
};
use tokenmill_cpu::Cpu;
use tokenmill_formats::WeightType;

use crate::Gpu;
use crate::kernel::Kernel;

const SHAPE: CacheShape = CacheShape { heads: 2, head_size: 64 };
const WIDTH: usize = SHAPE.heads * SHAPE.head_size;

/// A prompt that crosses a page, and then one token: each has kernels of its own.
const STEPS: [usize; 2] = [PAGE_TOKENS + 8, 1];

/// The CPU rounds a product's input to 8 bits, which accounts for most of this.
const TOLERANCE: f32 = 0.03;

pub(crate) fn run(gpu: &Gpu) -> Result<(), BackendError> {
    finishes_long_loops(gpu)?;
    let (got, expected) = (layer(gpu)?, layer(&Cpu::scalar(1))?);
    for ((name, got), (_, expected)) in got.iter().zip(&expected) {
        let error = relative_error(got, expected);
        if error > TOLERANCE {
            let cause = format!("disagrees with the CPU on {name}, by {:.0}%", 100.0 * error);
            return Err(gpu.device.error(&cause));
        }
    }
    Ok(())
}

/// Older versions of lavapipe silently end an invocation's loops after 65,535 rounds in all.
fn finishes_long_loops(gpu: &Gpu) -> Result<(), BackendError> {
    const ROUNDS: u32 = 70_000;
    let kernel =
        Kernel { name: "long loop", parts: &[include_str!("long_loop.wgsl")], constants: &[] };
    let (mut rec, out, mut counted) = (gpu.recorder(), gpu.device.allocate(4, "a check")?, [0; 4]);
    rec.dispatch(&kernel, &ROUNDS, &[out.write()], [1; 3], 4);
    rec.download(&out, 0, &mut counted)?;
    match u32::from_ne_bytes(counted) {
        ROUNDS => Ok(()),
        rounds => {
            Err(gpu.device.error(&format!("ends loops after {rounds} rounds: update its driver")))
        }
    }
}

/// The largest difference, as a share of the largest expected value. Infinite if any is no number.
pub(crate) fn relative_error(got: &[f32], expected: &[f32]) -> f32 {
    let largest = expected.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs()));
    let errors = got.iter().zip(expected).map(|(got, expected)| (got - expected).abs() / largest);
    errors.fold(0.0, |most, error| if error.is_nan() { f32::INFINITY } else { most.max(error) })
}

pub(crate) fn random(seed: u64, len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

/// Each operation's name and result.
fn layer(backend: &dyn Backend) -> Result<Vec<(&'static str, Vec<f32>)>, BackendError> {
    let blocks = random_blocks(WIDTH * WIDTH / 32);
    let weight = backend.matrix(&MatrixSource {
        count: 1,
        rows: WIDTH,
        columns: WIDTH,
        weight_type: WeightType::Q4_0,
        read: &|row, out| {
            out.copy_from_slice(&blocks[row * blocks.len() / WIDTH..][..out.len()]);
            Ok(())
        },
    })?;
    let norm = backend.vector(random(1, WIDTH));
    let scoring = Scoring { scale: 0.5, window: None, sinks: None };
    let executor = &mut *backend.executor();
    let mut cache = executor.cache(SHAPE, CacheType::F16, 2)?;
    let [mut input, mut normed, mut product, mut attended] = [(); 4].map(|()| executor.buffer());

    let (mut results, mut past) = (Vec::new(), 0);
    for rows in STEPS {
        executor.write(&random(rows as u64 + 1, rows * WIDTH), WIDTH, &mut input);
        executor.rms_norm(&input, &norm, 1e-5, &mut normed);
        let out = &mut product;
        executor.matmul(
            &normed,
            &mut [Product { weight: &weight, bias: None, out, accumulate: false }],
        );
        let span = Span { rows: 0..rows, past, pages: 0..2, dropped_pages: 0 };
        let placement = Placement { spans: vec![span], pages: vec![1, 0], mutual: Vec::new() };
        executor.store(&normed, &input, &placement, &mut cache);
        executor.attend(&input, &cache, &placement, &scoring, &mut attended);
        executor.activate(Activation::Silu, &mut input, Some(&normed));
        let named = [
            ("a norm", &normed),
            ("a matrix product", &product),
            ("attention", &attended),
            ("an activation", &input),
        ];
        for (name, buffer) in named {
            results.push((name, executor.read(buffer)?.to_vec()));
        }
        past += rows;
    }
    Ok(results)
}

/// Q4_0 blocks: a scale, and 32 weights of four bits.
fn random_blocks(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count * 18];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    for (block, scale) in bytes.chunks_mut(18).zip(random(0, count)) {
        block[..2].copy_from_slice(&f16::from_f32(scale / 8.0).to_le_bytes());
    }
    bytes
}
