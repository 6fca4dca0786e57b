//! Prometheus series for each model, and for the process.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokenmill_chat::reply::Stats;

use super::Latencies;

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
