//! tokenmill's CPU kernels.
//!
//! Drivers ([`matmul`], [`attention`]) divide an operation among threads and call the inner loops
//! of one instruction set ([`kernels`]). Each output is summed in one fixed order by one thread, so
//! its bits do not depend on how the work was divided or on what else is in the batch.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.

mod attention;
mod cache;
mod delta;
mod executor;
mod experts;
mod history;
mod input;
mod kernels;
mod layout;
mod matmul;
mod matrix;
mod pool;
mod portable;
mod region;
mod rows;
mod rowwise;
mod samples;
mod scalar;
mod self_check;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod simd;
mod slots;
#[cfg(test)]
mod tests;
mod turns;
mod within;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use tokenmill_backend::{Backend, BackendError, Executor, Matrix, MatrixSource, Vector};

use executor::CpuExecutor;
use kernels::Kernels;
use matrix::PackedMatrix;
use pool::Pool;
use region::Arena;
use turns::Turns;

/// Raise this with any change to a result's bits or a page's layout: it retires stored pages.
const REVISION: u32 = 4;

/// The processor as a back end. Clones share their threads.
#[derive(Clone)]
pub struct Cpu {
    pool: Pool,
    arena: Arc<Arena>,
    turns: Arc<Turns>,
    pulse: Arc<AtomicU64>,
    kernels: &'static dyn Kernels,
}

impl Cpu {
    /// Uses the best instructions that this processor has and that agree with the reference loops
    /// on a small input. The calling thread is one of `threads`.
    pub fn new(threads: usize) -> Self {
        static BEST: OnceLock<&dyn Kernels> = OnceLock::new();
        Self::with(*BEST.get_or_init(|| self_check::first_sound(&kernels::available())), threads)
    }

    /// Uses the plain reference loops, which are slow and run anywhere.
    pub fn scalar(threads: usize) -> Self {
        Self::with(&scalar::Scalar, threads)
    }

    fn with(kernels: &'static dyn Kernels, threads: usize) -> Self {
        let (arena, turns, pulse) = Default::default();
        Self { pool: Pool::new(threads), arena, turns, pulse, kernels }
    }

    /// A clone whose executors add to `pulse` at each long operation, so that a slow step can be
    /// told from one that is stuck.
    pub fn with_pulse(&self, pulse: Arc<AtomicU64>) -> Self {
        Self { pulse, ..self.clone() }
    }

    /// Moves all clones and their executors to new threads, in case the old ones are stuck. These
    /// take the calling thread's affinity, as those of [`Self::new`] do.
    pub fn replace_threads(&self) {
        self.pool.replace_threads();
    }

    pub fn description(&self) -> String {
        let threads = self.pool.threads();
        let plural = if threads == 1 { "" } else { "s" };
        format!("CPU, {} kernels, {threads} thread{plural}", self.kernels.name())
    }
}

impl Backend for Cpu {
    fn identity(&self) -> String {
        format!("cpu {} {} {REVISION}", std::env::consts::ARCH, self.kernels.name())
    }

    fn matrix(&self, source: &MatrixSource) -> Result<Matrix, BackendError> {
        PackedMatrix::load(source, &self.pool, &self.arena).map(Matrix::new)
    }

    fn vector(&self, values: Vec<f32>) -> Vector {
        Vector::new(values)
    }

    fn executor(&self) -> Box<dyn Executor> {
        Box::new(CpuExecutor::new(self.clone()))
    }
}
