//! One chunk that requests hold: first its input, then its rows.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use tokenmill_model::TowerInput;

use super::{Key, lock};
use crate::{Charge, MediaError};

type Rows = Result<Arc<[f32]>, MediaError>;

pub(super) struct Slot {
    pub key: Key,
    pub tokens: usize,
    state: Mutex<State>,
    /// Rows count from the start, so that there is room when they come.
    for_rows: Charge,
}

#[derive(Default)]
struct State {
    input: Option<(TowerInput, Charge)>,
    rows: Option<Rows>,
    waiting: Vec<Waker>,
}

impl Slot {
    pub fn new(key: Key, tokens: usize, row_bytes: usize, total: &Arc<AtomicUsize>) -> Self {
        Self { key, tokens, state: Mutex::default(), for_rows: Charge::new(row_bytes, total) }
    }

    pub fn with_rows(self, rows: Arc<[f32]>) -> Self {
        self.finish(Ok(rows));
        self
    }

    pub fn with_input(self, input: TowerInput) -> Self {
        let charge = Charge::new(size_of_val(&input.values[..]), &self.for_rows.total);
        lock(&self.state).input = Some((input, charge));
        self
    }

    pub fn bytes(&self) -> usize {
        self.for_rows.bytes + lock(&self.state).input.as_ref().map_or(0, |(_, charge)| charge.bytes)
    }

    pub fn is_done(&self) -> bool {
        lock(&self.state).rows.is_some()
    }

    /// Whoever gets the input must call [`Self::finish`].
    pub fn take_input(&self) -> Option<(TowerInput, Charge)> {
        lock(&self.state).input.take()
    }

    pub fn finish(&self, rows: Rows) {
        let mut state = lock(&self.state);
        state.rows = Some(rows);
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
    }

    pub fn poll_rows(&self, context: &Context) -> Poll<Rows> {
        let mut state = lock(&self.state);
        if let Some(rows) = &state.rows {
            return Poll::Ready(rows.clone());
        }
        if !state.waiting.iter().any(|known| known.will_wake(context.waker())) {
            state.waiting.push(context.waker().clone());
        }
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    use super::*;

    #[test]
    fn bytes_are_counted_for_as_long_as_they_are_held() {
        let total = Arc::new(AtomicUsize::new(0));
        let input = || TowerInput { values: vec![0.0; 25], size: [1, 5, 5] };
        let [encoded, cancelled] =
            [0, 1].map(|key| Slot::new([key; 32], 1, 8, &total).with_input(input()));
        assert_eq!(total.load(Ordering::Relaxed), 216);
        drop(cancelled);
        assert!(encoded.take_input().is_some() && encoded.take_input().is_none());
        assert_eq!(total.load(Ordering::Relaxed), 8);
        drop(encoded);
        assert_eq!(total.load(Ordering::Relaxed), 0);
    }
}
