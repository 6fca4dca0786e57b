//! Collects one executor's work until something is read.

mod commands;
mod receipt;

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, cast_slice};
use smallvec::SmallVec;
use tokenmill_backend::BackendError;

use self::commands::{Command, Dispatch, encode};
use self::receipt::Receipt;
use crate::bind_groups::BindGroups;
use crate::device::Device;
use crate::kernel::{Access, Kernel, MAX_BINDINGS, MAX_PARAMETER_WORDS};
use crate::memory::{Memory, Scratch};
use crate::transfer::{Download, Transfer};

/// Writes beyond this are submitted early, so that restoring a long sequence takes little memory.
const MAX_PENDING_BYTES: usize = 32 << 20;

/// A kernel's buffer. One memory that is written may not be bound again in that dispatch.
#[derive(Clone, Copy)]
pub(crate) enum Bind<'a> {
    Read(&'a Memory),
    Write(&'a Memory),
    /// Stands in for a buffer that the kernel is told to leave alone.
    Unused,
    UnusedWrite,
}

/// A grid of at least `groups` workgroups, which the prelude's `flat_group` numbers.
pub(crate) fn flat(groups: usize) -> [usize; 3] {
    [groups.min(1024), groups.div_ceil(1024), 1]
}

pub(crate) struct Recorder {
    device: Arc<Device>,
    pulse: Arc<AtomicU64>,
    commands: Vec<Command>,
    uploads: Vec<u8>,
    tables: Vec<u32>,
    /// Where a table with this hash starts.
    table_starts: HashMap<u64, usize>,
    device_tables: Scratch,
    /// For [`Bind::Unused`], and for [`Bind::UnusedWrite`] in each slot.
    stand_ins: [Scratch; 1 + MAX_BINDINGS],
    /// A buffer cannot be copied onto itself.
    detour: Scratch,
    bind_groups: BindGroups,
    transfer: Transfer,
    receipt: Receipt,
    failure: Option<BackendError>,
}

impl Recorder {
    pub fn new(device: Arc<Device>, pulse: Arc<AtomicU64>) -> Self {
        Self {
            device,
            pulse,
            commands: Vec::new(),
            uploads: Vec::new(),
            tables: Vec::new(),
            table_starts: HashMap::new(),
            device_tables: Scratch::default(),
            stand_ins: Default::default(),
            detour: Scratch::default(),
            bind_groups: BindGroups::default(),
            transfer: Transfer::default(),
            receipt: Receipt::default(),
            failure: None,
        }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Fails for good: work is now missing, so nothing that this recorder wrote can be trusted.
    pub fn fail(&mut self, error: BackendError) {
        self.failure.get_or_insert(error);
        self.commands.clear();
        self.uploads.clear();
    }

    pub fn health(&self) -> Result<(), BackendError> {
        match &self.failure {
            None => self.device.health(),
            Some(BackendError::OutOfMemory { bytes, purpose }) => {
                Err(BackendError::OutOfMemory { bytes: *bytes, purpose: purpose.clone() })
            }
            Some(error) => Err(BackendError::Device(error.to_string())),
        }
    }

    /// Where `words` lie in the shaders' `tables`, until the next download.
    pub fn table(&mut self, words: &[u32]) -> u32 {
        let hash = self.table_starts.hasher().hash_one(words);
        let known =
            self.table_starts.get(&hash).filter(|&&at| self.tables[at..].starts_with(words));
        if let Some(&start) = known {
            return start as u32;
        }
        let start = self.tables.len();
        self.table_starts.insert(hash, start);
        self.tables.extend_from_slice(words);
        start as u32
    }

    /// `binds` are group 0, in order. `bytes_moved` is what the kernel must read and write.
    pub fn dispatch(
        &mut self,
        kernel: &Kernel,
        parameters: &impl Pod,
        binds: &[Bind],
        groups: [usize; 3],
        bytes_moved: usize,
    ) {
        assert!(binds.len() <= MAX_BINDINGS && size_of_val(parameters) <= 4 * MAX_PARAMETER_WORDS);
        let most = self.device.limits.max_compute_workgroups_per_dimension as usize;
        if groups.iter().any(|&groups| groups > most) {
            let cause = format!("cannot run {} on {groups:?} workgroups at once", kernel.name);
            self.fail(self.device.error(&cause));
        }
        if groups.contains(&0) || self.health().is_err() {
            return;
        }
        let access: Access =
            binds.iter().map(|bind| matches!(bind, Bind::Write(_) | Bind::UnusedWrite)).collect();
        let memories = binds.iter().enumerate().map(|(slot, bind)| match bind {
            Bind::Read(memory) | Bind::Write(memory) => Some((*memory).clone()),
            Bind::Unused => self.reserved(|rec| &mut rec.stand_ins[MAX_BINDINGS], 1),
            Bind::UnusedWrite => self.reserved(|rec| &mut rec.stand_ins[slot], 1),
        });
        let Some(memories) = memories.collect::<Option<SmallVec<[_; MAX_BINDINGS]>>>() else {
            return;
        };
        let (device, parameters) = (&self.device, bytemuck::bytes_of(parameters));
        let dispatch =
            device.with_pipeline(kernel, &access, parameters.len(), |pipeline| Dispatch {
                pipeline: pipeline.raw.clone(),
                buffers: self.bind_groups.get(device, &pipeline.layout, &access, &memories),
                parameters: parameters.into(),
                groups: groups.map(|groups| groups as u32),
            });
        self.commands.push(Command::Dispatch(dispatch));
        // A first step spends most of its time compiling.
        self.pulse.fetch_add(1, Ordering::Relaxed);
        device.count(|counters| {
            counters.dispatches += 1;
            counters.device_bytes += bytes_moved as u64;
        });
    }

    /// Offsets and sizes are multiples of four, here and below.
    pub fn write(&mut self, to: &Memory, offset: usize, bytes: &[u8]) {
        for (index, piece) in bytes.chunks(MAX_PENDING_BYTES).enumerate() {
            if self.uploads.len() + piece.len() > MAX_PENDING_BYTES {
                self.submit(&mut []);
            }
            let from_offset = self.uploads.len();
            self.uploads.extend_from_slice(piece);
            self.push_copy(None, from_offset, to, offset + index * MAX_PENDING_BYTES, piece.len());
        }
    }

    pub fn copy(
        &mut self,
        from: &Memory,
        from_offset: usize,
        to: &Memory,
        to_offset: usize,
        bytes: usize,
    ) {
        if from.claim().id != to.claim().id {
            self.push_copy(Some(from), from_offset, to, to_offset, bytes);
        } else if let Some(detour) = self.reserved(|rec| &mut rec.detour, bytes) {
            self.push_copy(Some(from), from_offset, &detour, 0, bytes);
            self.push_copy(Some(&detour), 0, to, to_offset, bytes);
        }
    }

    /// Runs all that was recorded, and waits. After a failure `out` has zeros.
    pub fn download(
        &mut self,
        from: &Memory,
        offset: usize,
        out: &mut [u8],
    ) -> Result<(), BackendError> {
        let count = usize::from(!out.is_empty());
        let result = self.finish(&mut [Download { from, offset, out }][..count]);
        result.inspect_err(|_| out.fill(0))
    }

    /// [`Self::download`] from any number of places, none of them empty.
    pub fn finish(&mut self, downloads: &mut [Download]) -> Result<(), BackendError> {
        self.submit(downloads);
        self.tables.clear();
        self.table_starts.clear();
        self.health()
    }

    fn reserved(
        &mut self,
        pick: impl Fn(&mut Self) -> &mut Scratch,
        bytes: usize,
    ) -> Option<Memory> {
        let mut scratch = std::mem::take(pick(self));
        scratch.reserve(self, bytes);
        *pick(self) = scratch;
        pick(self).memory().cloned()
    }

    fn push_copy(
        &mut self,
        from: Option<&Memory>,
        from_offset: usize,
        to: &Memory,
        to_offset: usize,
        bytes: usize,
    ) {
        let [from_offset, to_offset, bytes] = [from_offset, to_offset, bytes].map(|it| it as u64);
        let (from, to, passes) = (from.cloned(), to.clone(), 1 + u64::from(from.is_some()));
        self.commands.push(Command::Copy { from, from_offset, to, to_offset, bytes });
        self.device.count(|counters| counters.device_bytes += passes * bytes);
    }

    fn submit(&mut self, downloads: &mut [Download]) {
        if !(downloads.is_empty() && self.commands.is_empty()) {
            let result = match self.device.hides_failures {
                true => self.submit_with_receipt(downloads),
                false => self.try_submit(downloads),
            };
            result.unwrap_or_else(|error| self.fail(error));
        }
        self.commands.clear();
        self.uploads.clear();
        self.bind_groups.forget_released(&self.device);
    }

    fn try_submit(&mut self, downloads: &mut [Download]) -> Result<(), BackendError> {
        let table_bytes = size_of_val(self.tables.as_slice());
        let tables = self.reserved(|rec| &mut rec.device_tables, table_bytes.max(1));
        let (Some(tables), Ok(())) = (tables, self.health()) else { return self.health() };
        let Self { device, commands, uploads, pulse, .. } = self;
        let (layout, access) = (&device.pipelines.tables_layout, Access::from_slice(&[false]));
        let group = self.bind_groups.get(device, layout, &access, std::slice::from_ref(&tables));
        let encode = |encoder: &mut wgpu::CommandEncoder, sent: &wgpu::Buffer| {
            let start = uploads.len() as u64;
            encoder.copy_buffer_to_buffer(sent, start, tables.raw(), 0, table_bytes as u64);
            encode(commands, sent, &group, encoder);
        };
        let beat = || _ = pulse.fetch_add(1, Ordering::Relaxed);
        self.transfer.submit(device, [uploads, cast_slice(&self.tables)], encode, downloads, beat)
    }
}
