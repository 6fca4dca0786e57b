//! What the server counts and times, and the names under which Prometheus sees it.

use std::time::Duration;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokenmill_chat::reply::{self, Stats, Timings};

/// Seconds. On a CPU a long prompt takes many minutes.
const WAIT_BUCKETS: &[f64] = &[
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0,
    1200.0, 1800.0, 3600.0,
];
const TOKEN_BUCKETS: &[f64] = &[
    0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0, 60.0,
];

/// How a request for a model's work ended.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Success,
    ClientError,
    /// Turned away for now: the queue is full, or no model is ready.
    Rejected,
    Cancelled,
    Failed,
}

impl Outcome {
    const ALL: [Self; 5] =
        [Self::Success, Self::ClientError, Self::Rejected, Self::Cancelled, Self::Failed];

    fn labels(self) -> OutcomeLabels {
        let value = match self {
            Self::Success => "success",
            Self::ClientError => "client_error",
            Self::Rejected => "rejected",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
        };
        [("outcome", value)]
    }
}

impl From<reply::Outcome> for Outcome {
    fn from(outcome: reply::Outcome) -> Self {
        match outcome {
            reply::Outcome::Finished => Self::Success,
            reply::Outcome::Cancelled => Self::Cancelled,
            reply::Outcome::Failed => Self::Failed,
        }
    }
}

type OutcomeLabels = [(&'static str, &'static str); 1];

/// Requests by outcome, for the whole server, since a refused one may name no model. Clones share
/// their counts.
#[derive(Clone)]
pub struct Outcomes(Family<OutcomeLabels, Counter>);

impl Default for Outcomes {
    fn default() -> Self {
        let family = Family::<OutcomeLabels, Counter>::default();
        // `rate` misses the first increase of a series that did not start at zero.
        for outcome in Outcome::ALL {
            family.get_or_create_owned(&outcome.labels());
        }
        Self(family)
    }
}

impl Outcomes {
    pub fn count(&self, outcome: Outcome) {
        self.0.get_or_create(&outcome.labels()).inc();
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("tokenmill_requests", "Requests that have ended", self.0.clone());
    }
}

/// The histograms of one model. Clones share their counts.
#[derive(Clone)]
pub struct Latencies {
    queue: Histogram,
    first_token: Histogram,
    per_token: Histogram,
    request: Histogram,
}

impl Default for Latencies {
    fn default() -> Self {
        let histogram = |buckets: &[f64]| Histogram::new(buckets.iter().copied());
        Self {
            queue: histogram(WAIT_BUCKETS),
            first_token: histogram(WAIT_BUCKETS),
            per_token: histogram(TOKEN_BUCKETS),
            request: histogram(WAIT_BUCKETS),
        }
    }
}

impl Latencies {
    /// Takes in a request that has just ended.
    pub fn record(&self, outcome: reply::Outcome, timings: &Timings) {
        let observe = |histogram: &Histogram, time: Option<Duration>| {
            if let Some(time) = time {
                histogram.observe(time.as_secs_f64());
            }
        };
        observe(&self.queue, timings.inference_start.map(|start| start - timings.queued));
        observe(&self.first_token, timings.first_token.map(|first| first - timings.arrival));
        observe(&self.per_token, timings.time_per_token);
        let is_whole = outcome == reply::Outcome::Finished;
        observe(&self.request, is_whole.then(|| timings.arrival.elapsed()));
    }

    pub fn register(&self, registry: &mut Registry) {
        for (name, help, histogram) in [
            ("queue_time", "From joining the queue to the first step", &self.queue),
            ("time_to_first_token", "From arrival to the first token", &self.first_token),
            ("time_per_token", "A request's mean gap between tokens", &self.per_token),
            ("request_duration", "From arrival to the end of a whole reply", &self.request),
        ] {
            registry.register(format!("tokenmill_{name}_seconds"), help, histogram.clone());
        }
    }
}

pub fn register_engine(stats: &Stats, registry: &mut Registry) {
    for (name, help, total) in [
        ("prompt_tokens", "Prompt tokens of the choices that have started", stats.prompt_tokens),
        ("cached_tokens", "Prompt tokens that did not need computing", stats.cached_tokens),
        ("disk_restored_tokens", "Tokens read from the disk cache", stats.restored_tokens),
        ("generated_tokens", "Tokens generated", stats.generated_tokens),
        ("draft_tokens", "Tokens drafted", stats.drafted_tokens),
        ("draft_accepted_tokens", "Drafted tokens that were right", stats.accepted_tokens),
        ("preemptions", "Times that a running choice had to make way", stats.preemptions),
    ] {
        registry.register(format!("tokenmill_{name}"), help, ConstCounter::new(total));
    }
    // Gateways balance load by vLLM's names.
    for (name, help, value) in [
        ("vllm:num_requests_waiting", "Choices that wait", stats.waiting as f64),
        ("vllm:num_requests_running", "Choices that take part in steps", stats.running as f64),
        ("vllm:kv_cache_usage_perc", "The share of the cache in use, 0 to 1", stats.cache_usage),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
}

pub fn register_process(registry: &mut Registry) {
    if let Some(bytes) = tokenmill_platform::resident_memory() {
        let help = "The bytes of this process that are in memory";
        registry.register("process_resident_memory_bytes", help, ConstGauge::new(bytes));
    }
}
