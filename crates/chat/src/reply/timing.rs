//! When things happened to a request, and how it ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

/// A reader that stays away for this long sets the pace of its tokens itself.
const STALL: Duration = Duration::from_secs(1);

/// The moments of a request, over all its choices.
///
/// A token is timed when the reply is read, which for a reader that keeps up is when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timings {
    pub arrival: Instant,
    /// When it was handed to the engine, templated, tokenized and with its media encoded.
    pub queued: Instant,
    /// When its first step began, by the engine's own account.
    pub inference_start: Option<Instant>,
    pub first_token: Option<Instant>,
    pub latest_token: Option<Instant>,
    /// The mean gap between the tokens of a choice, up to the reader's first stall.
    pub time_per_token: Option<Duration>,
    /// The replica on which it ended. `None` until then, and if it never reached the engine.
    pub replica: Option<usize>,
}

/// How a request that was accepted has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    /// Its reply was dropped unfinished.
    Cancelled,
    /// Its own grammar and bans left no way to go on.
    Unsatisfiable,
    /// The engine's queue was full by the time that its media were encoded.
    Rejected,
    Failed,
}

pub(super) type Observer = Arc<dyn Fn(Outcome, &Timings) + Send + Sync>;

pub(crate) struct Stopwatch {
    timings: Timings,
    /// The latest token of each choice.
    latest: Vec<Option<Instant>>,
    gaps: u32,
    gap_total: Duration,
    /// When the reader went away with a delta, if it has not asked for another yet.
    reader_left: Option<Instant>,
    has_stalled: bool,
    /// `None` once told.
    observer: Option<Observer>,
}

impl Stopwatch {
    pub fn new(
        arrival: Instant,
        queued: Instant,
        choices: usize,
        observer: Option<Observer>,
    ) -> Self {
        let timings = Timings {
            arrival,
            queued,
            inference_start: None,
            first_token: None,
            latest_token: None,
            time_per_token: None,
            replica: None,
        };
        Self {
            timings,
            latest: vec![None; choices],
            gaps: 0,
            gap_total: Duration::ZERO,
            reader_left: None,
            has_stalled: false,
            observer,
        }
    }

    pub fn timings(&self) -> Timings {
        Timings { time_per_token: self.gap_total.checked_div(self.gaps), ..self.timings }
    }

    /// The time from the first step to `now`.
    pub fn elapsed(&self, now: Instant) -> Duration {
        self.timings.inference_start.map_or(Duration::ZERO, |start| now - start)
    }

    pub fn queued(&mut self, now: Instant) {
        self.timings.queued = now;
    }

    pub fn started(&mut self, began: Instant) {
        self.timings.inference_start.get_or_insert(began);
    }

    pub fn token(&mut self, choice: usize, now: Instant) {
        self.timings.first_token.get_or_insert(now);
        self.timings.latest_token = Some(now);
        if let Some(previous) = self.latest[choice].replace(now)
            && !self.has_stalled
        {
            self.gaps += 1;
            self.gap_total += now - previous;
        }
    }

    pub fn reader_leaves(&mut self, now: Instant) {
        self.reader_left = Some(now);
    }

    pub fn reader_returns(&mut self, now: Instant) {
        self.has_stalled |= self.reader_left.take().is_some_and(|left| now - left >= STALL);
    }

    /// Only the first call counts.
    pub fn stop(&mut self, outcome: Outcome, replica: Option<usize>) {
        self.timings.replica = self.timings.replica.or(replica);
        if let Some(observer) = self.observer.take() {
            observer(outcome, &self.timings());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The timings of tokens that are each `(choice, second asked for, second read)`.
    fn timed(start: Instant, tokens: &[(usize, u64, u64)]) -> Timings {
        let at = |second| start + Duration::from_secs(second);
        let mut stopwatch = Stopwatch::new(start, start, 2, None);
        for &(choice, asked, read) in tokens {
            stopwatch.reader_returns(at(asked));
            stopwatch.token(choice, at(read));
            stopwatch.reader_leaves(at(read));
        }
        stopwatch.timings()
    }

    #[test]
    fn gaps_are_measured_within_each_choice() {
        let start = Instant::now();
        assert_eq!(timed(start, &[(0, 0, 9), (1, 9, 9)]).time_per_token, None);
        let timings = timed(start, &[(0, 0, 9), (1, 9, 9), (0, 9, 13), (1, 13, 13)]);
        assert_eq!(timings.time_per_token, Some(Duration::from_secs(4)));
        assert_eq!(timings.first_token, Some(start + Duration::from_secs(9)));
        assert_eq!(timings.latest_token, Some(start + Duration::from_secs(13)));
    }

    #[test]
    fn neither_a_stall_nor_the_burst_after_it_changes_the_time_per_token() {
        let tokens = [(0, 0, 1), (0, 1, 3), (0, 500, 500), (0, 500, 500)];
        assert_eq!(timed(Instant::now(), &tokens).time_per_token, Some(Duration::from_secs(2)));
    }
}
