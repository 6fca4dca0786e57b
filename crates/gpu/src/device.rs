//! An open adapter. wgpu's failures, which come by callback or by panic, become errors here.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use tokenmill_backend::BackendError;
use wgpu::BufferUsages;

use crate::kernel::Pipelines;
use crate::memory::{Ledger, Memory};
use crate::{Adapter, AdapterKind, Counters, Features};

/// Shaders count bytes in 32 bits, and some drivers take them for signed.
const MAX_BINDING: u64 = i32::MAX as u64;

/// wgpu keeps a copy of each upload until the device has taken it.
const MAX_STAGED_BYTES: usize = 64 << 20;

/// How often a waiting thread looks up.
const WAIT_SLICE: Duration = Duration::from_millis(250);

pub(crate) struct Device {
    pub adapter: Adapter,
    pub features: Features,
    pub limits: wgpu::Limits,
    /// The least and the most.
    pub subgroup_sizes: (u32, u32),
    pub cooperative: Vec<wgpu::CooperativeMatrixProperties>,
    /// Most bytes in one [`Memory`].
    pub max_binding: usize,
    /// How long one submission may take before the device counts as lost.
    pub patience: Duration,
    /// Whether work that failed may be reported as done.
    pub hides_failures: bool,
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub pipelines: Pipelines,
    pub ledger: Arc<Ledger>,
    pub counters: Mutex<Counters>,
    staged_bytes: AtomicUsize,
    /// Why it can no longer be used.
    failure: Arc<OnceLock<String>>,
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Device {
    pub fn open(adapter: &Adapter, allowed: Features) -> Result<Self, BackendError> {
        let (features, limits) = (adapter.features.and(allowed), adapter.raw.limits());
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features.flags() | wgpu::Features::IMMEDIATES,
            required_limits: limits.clone(),
            // SAFETY: Only cooperative matrices are experimental. They run our own shaders alone,
            // on shapes that the adapter lists.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        // wgpu panics when the driver refuses a feature that it had listed.
        let request = AssertUnwindSafe(|| block_on(adapter.raw.request_device(&descriptor)));
        let opened = match catch_unwind(request) {
            Ok(opened) => opened.map_err(|error| error.to_string()),
            Err(_) => Err("its driver refused".into()),
        };
        let (raw, queue) = opened.map_err(|cause| {
            BackendError::Device(format!("cannot open the GPU {}: {cause}", adapter.name))
        })?;

        let failure = Arc::new(OnceLock::new());
        let (refused, lost) = (failure.clone(), failure.clone());
        raw.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            refused.get_or_init(|| format!("refused its work: {error}"));
        }));
        raw.set_device_lost_callback(move |reason, message| {
            lost.get_or_init(|| match reason {
                wgpu::DeviceLostReason::Destroyed => "was lost: it was closed".into(),
                wgpu::DeviceLostReason::Unknown => format!("was lost: {message}"),
            });
        });

        let info = adapter.raw.get_info();
        let largest = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let minutes = if adapter.kind == AdapterKind::Software { 20 } else { 2 };
        Ok(Self {
            adapter: adapter.clone(),
            features,
            limits,
            subgroup_sizes: (info.subgroup_min_size, info.subgroup_max_size),
            cooperative: match features.cooperative_matrices {
                true => adapter.raw.cooperative_matrix_properties(),
                false => Vec::new(),
            },
            max_binding: largest.min(MAX_BINDING) as usize / 16 * 16,
            patience: Duration::from_secs(60 * minutes),
            hides_failures: info.backend == wgpu::Backend::Metal,
            pipelines: Pipelines::new(&raw),
            raw,
            queue,
            ledger: Arc::default(),
            counters: Mutex::default(),
            staged_bytes: AtomicUsize::new(0),
            failure,
        })
    }

    pub fn health(&self) -> Result<(), BackendError> {
        self.failure.get().map_or(Ok(()), |cause| Err(self.error(cause)))
    }

    pub fn error(&self, cause: &str) -> BackendError {
        BackendError::Device(format!("the GPU {} {cause}", self.adapter.name))
    }

    /// Gives the device up. The first cause is the one that is told.
    pub fn fail(&self, cause: String) -> BackendError {
        self.error(self.failure.get_or_init(|| cause))
    }

    pub fn destroy(&self) {
        self.raw.destroy();
        // wgpu reports the loss when it is next polled and idle.
        self.poll(None).ok();
    }

    pub fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut locked(&self.counters));
    }

    /// Zeroed memory for shaders.
    pub fn allocate(&self, bytes: usize, purpose: &str) -> Result<Memory, BackendError> {
        if bytes > self.max_binding {
            let most = self.max_binding;
            return Err(self.no_room(bytes, &format!("{purpose} in one buffer of at most {most}")));
        }
        let bytes = bytes.max(1).next_multiple_of(16);
        let claim = self.ledger.claim(bytes).ok_or_else(|| self.no_room(bytes, purpose))?;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Memory::new(self.buffer(bytes, usage, purpose)?, claim))
    }

    /// A buffer that the host may write starts out mapped.
    pub fn buffer(
        &self,
        bytes: usize,
        usage: BufferUsages,
        purpose: &str,
    ) -> Result<wgpu::Buffer, BackendError> {
        let scope = self.raw.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = self.raw.create_buffer(&wgpu::BufferDescriptor {
            label: Some(purpose),
            size: bytes as u64,
            usage,
            mapped_at_creation: usage.contains(BufferUsages::MAP_WRITE),
        });
        if block_on(scope.pop()).is_some() {
            return Err(self.no_room(bytes, purpose));
        }
        self.count(|counters| counters.buffers_made += 1);
        self.health().map(|()| buffer)
    }

    fn no_room(&self, bytes: usize, purpose: &str) -> BackendError {
        self.count(|counters| counters.buffers_refused += 1);
        let purpose = format!("{purpose} on the GPU {}", self.adapter.name);
        BackendError::OutOfMemory { bytes, purpose }
    }

    /// For memory that no recorded work uses yet, such as weights.
    pub fn upload(&self, to: &Memory, offset: usize, bytes: &[u8]) -> Result<(), BackendError> {
        for (index, piece) in bytes.chunks(MAX_STAGED_BYTES).enumerate() {
            self.queue.write_buffer(to.raw(), (offset + index * MAX_STAGED_BYTES) as u64, piece);
            let staged = self.staged_bytes.fetch_add(piece.len(), Ordering::Relaxed) + piece.len();
            if staged >= MAX_STAGED_BYTES {
                self.staged_bytes.store(0, Ordering::Relaxed);
                let submission = self.queue.submit([]);
                let (sender, done) = mpsc::channel();
                self.queue.on_submitted_work_done(move || _ = sender.send(()));
                self.wait(submission, &done, || {})?;
            }
        }
        self.count(|counters| counters.uploaded_bytes += bytes.len() as u64);
        self.health()
    }

    /// Waits for a message from a callback that the submission's end sets off.
    pub fn wait<T>(
        &self,
        submission: Option<wgpu::SubmissionIndex>,
        done: &mpsc::Receiver<T>,
        still_waiting: impl Fn(),
    ) -> Result<T, BackendError> {
        let start = Instant::now();
        loop {
            self.health()?;
            still_waiting();
            self.poll(submission.clone())?;
            // Another thread's poll may be the one that runs the callback.
            match done.recv_timeout(Duration::from_millis(1)) {
                Ok(message) => return self.health().map(|()| message),
                Err(mpsc::RecvTimeoutError::Timeout) if start.elapsed() < self.patience => {}
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    // Dropping the last handle of a queue would wait for it without end.
                    std::mem::forget(self.queue.clone());
                    let seconds = self.patience.as_secs();
                    return Err(self.fail(format!("was lost: no answer in {seconds} seconds")));
                }
                Err(_) => return Err(self.fail("was lost: it dropped its work".into())),
            }
        }
    }

    fn poll(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), BackendError> {
        let wait = wgpu::PollType::Wait { submission_index, timeout: Some(WAIT_SLICE) };
        // wgpu panics when the driver reports a loss during the wait.
        match catch_unwind(AssertUnwindSafe(|| self.raw.poll(wait))) {
            Ok(Ok(_) | Err(wgpu::PollError::Timeout)) => Ok(()),
            Ok(Err(error)) => Err(self.fail(format!("was lost: {error}"))),
            Err(_) => Err(self.fail("was lost while it worked".into())),
        }
    }
}
