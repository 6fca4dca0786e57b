//! Sharing the threads between models.
//!
//! Models that step at once would keep more threads busy than there are cores, and the one with the
//! longest operations would get the most time. So one computes while the others sleep, and each
//! turn may last as long as the wait for it did.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Long beside the cost of waking a thread.
const SHORTEST_TURN: Duration = Duration::from_millis(4);
const LONGEST_TURN: Duration = Duration::from_millis(50);

/// A step that panics never gives its turn back, so it is taken away. Doing that to a slow step by
/// mistake costs only speed.
const ABANDONED: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Line {
    /// The first has the turn.
    tickets: VecDeque<u64>,
    issued: u64,
}

#[derive(Default)]
pub(crate) struct Turns {
    line: Mutex<Line>,
    moved: Condvar,
}

impl Turns {
    fn line_without(&self, ticket: Option<u64>) -> MutexGuard<'_, Line> {
        let mut line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
        line.tickets.retain(|&other| Some(other) != ticket);
        if !line.tickets.is_empty() {
            self.moved.notify_all();
        }
        line
    }
}

/// One executor's place in the line.
pub(crate) struct Seat {
    turns: Arc<Turns>,
    ticket: Option<u64>,
    turn_ends: Instant,
    /// Counts its long operations.
    pulse: Arc<AtomicU64>,
}

impl Seat {
    pub fn new(turns: Arc<Turns>, pulse: Arc<AtomicU64>) -> Self {
        Self { turns, ticket: None, turn_ends: Instant::now(), pulse }
    }

    /// Call this before each long operation.
    pub fn take_turn(&mut self) {
        self.pulse.fetch_add(1, Relaxed);
        let asked = Instant::now();
        if self.ticket.is_some() && asked < self.turn_ends {
            return;
        }
        let mut line = self.turns.line_without(self.ticket);
        line.issued += 1;
        let own = line.issued;
        line.tickets.push_back(own);
        while let Some(&holder) = line.tickets.front().filter(|&&first| first < own) {
            let is_held = |line: &mut Line| line.tickets.front() == Some(&holder);
            let waited = self.turns.moved.wait_timeout_while(line, ABANDONED, is_held);
            line = waited.unwrap_or_else(PoisonError::into_inner).0;
            if is_held(&mut line) {
                line.tickets.pop_front();
                self.turns.moved.notify_all();
            }
        }
        self.ticket = Some(own);
        self.turn_ends = Instant::now() + asked.elapsed().clamp(SHORTEST_TURN, LONGEST_TURN);
    }

    /// Call this when a step is over.
    pub fn leave(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            drop(self.turns.line_without(Some(ticket)));
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}
