//! The machine's GPUs, and how much of each this process has given out.

use std::fmt;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use tokenmill_gpu::{Adapter, AdapterKind, Features, Gpu};

use crate::{Choice, Request, Unplaced};

/// Assumed for a GPU whose driver does not say.
const UNKNOWN_MEMORY: u64 = 4 << 30;

/// They are looked for when first needed, since that loads every driver.
pub struct Gpus(OnceLock<Vec<Card>>);

impl Gpus {
    pub fn system() -> &'static Self {
        static SYSTEM: Gpus = Gpus(OnceLock::new());
        &SYSTEM
    }

    /// These in place of the system's.
    pub fn of(adapters: Vec<Adapter>) -> Self {
        Self(number(adapters).into())
    }

    /// Best first.
    pub fn cards(&self) -> &[Card] {
        self.0.get_or_init(|| number(tokenmill_gpu::adapters()))
    }

    /// The cards that a model may go to. None if the request is for the CPU.
    pub fn candidates(&self, request: &Request) -> Result<Vec<&Card>, Unplaced> {
        let real = || Vec::from_iter(self.cards().iter().filter(|card| card.is_real()));
        let cards = match request.device {
            Choice::Cpu => return Ok(Vec::new()),
            _ if request.gpu_layers == Some(0) => return Ok(Vec::new()),
            Choice::Auto if self.0.get().is_none() && !tokenmill_platform::may_have_gpu() => {
                Vec::new()
            }
            Choice::Gpu(None) if real().is_empty() => self.cards().iter().collect(),
            Choice::Auto | Choice::Gpu(None) => real(),
            Choice::Gpu(Some(asked)) => {
                let last = self.cards().len().checked_sub(1).ok_or(Unplaced::NoGpu)?;
                vec![self.cards().get(asked).ok_or(Unplaced::NoSuchGpu { asked, last })?]
            }
        };
        if cards.is_empty() { Err(Unplaced::NoGpu) } else { Ok(cards) }
    }
}

fn number(adapters: Vec<Adapter>) -> Vec<Card> {
    let card = |(number, adapter)| Card { number, adapter, usage: Mutex::default() };
    adapters.into_iter().enumerate().map(card).collect()
}

/// One GPU. It displays as `gpu:N`.
pub struct Card {
    number: usize,
    pub adapter: Adapter,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    /// All models on the card share it, and so its compiled shaders.
    opened: Option<Gpu>,
    leased_bytes: u64,
}

impl Card {
    pub fn is_real(&self) -> bool {
        self.adapter.kind != AdapterKind::Software
    }

    /// Whether its memory is the CPU's.
    pub fn is_on_host(&self) -> bool {
        matches!(self.adapter.kind, AdapterKind::Integrated | AdapterKind::Software)
    }

    /// What a further model may take, beside those that are loaded or once they have gone.
    pub(crate) fn room(&self, limit: Option<u64>, is_alone: bool) -> u64 {
        let Adapter { free_bytes, memory_bytes, .. } = self.adapter;
        // A twentieth is left for the driver's own use and its rounding.
        let usable = free_bytes.or(memory_bytes).map(|bytes| bytes as u64 / 20 * 19);
        let leased = self.usage().leased_bytes;
        let (held, returned) = if is_alone { (0, leased) } else { (leased, 0) };
        let most = usable.into_iter().chain(limit).min().unwrap_or(UNKNOWN_MEMORY);
        let host = self.is_on_host().then(tokenmill_platform::available_memory).flatten();
        most.saturating_sub(held).min(host.map_or(u64::MAX, |free| free + returned))
    }

    /// The device, opened anew if it was lost.
    pub(crate) fn open(&self) -> Result<Gpu, Unplaced> {
        let opened = &mut self.usage().opened;
        if let Some(gpu) = opened.as_ref().filter(|gpu| gpu.health().is_ok()) {
            return Ok(gpu.clone());
        }
        *opened = None;
        let gpu = Gpu::open(&self.adapter, Features::ALL).map_err(|problem| Unplaced::Broken {
            card: format!("{self} ({})", self.adapter.name),
            problem,
        })?;
        Ok(opened.insert(gpu).clone())
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        lock(&self.usage)
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Choice::Gpu(Some(self.number)).fmt(f)
    }
}

/// Some of a card's memory, until this is dropped. The device closes with its last lease.
pub(crate) struct Lease {
    card: &'static Card,
    bytes: Mutex<u64>,
}

impl Lease {
    pub fn new(card: &'static Card, bytes: u64) -> Self {
        card.usage().leased_bytes += bytes;
        Self { card, bytes: bytes.into() }
    }

    pub fn resize(&self, bytes: u64) {
        let (mut own, mut usage) = (lock(&self.bytes), self.card.usage());
        usage.leased_bytes = usage.leased_bytes - std::mem::replace(&mut *own, bytes) + bytes;
        if usage.leased_bytes == 0 {
            usage.opened = None;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
