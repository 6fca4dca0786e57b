//! What has happened in the last five minutes, kept as one sum for each second.

use std::collections::VecDeque;
use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokenmill_chat::reply::{Generator, ReplicaStatus, Stats};

pub const PERIOD: Duration = Duration::from_secs(300);
pub const RESOLUTION: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub requests: u64,
    pub successes: u64,
    pub failures: u64,
    /// Summed over the successes.
    pub latency_seconds: f64,
    /// How often the replica was read, and the time that those readings cover.
    pub readings: u64,
    pub read_seconds: f64,
    pub busy_seconds: f64,
    pub memory_readings: u64,
    pub memory_bytes: u64,
    pub steps: u64,
    pub step_jobs: u64,
    pub prompt_tokens: u64,
    pub generated_tokens: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.successes += more.successes;
        self.failures += more.failures;
        self.latency_seconds += more.latency_seconds;
        self.readings += more.readings;
        self.read_seconds += more.read_seconds;
        self.busy_seconds += more.busy_seconds;
        self.memory_readings += more.memory_readings;
        self.memory_bytes += more.memory_bytes;
        self.steps += more.steps;
        self.step_jobs += more.step_jobs;
        self.prompt_tokens += more.prompt_tokens;
        self.generated_tokens += more.generated_tokens;
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total += tally);
        total
    }
}

#[derive(Default)]
pub struct Window(Mutex<VecDeque<(Instant, Tally)>>);

impl Window {
    pub fn add(&self, now: Instant, tally: Tally) {
        let mut seconds = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match seconds.back_mut() {
            Some((start, sum)) if now - *start < RESOLUTION => *sum += tally,
            _ => seconds.push_back((now, tally)),
        }
        while seconds.front().is_some_and(|&(start, _)| now - start >= PERIOD) {
            seconds.pop_front();
        }
    }

    pub fn total(&self, now: Instant) -> Tally {
        let seconds = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        seconds.iter().filter(|(start, _)| now - *start < PERIOD).map(|(_, sum)| *sum).sum()
    }
}

/// Turns the running totals of a model's replicas into what each has done since the last reading.
pub struct Meter {
    /// A model that is loaded again has a new engine, whose totals start from zero.
    engine: Weak<Generator>,
    totals: Vec<Stats>,
    read_at: Instant,
}

impl Default for Meter {
    fn default() -> Self {
        Self { engine: Weak::new(), totals: Vec::new(), read_at: Instant::now() }
    }
}

impl Meter {
    pub fn read(&mut self, loaded: Option<&Arc<Generator>>, memory: Option<u64>) -> Vec<Tally> {
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.read_at, now);
        let Some(generator) = loaded else { return Vec::new() };
        let replicas = generator.engine().replicas();
        if self.engine.as_ptr() != Arc::as_ptr(generator) {
            self.engine = Arc::downgrade(generator);
            self.totals = vec![Stats::default(); replicas.len()];
        }
        let tally = |(ReplicaStatus { stats, .. }, total)| {
            let earlier: Stats = std::mem::replace(total, stats);
            Tally {
                readings: 1,
                read_seconds: elapsed.as_secs_f64(),
                busy_seconds: stats.busy_seconds - earlier.busy_seconds,
                memory_readings: memory.is_some().into(),
                memory_bytes: memory.unwrap_or(0),
                steps: stats.steps - earlier.steps,
                step_jobs: stats.step_jobs - earlier.step_jobs,
                prompt_tokens: stats.prompt_tokens - earlier.prompt_tokens,
                generated_tokens: stats.generated_tokens - earlier.generated_tokens,
                ..Tally::default()
            }
        };
        replicas.into_iter().zip(&mut self.totals).map(tally).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_five_minutes_are_counted_or_kept() {
        let (window, start) = (Window::default(), Instant::now());
        let at = |tenths: u64| start + Duration::from_millis(100 * tenths);
        for tenth in 0..10_000 {
            window.add(at(tenth), Tally { requests: 1, ..Tally::default() });
        }
        assert_eq!(window.0.lock().unwrap().len(), 300);
        assert_eq!(window.total(at(9_999)).requests, 3_000);
        assert_eq!(window.total(at(10_999)).requests, 2_000);
        assert_eq!(window.total(at(13_000)), Tally::default());
    }
}
