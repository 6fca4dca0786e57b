//! Prometheus series for each replica.
//!
//! They have names of their own, since gateways expect one series for each model under vLLM's.

use std::sync::Arc;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokenmill_chat::reply::{Health, ReplicaStatus};

use super::Outcome;
use super::latencies::TokenTimes;
use super::ledger::Account;
use super::series::{Labels, MODEL_LABEL, Series};

pub struct Reading {
    pub model: String,
    pub replica: usize,
    pub status: ReplicaStatus,
    pub account: Arc<Account>,
    pub times: TokenTimes,
}

impl Reading {
    fn labels(&self) -> Labels {
        vec![(MODEL_LABEL, self.model.clone()), ("replica", self.replica.to_string())]
    }
}

fn by_replica<M>(readings: &[Reading], metric: impl Fn(&ReplicaStatus) -> M) -> Series<M> {
    Series(readings.iter().map(|reading| (reading.labels(), metric(&reading.status))).collect())
}

pub fn register(readings: &[Reading], registry: &mut Registry) {
    let registry = registry.sub_registry_with_prefix("tokenmill_replica");
    let mut gauge = |name: &str, help: &str, value: fn(&ReplicaStatus) -> f64| {
        registry.register(name, help, by_replica(readings, |it| ConstGauge::new(value(it))));
    };
    gauge("up", "1 if it is healthy", |it| (it.health == Health::Healthy).into());
    gauge("takes_work", "1 if new requests may go to it", |it| it.takes_work.into());
    gauge("waiting", "Choices that wait", |it| it.stats.waiting as f64);
    gauge("running", "Choices that take part in steps", |it| it.stats.running as f64);
    gauge("cache_usage_ratio", "The share of its cache in use", |it| it.stats.cache_usage);
    gauge("cache_bytes", "The part of its cache that is filled", |it| it.stats.cache_bytes as f64);
    gauge("cache_capacity_bytes", "Its whole cache", |it| it.stats.cache_capacity_bytes as f64);

    let mut count = |name: &str, help: &str, total: fn(&ReplicaStatus) -> u64| {
        registry.register(name, help, by_replica(readings, |it| ConstCounter::new(total(it))));
    };
    count("restarts", "Times that it was started again", |it| it.restarts);
    count("rescued_choices", "Choices taken off it when it failed or hung", |it| it.rescued_jobs);
    count("prompt_tokens", "Tokens of the prompts that have started", |it| it.stats.prompt_tokens);
    count("cached_tokens", "Prompt tokens that it found cached", |it| it.stats.cached_tokens);
    count("generated_tokens", "Tokens generated", |it| it.stats.generated_tokens);

    let busy = by_replica(readings, |it| ConstCounter::new(it.stats.busy_seconds));
    registry.register("busy_seconds", "Time spent in steps", busy);

    let mut time = |name: &str, help: &str, pick: fn(&TokenTimes) -> &Histogram| {
        let histograms = readings.iter().map(|it| (it.labels(), pick(&it.times).clone()));
        registry.register(name, help, Series(histograms.collect()));
    };
    time("time_to_first_token_seconds", "From arrival to the first token", |it| &it.first_token);
    time("time_per_token_seconds", "A request's mean gap between tokens", |it| &it.per_token);

    let ended = readings.iter().flat_map(|reading| {
        Outcome::ALL.map(|outcome| {
            let mut labels = reading.labels();
            labels.extend(outcome.labels().map(|(name, value)| (name, value.into())));
            (labels, ConstCounter::new(reading.account.ended(outcome)))
        })
    });
    registry.register("requests", "Requests that have ended on it", Series(ended.collect()));
}
