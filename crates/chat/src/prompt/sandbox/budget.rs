//! What one rendering may use.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};

use super::measure::{ITEM_BYTES, check_count};
use super::{check_size, refusal};

const BASE_FUEL: u64 = 2_000_000;
const MAX_FUEL: u64 = 32_000_000;

/// One fuel buys an instruction, or reading this many bytes.
const READ_BYTES_PER_FUEL: usize = 64;

/// Or keeping this many.
const KEPT_BYTES_PER_FUEL: usize = 4;

/// For the strings and lists that exist at one time.
const MAX_LIVE_BYTES: usize = 64 << 20;

/// Smaller values are covered by the fuel for the instructions that made them.
const MIN_COUNTED_BYTES: usize = 32;

/// Fuel only approximates time. This ends a template that has found something cheap but slow.
const MAX_TIME: Duration = Duration::from_secs(20);

/// The fuel for a conversation with these strings. Some templates copy all their output so far
/// for each message, so it grows with the number of strings times their size.
pub fn fuel(strings: &[&str]) -> u64 {
    let bytes: usize = strings.iter().map(|text| text.len()).sum();
    let (count, bytes) = (strings.len() as u64, bytes as u64);
    (BASE_FUEL + 3 * bytes).saturating_add(count.saturating_mul(1000 + bytes / 32)).min(MAX_FUEL)
}

/// Pays for reading `bytes`.
pub fn spend_time(state: &mut State, bytes: usize) -> Result<(), Error> {
    if state.get_or_insert_extension_with(Usage::new).started.elapsed() > MAX_TIME {
        return Err(ErrorKind::OutOfFuel.into());
    }
    state.consume_fuel((bytes / READ_BYTES_PER_FUEL) as u64)
}

/// Pays for `bytes` that may be kept to the end.
pub fn spend_memory(state: &mut State, bytes: usize) -> Result<(), Error> {
    spend_time(state, bytes.saturating_mul(READ_BYTES_PER_FUEL / KEPT_BYTES_PER_FUEL))
}

/// Accounts for a new value, but not for what it holds. Templates that append to a string or a
/// list make many copies and keep one, so those count only while they exist.
pub fn keep(state: &mut State, value: &Value) -> Result<(), Error> {
    spend_time(state, 0)?;
    let (held, bytes) = if let Some(text) = value.as_str() {
        check_size(text.len())?;
        if text.len() < MIN_COUNTED_BYTES {
            return Ok(());
        }
        (Held::Text(value.clone().try_into()?), text.len())
    } else if let Some(list) = value.downcast_object::<Vec<Value>>() {
        let bytes = check_count(list.len())?.max(list.capacity()) * ITEM_BYTES;
        (Held::List(list), bytes)
    } else if value.is_tuple() {
        return spend_memory(state, check_count(value.len().unwrap_or(0))? * ITEM_BYTES);
    } else {
        return Ok(());
    };
    // The allocation and its entry here have sizes of their own.
    state.get_or_insert_extension_with(Usage::new).hold(held, bytes + 4 * ITEM_BYTES)
}

/// Like [`keep`], but first turns a lazy sequence into a list. Lazy ones could be chained for ever.
pub fn settle(state: &mut State, mut value: Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::Iterable {
        let mut items = Vec::new();
        for item in value.try_iter()?.checked() {
            check_count(items.len())?;
            items.push(item?);
        }
        spend_time(state, items.len() * ITEM_BYTES)?;
        value = items.into();
    }
    keep(state, &value)?;
    Ok(value)
}

struct Usage {
    started: Instant,
    /// Values by their address, with their sizes.
    held: HashMap<usize, (Held, usize)>,
    bytes: usize,
    next_sweep: usize,
}

enum Held {
    Text(Arc<str>),
    List(Arc<Vec<Value>>),
}

impl Held {
    fn address(&self) -> usize {
        match self {
            Self::Text(text) => Arc::as_ptr(text).addr(),
            Self::List(list) => Arc::as_ptr(list).addr(),
        }
    }

    fn is_in_use(&self) -> bool {
        match self {
            Self::Text(text) => Arc::strong_count(text) > 1,
            Self::List(list) => Arc::strong_count(list) > 1,
        }
    }
}

impl Usage {
    fn new() -> Self {
        Self { started: Instant::now(), held: HashMap::new(), bytes: 0, next_sweep: 0 }
    }

    fn hold(&mut self, value: Held, bytes: usize) -> Result<(), Error> {
        if self.held.insert(value.address(), (value, bytes)).is_none() {
            self.bytes += bytes;
        }
        if self.bytes < self.next_sweep {
            return Ok(());
        }
        // Freeing a list can leave its items unused.
        while self.sweep() && self.bytes > MAX_LIVE_BYTES {}
        self.next_sweep = self.bytes + (self.bytes / 2).max(1 << 20);
        if self.bytes > MAX_LIVE_BYTES {
            return Err(refusal(format!("it builds more than {MAX_LIVE_BYTES} bytes of values")));
        }
        Ok(())
    }

    /// Frees what the template has let go of, and says whether there was any.
    fn sweep(&mut self) -> bool {
        let unused = self.held.extract_if(|_, (value, _)| !value.is_in_use());
        let freed: usize = unused.map(|(_, (_, bytes))| bytes).sum();
        self.bytes -= freed;
        freed > 0
    }
}
