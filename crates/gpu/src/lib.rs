//! tokenmill's GPU kernels, written in WGSL for wgpu.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! An operation only adds dispatches to its executor's [`recorder`]. Reading a buffer submits them
//! all at once and waits. Buffers and bind groups are kept, so a steady step makes none.

mod adapter;
mod attention;
mod bandwidth;
mod bind_groups;
mod capacity;
mod counters;
mod device;
mod executor;
mod features;
mod kernel;
mod matmul;
mod memory;
mod recorder;
mod rows;
mod rowwise;
mod runs;
mod self_check;
#[cfg(test)]
mod tests;
mod transfer;

pub use adapter::{Adapter, AdapterKind, adapter_for_tests, adapters};
pub use counters::Counters;
pub use features::Features;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokenmill_backend::{Backend, BackendError, Executor, Matrix, MatrixSource, Vector};

use device::Device;
use executor::GpuExecutor;
use memory::Floats;
use recorder::Recorder;

/// Raise this with any change to a kernel's results or a page's layout: it retires stored pages.
const REVISION: u32 = 1;

/// An open adapter as a back end. Clones share the device, and any thread may use it.
#[derive(Clone)]
pub struct Gpu {
    device: Arc<Device>,
    pulse: Arc<AtomicU64>,
}

impl Gpu {
    /// Opens the adapter with those of the `allowed` features that it has, and checks it against
    /// the CPU on a small input. If it disagrees, the plain kernels get a second chance.
    pub fn open(adapter: &Adapter, allowed: Features) -> Result<Self, BackendError> {
        Self::open_checked(adapter, allowed, self_check::run)
    }

    fn open_checked(
        adapter: &Adapter,
        allowed: Features,
        check: impl Fn(&Self) -> Result<(), BackendError>,
    ) -> Result<Self, BackendError> {
        let open = |features| {
            let gpu = Self::on(Device::open(adapter, features)?);
            check(&gpu).map(|()| gpu)
        };
        match adapter.features.and(allowed) {
            Features::NONE => open(Features::NONE),
            features => open(features).or_else(|error| {
                tracing::warn!("{error}; trying again without {features}");
                open(Features::NONE)
            }),
        }
    }

    fn on(device: Device) -> Self {
        Self { device: Arc::new(device), pulse: Arc::default() }
    }

    /// A clone whose executors add to `pulse` while they wait, which they do for a bounded time.
    pub fn with_pulse(&self, pulse: Arc<AtomicU64>) -> Self {
        Self { pulse, ..self.clone() }
    }

    /// For tests: has all clones refuse to take [`Self::allocated_bytes`] beyond `bytes`.
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        self.device.ledger.limit(bytes);
        self
    }

    pub fn adapter(&self) -> &Adapter {
        &self.device.adapter
    }

    /// Those that the kernels use.
    pub fn features(&self) -> Features {
        self.device.features
    }

    pub fn description(&self) -> String {
        let Adapter { name, api, .. } = self.adapter();
        format!("{name}, {api}, {}", self.features())
    }

    /// Totals over all executors since the device was opened.
    pub fn counters(&self) -> Counters {
        *device::locked(&self.device.counters)
    }

    pub fn allocated_bytes(&self) -> usize {
        self.device.ledger.used()
    }

    /// The most that one buffer of activations may hold. Weights and caches may be larger.
    pub fn max_buffer_bytes(&self) -> usize {
        self.device.max_binding
    }

    /// Fails for good once the device is lost. The adapter may then be opened again.
    pub fn health(&self) -> Result<(), BackendError> {
        self.device.health()
    }

    /// For tests: loses the device on purpose.
    pub fn close(&self) {
        self.device.destroy();
    }

    fn recorder(&self) -> Recorder {
        Recorder::new(self.device.clone(), self.pulse.clone())
    }
}

impl Backend for Gpu {
    fn identity(&self) -> String {
        format!("gpu {}, {} {REVISION}", self.description(), self.adapter().driver)
    }

    fn matrix(&self, source: &MatrixSource) -> Result<Matrix, BackendError> {
        matmul::load(&self.device, source)
    }

    fn vector(&self, values: Vec<f32>) -> Vector {
        Vector::new(Floats::new(&self.device, &values))
    }

    fn executor(&self) -> Box<dyn Executor> {
        Box::new(GpuExecutor::new(self.recorder()))
    }
}
