//! The CPU rounds a product's input, so the reference here is the CPU on the same weights as f32.

mod experts;
mod products;

use std::sync::LazyLock;

use fastrand::Rng;
use half::f16;
use tokenmill_backend::{Backend, Executor, Matrix, MatrixSource};
use tokenmill_cpu::Cpu;
use tokenmill_formats::{WeightType, dequantize, quantize};

use super::{assert_close, device, random, skipped};
use crate::{Features, Gpu};

/// For sums in f32, and for those whose terms were first rounded to f16.
const SINGLE: f32 = 1e-5;
const HALF: f32 = 1e-3;

/// Token counts that take each kernel, and end within a job.
const TOKENS: [usize; 3] = [1, 7, 70];

/// A matrix or a stack of them, as a file would hold it.
struct Weights {
    weight_type: WeightType,
    shape: [usize; 3],
    bytes: Vec<u8>,
}

impl Weights {
    /// Blocks are random bits under sane scales, some of them subnormal.
    fn new(weight_type: WeightType, shape @ [count, rows, columns]: [usize; 3], seed: u64) -> Self {
        use WeightType::*;
        let mut bytes = vec![0; count * rows * weight_type.row_bytes(columns)];
        let scales: &[usize] = match weight_type {
            F32 | F16 | BF16 => {
                quantize(weight_type, &random(seed, count * rows * columns), &mut bytes).unwrap();
                return Self { weight_type, shape, bytes };
            }
            Q8_0 | Q4_0 | Q5_0 | Iq4Nl | Iq4Xs => &[0],
            Q4_1 | Q5_1 | Q4K | Q5K => &[0, 2],
            Q2K => &[80, 82],
            Q3K => &[108],
            Q6K => &[208],
            Mxfp4 => &[],
        };
        let mut rng = Rng::with_seed(seed);
        rng.fill(&mut bytes);
        for block in bytes.chunks_mut(weight_type.block_bytes()) {
            if weight_type == Mxfp4 {
                block[0] = rng.u8(118..124);
            }
            for &at in scales {
                let scale = (rng.f32() - 0.3) * if rng.u8(..8) == 0 { 5e-5 } else { 0.02 };
                block[at..at + 2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
            }
        }
        Self { weight_type, shape, bytes }
    }

    fn values(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.shape.iter().product()];
        dequantize(self.weight_type, &self.bytes, &mut values);
        values
    }

    fn load(&self, backend: &dyn Backend) -> Matrix {
        let ([count, rows, columns], weight_type) = (self.shape, self.weight_type);
        let read = &|first: usize, out: &mut [u8]| {
            let row_bytes = weight_type.row_bytes(columns);
            assert!(first % rows + out.len() / row_bytes <= rows, "a read is within one matrix");
            out.copy_from_slice(&self.bytes[first * row_bytes..][..out.len()]);
            Ok(())
        };
        backend.matrix(&MatrixSource { count, rows, columns, weight_type, read }).unwrap()
    }
}

/// Runs a case on the GPU, or as the reference.
struct Bench<'a> {
    backend: &'a dyn Backend,
    executor: Box<dyn Executor>,
    is_reference: bool,
}

impl<'a> Bench<'a> {
    fn on(gpu: &'a Gpu) -> Self {
        Self { backend: gpu, executor: gpu.executor(), is_reference: false }
    }

    fn load(&self, weights: &Weights) -> Matrix {
        if !self.is_reference {
            return weights.load(self.backend);
        }
        let bytes = bytemuck::cast_slice(&weights.values()).to_vec();
        Weights { weight_type: WeightType::F32, shape: weights.shape, bytes }.load(self.backend)
    }
}

fn matches_on(gpus: &[Gpu], label: &str, tolerance: f32, run: impl Fn(&mut Bench) -> Vec<f32>) {
    let cpu = Cpu::new(1);
    let expected = run(&mut Bench { backend: &cpu, executor: cpu.executor(), is_reference: true });
    assert!(expected.iter().any(|&value| value != 0.0), "{label} has nothing to compare");
    for gpu in gpus {
        let tolerance = if gpu.features().f16 { tolerance } else { SINGLE };
        let label = format!("{label} with {}", gpu.features());
        assert_close(&label, &run(&mut Bench::on(gpu)), &expected, tolerance);
    }
}

/// The usual two, and one that has f16 tiles but no cooperative matrices.
fn all_kinds() -> &'static [Gpu] {
    static GPUS: LazyLock<Vec<Gpu>> = LazyLock::new(|| {
        let plain = Gpu::on(device(Features { cooperative_matrices: false, ..Features::ALL }));
        [super::gpus(), &[plain]].concat()
    });
    if skipped() { &[] } else { &GPUS }
}

fn tolerance(weight_type: WeightType, tokens: usize) -> f32 {
    let is_exact = tokens <= 16 || matches!(weight_type, WeightType::F32 | WeightType::BF16);
    if is_exact { SINGLE } else { HALF }
}
