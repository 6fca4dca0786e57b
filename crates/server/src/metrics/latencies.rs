//! How long requests waited and ran.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use tokenmill_chat::reply::{self, Timings};

/// Seconds. On a CPU a long prompt takes many minutes.
const WAIT_BUCKETS: &[f64] = &[
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0,
    1200.0, 1800.0, 3600.0,
];
const TOKEN_BUCKETS: &[f64] = &[
    0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0, 60.0,
];

/// The histograms of one model. Clones share their counts.
#[derive(Clone)]
pub struct Latencies {
    pub(super) queue: Histogram,
    pub(super) tokens: TokenTimes,
    pub(super) request: Histogram,
    by_replica: Arc<Mutex<Vec<TokenTimes>>>,
}

/// The histograms that each replica has too.
#[derive(Clone)]
pub struct TokenTimes {
    pub first_token: Histogram,
    pub per_token: Histogram,
}

fn histogram(buckets: &[f64]) -> Histogram {
    Histogram::new(buckets.iter().copied())
}

fn observe(histogram: &Histogram, time: Option<Duration>) {
    if let Some(time) = time {
        histogram.observe(time.as_secs_f64());
    }
}

impl Default for TokenTimes {
    fn default() -> Self {
        Self { first_token: histogram(WAIT_BUCKETS), per_token: histogram(TOKEN_BUCKETS) }
    }
}

impl TokenTimes {
    fn record(&self, timings: &Timings) {
        observe(&self.first_token, timings.first_token.map(|first| first - timings.arrival));
        observe(&self.per_token, timings.time_per_token);
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            queue: histogram(WAIT_BUCKETS),
            tokens: TokenTimes::default(),
            request: histogram(WAIT_BUCKETS),
            by_replica: Arc::default(),
        }
    }
}

impl Latencies {
    /// Takes in a request that has just ended.
    pub fn record(&self, outcome: reply::Outcome, timings: &Timings) {
        observe(&self.queue, timings.inference_start.map(|start| start - timings.queued));
        self.tokens.record(timings);
        if let Some(replica) = timings.replica {
            self.of_replica(replica).record(timings);
        }
        let is_whole = outcome == reply::Outcome::Finished;
        observe(&self.request, is_whole.then(|| timings.arrival.elapsed()));
    }

    pub fn of_replica(&self, replica: usize) -> TokenTimes {
        let mut all = self.by_replica.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() <= replica {
            all.resize_with(replica + 1, TokenTimes::default);
        }
        all[replica].clone()
    }
}
