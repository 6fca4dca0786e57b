//! One model's encoder as a service: a worker thread, and a cache of what it has made.

mod cache;
mod slot;
mod worker;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::task::{Context, Poll};
use std::thread::JoinHandle;

use tokenmill_model::{Tower, TowerInfo, TowerInput};

use crate::{Charge, Chunk, Limits, MediaError, Processor, interest};
use cache::Cache;
use slot::Slot;

/// A chunk's digest, under a request's salt.
type Key = [u8; 32];
/// A request's chunks that wait for the worker.
type Line = std::collections::VecDeque<Weak<Slot>>;

/// Gives a tower's weights, which are others once their device has been lost and replaced.
pub trait TowerSource: Fn() -> Result<Arc<Tower>, String> + Send + 'static {}

impl<F: Fn() -> Result<Arc<Tower>, String> + Send + 'static> TowerSource for F {}

pub struct Encoder {
    processor: Processor,
    limits: Limits,
    row_bytes: usize,
    is_causal: bool,
    shared: Arc<Shared>,
    /// The chunks that some request holds.
    live: Mutex<HashMap<Key, Weak<Slot>>>,
    held_bytes: Arc<AtomicUsize>,
    /// `None` if the thread could not start.
    worker: Option<(mpsc::Sender<Line>, JoinHandle<()>)>,
}

/// What the worker sees too.
struct Shared {
    cache: Mutex<Cache>,
    encoded_tokens: AtomicU64,
    is_stopping: AtomicBool,
}

/// Why chunks were not queued.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// `index` is the chunk's place among those given.
    #[error("{error}")]
    Chunk { index: usize, error: MediaError },
    #[error(
        "decoded, the request's media take more than {} MiB; send fewer or smaller files, or \
         raise --memory-limit",
        limit >> 20
    )]
    TooLarge { limit: usize },
    #[error("too much media is waiting")]
    Busy,
    #[error("the media encoder has stopped")]
    Stopped,
}

/// A request's chunks on their way to rows. Dropping it cancels those that nobody else wants.
pub struct Encoding(Vec<Arc<Slot>>);

impl Encoder {
    pub fn new(
        processor: Processor,
        info: &TowerInfo,
        tower: impl TowerSource,
        limits: Limits,
        cache_bytes: usize,
    ) -> Self {
        let shared = Arc::new(Shared {
            cache: Mutex::new(Cache::new(cache_bytes)),
            encoded_tokens: AtomicU64::new(0),
            is_stopping: AtomicBool::new(false),
        });
        let (row_bytes, is_causal) = (info.row_width * size_of::<f32>(), info.is_causal);
        let ((sender, lines), seen) = (mpsc::channel(), Arc::clone(&shared));
        let thread = std::thread::Builder::new().name("media-encoder".into());
        let thread = thread.spawn(move || worker::run(&tower, &seen, &lines));
        Self {
            processor,
            limits,
            row_bytes,
            is_causal,
            shared,
            live: Mutex::default(),
            held_bytes: Arc::default(),
            worker: thread.ok().map(|thread| (sender, thread)),
        }
    }

    pub fn processor(&self) -> &Processor {
        &self.processor
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Whether a chunk's rows see only those before them.
    pub fn is_causal(&self) -> bool {
        self.is_causal
    }

    /// The rows that were computed so far, rather than found.
    pub fn encoded_tokens(&self) -> u64 {
        self.shared.encoded_tokens.load(Ordering::Relaxed)
    }

    /// Queues the chunks that are neither cached nor queued under this `salt`. It blocks while it
    /// decodes them, so a damaged file is found before any is encoded.
    pub fn encode(&self, chunks: Vec<Chunk>, salt: Option<&str>) -> Result<Encoding, Refusal> {
        lock(&self.live).retain(|_, slot| slot.strong_count() > 0);
        let (mut slots, mut keys, mut own_bytes) = (Vec::new(), HashSet::new(), 0);
        // Each chunk is dropped in its turn, and with a part's last one its decoded file.
        for (index, chunk) in chunks.into_iter().enumerate() {
            let decode = || {
                // What can never fit is not charged, since that would turn others away.
                self.check_room(chunk.decoding_bytes.saturating_add(own_bytes))?;
                let _meanwhile = Charge::new(chunk.decoding_bytes, &self.held_bytes);
                self.check_room(own_bytes)?;
                let input = interest::check().and_then(|()| chunk.input());
                input.map_err(|error| Refusal::Chunk { index, error })
            };
            let slot = self.slot(&chunk, salt, decode)?;
            own_bytes += if keys.insert(slot.key) { slot.bytes() } else { 0 };
            self.check_room(own_bytes)?;
            slots.push(slot);
        }
        let line = Line::from_iter(slots.iter().filter(|it| !it.is_done()).map(Arc::downgrade));
        if !line.is_empty() {
            let (sender, _) = self.worker.as_ref().ok_or(Refusal::Stopped)?;
            sender.send(line).map_err(|_| Refusal::Stopped)?;
        }
        Ok(Encoding(slots))
    }

    /// `own_bytes` are one request's part of what is held.
    fn check_room(&self, own_bytes: usize) -> Result<(), Refusal> {
        let limit = self.limits.held_bytes;
        if own_bytes > limit {
            return Err(Refusal::TooLarge { limit });
        }
        if self.held_bytes.load(Ordering::Relaxed) > limit { Err(Refusal::Busy) } else { Ok(()) }
    }

    fn slot(
        &self,
        chunk: &Chunk,
        salt: Option<&str>,
        decode: impl Fn() -> Result<TowerInput, Refusal>,
    ) -> Result<Arc<Slot>, Refusal> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&chunk.digest).update(salt.unwrap_or_default().as_bytes());
        let key = hasher.finalize().into();
        let new = || Slot::new(key, chunk.tokens, chunk.tokens * self.row_bytes, &self.held_bytes);
        let mut input = None;
        // Decoding takes no lock, so another request may have brought the chunk by the second round.
        loop {
            let mut live = lock(&self.live);
            let cached = lock(&self.shared.cache).get(&key);
            if let Some(slot) = live.get(&key).and_then(Weak::upgrade) {
                return Ok(slot);
            }
            let slot = Arc::new(match (cached, input) {
                (Some(rows), _) => new().with_rows(rows),
                (None, Some(input)) => new().with_input(input),
                (None, None) => {
                    drop(live);
                    input = Some(decode()?);
                    continue;
                }
            });
            live.insert(key, Arc::downgrade(&slot));
            return Ok(slot);
        }
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Ordering::Relaxed);
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

impl Encoding {
    /// The rows of each chunk, once all are known.
    pub fn poll_rows(&self, context: &Context) -> Poll<Result<Vec<Arc<[f32]>>, MediaError>> {
        let mut all = Vec::with_capacity(self.0.len());
        for slot in &self.0 {
            all.push(std::task::ready!(slot.poll_rows(context))?);
        }
        Poll::Ready(Ok(all))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
