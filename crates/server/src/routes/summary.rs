//! The JSON form of `/metrics`, in the distributed API's words: each replica is a "gpu".

use std::time::Instant;

use serde::Serialize;
use utoipa::ToSchema;

use crate::metrics::window::{PERIOD, Tally};
use crate::models::Listing;
use crate::stamps::unix_time;
use crate::state::State;

/// The last five minutes. An average of nothing is 0.
#[derive(Serialize, ToSchema)]
pub struct MetricsSummary {
    period_seconds: u64,
    /// Unix time.
    timestamp: u64,
    /// The replicas of the models that are loaded.
    total_gpus: usize,
    /// Generation requests that have ended, cancelled ones included.
    total_requests: u64,
    total_success: u64,
    /// Those that got an error, through anybody's fault.
    total_failed: u64,
    /// Prompt tokens and generated tokens.
    total_tokens_processed: u64,
    system_avg_latency_ms: f64,
    system_avg_utilization_percent: f64,
    system_error_rate_percent: f64,
    gpu_summaries: Vec<ReplicaSummary>,
}

/// One replica. Its requests are those that ended on it.
#[derive(Serialize, ToSchema)]
struct ReplicaSummary {
    /// `replica` times the number of models configured, plus the model's place among them.
    gpu_id: usize,
    model: String,
    /// What `gpu_preference` names.
    replica: usize,
    requests_total: Figure,
    requests_success: Figure,
    requests_failed: Figure,
    /// From arrival to the end of a whole reply.
    avg_latency_ms: Figure,
    /// The share of the time that was spent in steps.
    avg_utilization_percent: Figure,
    /// The resident memory of the whole process, in MiB.
    avg_memory_used_mb: Figure,
    /// Choices in a step.
    avg_batch_size: Figure,
    tokens_processed: Figure,
    tokens_generated: Figure,
}

/// For an `avg_` figure, the number of measurements and their mean. For the others, the total and
/// the rate per second.
#[derive(Serialize, ToSchema)]
struct Figure {
    count: u64,
    avg: f64,
}

impl MetricsSummary {
    pub fn new(state: &State) -> Self {
        state.read_engines();
        let now = Instant::now();
        let seconds = (now - state.started).min(PERIOD).as_secs_f64();
        let (mut all, mut gpu_summaries) = (Tally::default(), Vec::new());
        let listings = state.models.list();
        for (place, Listing { id, .. }) in listings.iter().enumerate() {
            let ledger = &state.slot(id).ledger;
            all += ledger.recent(now);
            let count = state.models.loaded(id).map_or(0, |it| it.engine().replicas().len());
            gpu_summaries.extend((0..count).map(|replica| {
                // Unlike a running number, this stays the same as models come and go.
                let gpu_id = replica * listings.len() + place;
                let tally = ledger.account(replica).recent.total(now);
                ReplicaSummary::new(gpu_id, id.clone(), replica, &tally, seconds)
            }));
        }
        let Tally { requests, successes, failures, .. } = state.outcomes.recent(now);
        Self {
            period_seconds: PERIOD.as_secs(),
            timestamp: unix_time(),
            total_gpus: gpu_summaries.len(),
            total_requests: requests,
            total_success: successes,
            total_failed: failures,
            total_tokens_processed: all.prompt_tokens + all.generated_tokens,
            system_avg_latency_ms: latency(&all).avg,
            system_avg_utilization_percent: utilization(&all).avg,
            system_error_rate_percent: ratio(100.0 * failures as f64, requests as f64),
            gpu_summaries,
        }
    }
}

impl ReplicaSummary {
    fn new(gpu_id: usize, model: String, replica: usize, tally: &Tally, seconds: f64) -> Self {
        let rate = |count| Figure { count, avg: ratio(count as f64, seconds) };
        let mebibytes = tally.memory_bytes as f64 / f64::from(1 << 20);
        Self {
            gpu_id,
            model,
            replica,
            requests_total: rate(tally.requests),
            requests_success: rate(tally.successes),
            requests_failed: rate(tally.failures),
            avg_latency_ms: latency(tally),
            avg_utilization_percent: utilization(tally),
            avg_memory_used_mb: mean(mebibytes, tally.memory_readings),
            avg_batch_size: mean(tally.step_jobs as f64, tally.steps),
            tokens_processed: rate(tally.prompt_tokens + tally.generated_tokens),
            tokens_generated: rate(tally.generated_tokens),
        }
    }
}

fn latency(tally: &Tally) -> Figure {
    mean(1000.0 * tally.latency_seconds, tally.successes)
}

fn utilization(tally: &Tally) -> Figure {
    // A step counts when it ends, and may have begun before the period did.
    let share = ratio(tally.busy_seconds, tally.read_seconds).min(1.0);
    Figure { count: tally.readings, avg: 100.0 * share }
}

fn mean(sum: f64, count: u64) -> Figure {
    Figure { count, avg: ratio(sum, count as f64) }
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
