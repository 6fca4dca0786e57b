//! Finished responses, kept in memory to be retrieved and continued.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::Bytes;
use ring::rand::SystemRandom;
use tokenmill_media::Charge;

use super::history::Entry;
use crate::error::ApiError;

const MAX_BYTES: usize = 128 << 20;
const MAX_RESPONSES: usize = 10_000;
/// The responses with `store: false` that one socket can continue.
const MAX_PRIVATE: usize = 16;
const ID_PREFIX: &str = "resp_";

/// Whoever knows an id can read the response, so ids come from the system's secure generator.
pub fn new_id() -> Result<String, ApiError> {
    let random = ring::rand::generate(&SystemRandom::new()).map_err(ApiError::internal)?;
    Ok(format!("{ID_PREFIX}{:032x}", u128::from_le_bytes(random.expose())))
}

/// An item's id says where to find it.
pub fn item_id(prefix: &str, response_id: &str, index: usize) -> String {
    format!("{prefix}_{}_{index}", response_id.trim_start_matches(ID_PREFIX))
}

/// What one response added to its conversation. Later ones share it, so it is counted for as long
/// as any of them needs it.
pub struct Turn {
    previous: Option<Arc<Turn>>,
    entries: Vec<Entry>,
    first_output: usize,
    _charge: Charge,
}

impl Turn {
    /// The whole conversation up to the end of this turn.
    pub fn history(&self) -> impl Iterator<Item = &Entry> {
        let turns = std::iter::successors(Some(self), |turn| turn.previous.as_deref());
        turns.collect::<Vec<_>>().into_iter().rev().flat_map(|turn| &turn.entries)
    }
}

impl Drop for Turn {
    /// Left alone, a long chain would drop by recursion and overflow the stack.
    fn drop(&mut self) {
        let mut next = self.previous.take();
        while let Some(mut turn) = next.and_then(Arc::into_inner) {
            next = turn.previous.take();
        }
    }
}

/// A turn that has no output yet.
#[derive(Default)]
pub struct Opening {
    pub previous: Option<Arc<Turn>>,
    pub input: Vec<Entry>,
}

struct Kept {
    turn: Arc<Turn>,
    /// `None` if only its socket may know of it.
    json: Option<Bytes>,
    last_use: u64,
    _charge: Charge,
}

#[derive(Default)]
struct Shelves {
    by_id: HashMap<String, Kept>,
    ids_by_use: BTreeMap<u64, String>,
    uses: u64,
}

impl Shelves {
    fn put(&mut self, id: String, kept: Kept) {
        self.uses += 1;
        self.ids_by_use.insert(self.uses, id.clone());
        self.by_id.insert(id, Kept { last_use: self.uses, ..kept });
    }

    fn take(&mut self, id: &str) -> Option<Kept> {
        self.by_id.remove(id).inspect(|kept| _ = self.ids_by_use.remove(&kept.last_use))
    }
}

/// Clones share their contents.
#[derive(Clone)]
pub struct Store {
    shelves: Arc<Mutex<Shelves>>,
    bytes: Arc<AtomicUsize>,
    max_bytes: usize,
    max_responses: usize,
    private: Option<Arc<Private>>,
}

/// The ids of one socket's responses with `store: false`, which end with it.
struct Private {
    ids: Mutex<VecDeque<String>>,
    shelves: Arc<Mutex<Shelves>>,
}

impl Drop for Private {
    fn drop(&mut self) {
        lock(&self.ids).iter().for_each(|id| drop(lock(&self.shelves).take(id)));
    }
}

impl Default for Store {
    fn default() -> Self {
        let (shelves, bytes, private) = Default::default();
        Self { shelves, bytes, private, max_bytes: MAX_BYTES, max_responses: MAX_RESPONSES }
    }
}

impl Store {
    /// A view that also remembers responses with `store: false`, and alone can see them.
    pub fn for_socket(&self) -> Self {
        let private = Private { ids: Mutex::default(), shelves: Arc::clone(&self.shelves) };
        Self { private: Some(Arc::new(private)), ..self.clone() }
    }

    /// Keeps a response, making room by forgetting those that were used longest ago. With `json`
    /// anybody can retrieve it. Gives false if it is too large.
    pub fn keep(
        &self,
        id: &str,
        opening: Opening,
        output: Vec<Entry>,
        json: Option<Bytes>,
    ) -> bool {
        let private = self.private.as_ref().filter(|_| json.is_none());
        if json.is_none() && private.is_none() {
            return true;
        }
        let Opening { previous, input: mut entries } = opening;
        let first_output = entries.len();
        entries.extend(output);
        entries.shrink_to_fit();
        let turn_bytes = size_of::<Turn>() + entries.iter().map(Entry::bytes).sum::<usize>();
        let own_bytes = size_of::<Kept>() + 2 * id.len() + json.as_ref().map_or(0, Bytes::len);
        if turn_bytes + own_bytes > self.max_bytes / 4 {
            return false;
        }
        let turn = Turn { previous, entries, first_output, _charge: self.charge(turn_bytes) };
        let kept = Kept { turn: turn.into(), json, last_use: 0, _charge: self.charge(own_bytes) };
        let stale = private.and_then(|private| {
            let mut ids = lock(&private.ids);
            ids.push_back(id.into());
            if ids.len() > MAX_PRIVATE { ids.pop_front() } else { None }
        });
        let mut shelves = lock(&self.shelves);
        drop(stale.and_then(|id| shelves.take(&id)));
        while (self.bytes.load(Ordering::Relaxed) > self.max_bytes
            || shelves.by_id.len() >= self.max_responses)
            && let Some((_, oldest)) = shelves.ids_by_use.pop_first()
        {
            shelves.by_id.remove(&oldest);
        }
        shelves.put(id.into(), kept);
        true
    }

    pub fn turn(&self, id: &str) -> Option<Arc<Turn>> {
        self.find(id).map(|(turn, _)| turn)
    }

    pub fn json(&self, id: &str) -> Option<Bytes> {
        self.find(id)?.1
    }

    /// An output item.
    pub fn item(&self, id: &str) -> Option<Entry> {
        let (response, index) = id.split_once('_')?.1.split_once('_')?;
        let turn = self.turn(&format!("{ID_PREFIX}{response}"))?;
        turn.entries[turn.first_output..].get(index.parse::<usize>().ok()?).cloned()
    }

    pub fn delete(&self, id: &str) -> bool {
        self.find(id).is_some() && lock(&self.shelves).take(id).is_some()
    }

    fn find(&self, id: &str) -> Option<(Arc<Turn>, Option<Bytes>)> {
        let is_own =
            self.private.as_ref().is_some_and(|it| lock(&it.ids).iter().any(|own| own == id));
        let mut shelves = lock(&self.shelves);
        shelves.by_id.get(id).filter(|kept| is_own || kept.json.is_some())?;
        let kept = shelves.take(id)?;
        let found = (Arc::clone(&kept.turn), kept.json.clone());
        shelves.put(id.into(), kept);
        Some(found)
    }

    fn charge(&self, bytes: usize) -> Charge {
        Charge::new(bytes, &self.bytes)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(store: &Store, id: usize, previous: Option<Arc<Turn>>, bytes: usize) -> bool {
        let opening = Opening { previous, input: vec![Entry::Reasoning("x".repeat(bytes))] };
        store.keep(&id.to_string(), opening, Vec::new(), Some(Bytes::new()))
    }

    #[test]
    fn the_response_that_was_used_longest_ago_leaves_first() {
        let by_count = Store { max_responses: 4, ..Store::default() };
        for store in [by_count, Store { max_bytes: 45_000, ..Store::default() }] {
            assert!((0..4).all(|id| keep(&store, id, None, 10_000)));
            assert!(store.json("0").is_some() && keep(&store, 4, None, 10_000));
            let kept = ["0", "1", "2", "3", "4"].map(|id| store.turn(id).is_some());
            assert_eq!(kept, [true, false, true, true, true]);
        }
    }

    #[test]
    fn one_response_cannot_push_out_all_others() {
        let store = Store { max_bytes: 45_000, ..Store::default() };
        assert!(keep(&store, 0, None, 10) && !keep(&store, 1, None, 20_000));
        assert!(store.turn("0").is_some() && store.turn("1").is_none());
    }

    #[test]
    fn a_long_chain_shares_its_turns_and_gives_them_all_back() {
        const TURNS: usize = 50_000;
        let store = Store { max_responses: 1, ..Store::default() };
        for id in 1..=TURNS {
            assert!(keep(&store, id, store.turn(&(id - 1).to_string()), 100));
        }
        let bytes = store.bytes.load(Ordering::Relaxed);
        assert!((100 * TURNS..400 * TURNS).contains(&bytes), "{bytes}");
        assert_eq!(store.turn(&TURNS.to_string()).unwrap().history().count(), TURNS);
        assert!(store.delete(&TURNS.to_string()));
        assert_eq!(store.bytes.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn a_socket_keeps_its_latest_private_responses_until_it_closes() {
        let store = Store::default();
        let socket = store.for_socket();
        for id in 0..=MAX_PRIVATE {
            assert!(socket.keep(&id.to_string(), Opening::default(), Vec::new(), None));
        }
        assert!(socket.turn("0").is_none() && socket.turn("1").is_some());
        assert!(store.turn("1").is_none() && store.for_socket().turn("1").is_none());
        drop(socket);
        assert_eq!(store.bytes.load(Ordering::Relaxed), 0);
    }
}
