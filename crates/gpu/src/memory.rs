//! Memory on the device, and the account of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::device::Device;
use crate::recorder::{Bind, Recorder};

pub(crate) struct Ledger {
    used: AtomicUsize,
    limit: AtomicUsize,
    claims: AtomicU64,
    releases: AtomicU64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { used: 0.into(), limit: usize::MAX.into(), claims: 0.into(), releases: 0.into() }
    }
}

impl Ledger {
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    /// Changes whenever some memory is given up.
    pub fn releases(&self) -> u64 {
        self.releases.load(Relaxed)
    }

    pub fn claim(self: &Arc<Self>, bytes: usize) -> Option<Claim> {
        let limit = self.limit.load(Relaxed);
        let grow = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);
        self.used.fetch_update(Relaxed, Relaxed, grow).ok()?;
        Some(Claim { ledger: self.clone(), bytes, id: self.claims.fetch_add(1, Relaxed) })
    }
}

/// One allocation's entry in the ledger.
pub(crate) struct Claim {
    ledger: Arc<Ledger>,
    bytes: usize,
    /// Never used again on this device.
    pub id: u64,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.ledger.used.fetch_sub(self.bytes, Relaxed);
        self.ledger.releases.fetch_add(1, Relaxed);
    }
}

/// A buffer that shaders can bind whole. Clones share it.
#[derive(Clone)]
pub(crate) struct Memory {
    raw: wgpu::Buffer,
    claim: Arc<Claim>,
}

impl Memory {
    pub fn new(raw: wgpu::Buffer, claim: Claim) -> Self {
        Self { raw, claim: Arc::new(claim) }
    }

    pub fn raw(&self) -> &wgpu::Buffer {
        &self.raw
    }

    pub fn claim(&self) -> &Arc<Claim> {
        &self.claim
    }

    pub fn bytes(&self) -> usize {
        self.claim.bytes
    }

    pub fn read(&self) -> Bind<'_> {
        Bind::Read(self)
    }

    pub fn write(&self) -> Bind<'_> {
        Bind::Write(self)
    }
}

/// What a [`tokenmill_backend::Vector`] holds.
pub(crate) struct Floats {
    memory: Option<Memory>,
    len: usize,
}

impl Floats {
    /// The caller can take no error, so a failure here gives up the device.
    pub fn new(device: &Device, values: &[f32]) -> Self {
        let memory = device.allocate(size_of_val(values), "a vector").and_then(|memory| {
            device.upload(&memory, 0, bytemuck::cast_slice(values)).map(|()| memory)
        });
        let memory = memory.map_err(|error| device.fail(format!("is full: {error}"))).ok();
        Self { memory, len: values.len() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn read(&self) -> Bind<'_> {
        self.memory.as_ref().map_or(Bind::Unused, Memory::read)
    }
}

/// Working memory that only grows.
#[derive(Default)]
pub(crate) struct Scratch(Option<Memory>);

impl Scratch {
    /// Growing loses the contents. A failure is left with the recorder.
    pub fn reserve(&mut self, rec: &mut Recorder, bytes: usize) {
        if bytes > self.0.as_ref().map_or(0, Memory::bytes) {
            self.0 = None;
            let size = with_headroom(bytes).min(rec.device().max_binding).max(bytes);
            let memory = rec.device().allocate(size, "a step's working memory");
            self.0 = memory.map_err(|error| rec.fail(error)).ok();
        }
    }

    /// None if it is empty, or after a failure.
    pub fn memory(&self) -> Option<&Memory> {
        self.0.as_ref()
    }

    pub fn read(&self) -> Bind<'_> {
        self.memory().map_or(Bind::Unused, Memory::read)
    }

    pub fn write(&self) -> Bind<'_> {
        self.memory().map_or(Bind::UnusedWrite, Memory::write)
    }
}

/// Rounds up by a quarter at most, so that a need that creeps up seldom makes a new buffer.
pub(crate) fn with_headroom(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(4096))
}
