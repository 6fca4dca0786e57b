//! What the server counts and times, and the names under which Prometheus sees it.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokenmill_chat::reply::{self, Stats, Timings};

use crate::window::{Tally, Window};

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
    pub const ALL: [Self; 5] =
        [Self::Success, Self::ClientError, Self::Rejected, Self::Cancelled, Self::Failed];

    /// One request that ended like this after `duration`.
    pub fn tally(self, duration: Duration) -> Tally {
        let one = Tally { requests: 1, ..Tally::default() };
        match self {
            Self::Success => Tally { successes: 1, latency_seconds: duration.as_secs_f64(), ..one },
            Self::ClientError | Self::Rejected | Self::Failed => Tally { failures: 1, ..one },
            Self::Cancelled => one,
        }
    }

    pub fn labels(self) -> OutcomeLabels {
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
            reply::Outcome::Unsatisfiable => Self::ClientError,
            reply::Outcome::Rejected => Self::Rejected,
            reply::Outcome::Failed => Self::Failed,
        }
    }
}

type OutcomeLabels = [(&'static str, &'static str); 1];

/// Requests by outcome, for the whole server, since a refused one may name no model. Clones share
/// their counts.
#[derive(Clone)]
pub struct Outcomes {
    totals: Family<OutcomeLabels, Counter>,
    recent: Arc<Window>,
}

impl Default for Outcomes {
    fn default() -> Self {
        let family = Family::<OutcomeLabels, Counter>::default();
        // `rate` misses the first increase of a series that did not start at zero.
        for outcome in Outcome::ALL {
            family.get_or_create_owned(&outcome.labels());
        }
        Self { totals: family, recent: Arc::default() }
    }
}

impl Outcomes {
    pub fn count(&self, outcome: Outcome) {
        // Durations are kept for each replica.
        self.recent.add(Instant::now(), outcome.tally(Duration::ZERO));
        self.totals.get_or_create(&outcome.labels()).inc();
    }

    pub fn recent(&self, now: Instant) -> Tally {
        self.recent.total(now)
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("tokenmill_requests", "Requests that have ended", self.totals.clone());
    }
}

/// The histograms of one model. Clones share their counts.
#[derive(Clone)]
pub struct Latencies {
    queue: Histogram,
    tokens: TokenTimes,
    request: Histogram,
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

pub const MODEL_LABEL: &str = "model_name";

pub type Labels = Vec<(&'static str, String)>;

/// All the series of one metric, since Prometheus refuses a name that is declared twice.
#[derive(Debug)]
pub struct Series<M>(pub Vec<(Labels, M)>);

impl<M: EncodeMetric> EncodeMetric for Series<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        self.0.first().map_or(MetricType::Unknown, |(_, metric)| metric.metric_type())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn by_model<T, M>(models: &[(String, T)], metric: impl Fn(&T) -> M) -> Series<M> {
    Series(models.iter().map(|(id, it)| (vec![(MODEL_LABEL, id.clone())], metric(it))).collect())
}

pub fn register_latencies(models: &[(String, Latencies)], registry: &mut Registry) {
    let mut add = |name: &str, help: &str, pick: fn(&Latencies) -> &Histogram| {
        let histograms = by_model(models, |latencies| pick(latencies).clone());
        registry.register(format!("tokenmill_{name}_seconds"), help, histograms);
    };
    add("queue_time", "From joining the queue to the first step", |it| &it.queue);
    add("time_to_first_token", "From arrival to the first token", |it| &it.tokens.first_token);
    add("time_per_token", "A request's mean gap between tokens", |it| &it.tokens.per_token);
    add("request_duration", "From arrival to the end of a whole reply", |it| &it.request);
}

pub fn register_engines(models: &[(String, Stats)], registry: &mut Registry) {
    let mut count = |name: &str, help: &str, total: fn(&Stats) -> u64| {
        let counters = by_model(models, |stats| ConstCounter::new(total(stats)));
        registry.register(format!("tokenmill_{name}"), help, counters);
    };
    count("prompt_tokens", "Tokens of the prompts that have started", |it| it.prompt_tokens);
    count("cached_tokens", "Prompt tokens that did not need computing", |it| it.cached_tokens);
    count("disk_restored_tokens", "Tokens read from the disk cache", |it| it.restored_tokens);
    count("generated_tokens", "Tokens generated", |it| it.generated_tokens);
    count("draft_tokens", "Tokens drafted", |it| it.drafted_tokens);
    count("draft_accepted_tokens", "Drafted tokens that were right", |it| it.accepted_tokens);
    count("preemptions", "Times that a running choice had to make way", |it| it.preemptions);

    // Gateways balance load by vLLM's names.
    let mut gauge = |name: &str, help: &str, value: fn(&Stats) -> f64| {
        let gauges = by_model(models, |stats| ConstGauge::new(value(stats)));
        registry.register(format!("vllm:{name}"), help, gauges);
    };
    gauge("num_requests_waiting", "Choices that wait", |it| it.waiting as f64);
    gauge("num_requests_running", "Choices that take part in steps", |it| it.running as f64);
    gauge("kv_cache_usage_perc", "The share of the cache in use, 0 to 1", |it| it.cache_usage);
}

pub fn register_encoders(models: &[(String, u64)], registry: &mut Registry) {
    let help =
        "Tokens of images, video and audio that were encoded, rather than found in the cache";
    let counters = by_model(models, |&tokens| ConstCounter::new(tokens));
    registry.register("tokenmill_media_encoded_tokens", help, counters);
}

pub fn register_process(registry: &mut Registry) {
    if let Some(bytes) = tokenmill_platform::resident_memory() {
        let help = "The bytes of this process that are in memory";
        registry.register("process_resident_memory_bytes", help, ConstGauge::new(bytes));
    }
}
