//! Throughput, latency percentiles and failures of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::Outcome;
use super::stream::Reply;
use crate::commands::report::labelled;

/// What was asked for.
#[derive(Default, Serialize)]
pub struct Workload {
    pub url: String,
    pub model: String,
    pub users: usize,
    pub requests: usize,
    pub prompt_tokens: usize,
    pub shared_prefix: usize,
    pub output_tokens: usize,
}

/// Tokens and latencies are those of the requests that succeeded.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    workload: Workload,
    seconds: f64,
    succeeded: usize,
    failures: BTreeMap<String, Failures>,
    replies_without_usage: usize,
    total_prompt_tokens: Option<u64>,
    total_cached_tokens: Option<u64>,
    total_output_tokens: u64,
    requests_per_second: f64,
    prompt_tokens_per_second: Option<f64>,
    output_tokens_per_second: f64,
    first_token_seconds: Option<Percentiles>,
    between_tokens_seconds: Option<Percentiles>,
    request_seconds: Option<Percentiles>,
}

#[derive(Serialize)]
struct Failures {
    count: usize,
    example: String,
}

#[derive(Debug, PartialEq, Serialize)]
struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    max: f64,
}

impl Percentiles {
    /// By nearest rank, so each is a time that was measured.
    fn of(times: impl Iterator<Item = Duration>) -> Option<Self> {
        let mut times: Vec<_> = times.collect();
        times.sort_unstable();
        let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64();
        (!times.is_empty()).then(|| Self { p50: at(50), p90: at(90), p99: at(99), max: at(100) })
    }
}

/// The counts come from the server, so they may be anything.
fn add(total: u64, count: Option<u64>) -> Option<u64> {
    Some(total.saturating_add(count?))
}

impl Report {
    pub fn new(workload: Workload, outcomes: Vec<Outcome>, elapsed: Duration) -> Self {
        let (mut replies, mut failures) = (Vec::<Reply>::new(), BTreeMap::new());
        for outcome in outcomes {
            match outcome {
                Ok(reply) => replies.push(reply),
                Err(failure) => {
                    let first = Failures { count: 0, example: failure.detail };
                    failures.entry(failure.cause).or_insert(first).count += 1;
                }
            }
        }
        let prompt = replies.iter().map(|reply| Some(reply.usage?.prompt)).try_fold(0, add);
        let output = replies
            .iter()
            .map(|reply| reply.usage.map_or(reply.arrivals.len() as u64, |usage| usage.output))
            .fold(0, u64::saturating_add);
        let cached = replies.iter().filter_map(|reply| reply.usage?.cached);
        let first_tokens = replies.iter().filter_map(|reply| reply.arrivals.first().copied());
        let neighbours = replies.iter().flat_map(|reply| reply.arrivals.windows(2));
        let seconds = elapsed.as_secs_f64();
        Self {
            workload,
            seconds,
            succeeded: replies.len(),
            failures,
            replies_without_usage: replies.iter().filter(|reply| reply.usage.is_none()).count(),
            total_prompt_tokens: prompt,
            total_cached_tokens: cached.reduce(u64::saturating_add),
            total_output_tokens: output,
            requests_per_second: replies.len() as f64 / seconds,
            prompt_tokens_per_second: prompt.map(|tokens| tokens as f64 / seconds),
            output_tokens_per_second: output as f64 / seconds,
            first_token_seconds: Percentiles::of(first_tokens),
            between_tokens_seconds: Percentiles::of(neighbours.map(|pair| pair[1] - pair[0])),
            request_seconds: Percentiles::of(replies.iter().map(|reply| reply.ended)),
        }
    }

    pub fn table(&self) -> String {
        let Self { succeeded, seconds, requests_per_second, .. } = self;
        let Workload { url, model, users, requests, .. } = &self.workload;
        let outcome = format!("{succeeded} of {requests} succeeded in {seconds:.2} s");
        let mut rows = vec![
            ("Server", format!("{url} ({model})")),
            ("Users", users.to_string()),
            ("Requests", format!("{outcome} ({requests_per_second:.2} per second)")),
        ];
        for (cause, Failures { count, example }) in &self.failures {
            rows.push(("Failed", format!("{count} x {cause}: {example}")));
        }
        if self.succeeded > 0 {
            rows.extend([("Prompt", self.prompt_row()), ("Output", self.output_row())]);
            let headings = ["p50", "p90", "p99", "max"].map(|name| format!("{name:>10}"));
            rows.push(("Milliseconds", headings.concat()));
        }
        for (name, percentiles) in [
            ("First token", &self.first_token_seconds),
            ("Between tokens", &self.between_tokens_seconds),
            ("Whole request", &self.request_seconds),
        ] {
            if let Some(Percentiles { p50, p90, p99, max }) = percentiles {
                let cells = [p50, p90, p99, max].map(|time| format!("{:>10.1}", time * 1000.0));
                rows.push((name, cells.concat()));
            }
        }
        labelled(rows)
    }

    fn prompt_row(&self) -> String {
        let Some(total) = self.total_prompt_tokens else {
            return "not known, because the server sent no usage".into();
        };
        let cached = self.total_cached_tokens.map(|cached| format!(", {cached} cached in all"));
        self.tokens(total) + &cached.unwrap_or_default()
    }

    fn output_row(&self) -> String {
        let tokens = self.tokens(self.total_output_tokens);
        match self.replies_without_usage {
            0 => tokens,
            count => format!("{tokens}; counted as chunks in {count} replies without usage"),
        }
    }

    fn tokens(&self, total: u64) -> String {
        let (rate, mean) = (total as f64 / self.seconds, total as f64 / self.succeeded as f64);
        format!("{rate:.1} tok/s, {mean:.1} tokens per request")
    }
}

#[cfg(test)]
mod tests {
    use super::super::stream::Usage;
    use super::*;

    #[test]
    fn percentiles_are_nearest_ranks() {
        let of = |count| Percentiles::of((1..=count).rev().map(Duration::from_secs));
        assert_eq!(of(200), Some(Percentiles { p50: 100.0, p90: 180.0, p99: 198.0, max: 200.0 }));
        assert_eq!(of(3), Some(Percentiles { p50: 2.0, p90: 3.0, p99: 3.0, max: 3.0 }));
        assert_eq!(of(0), None);
    }

    #[test]
    fn usage_is_preferred_to_chunks_and_gaps_stay_within_a_reply() {
        let reply = |arrivals: [u64; 2], usage| {
            let arrivals = arrivals.map(Duration::from_secs).to_vec();
            Ok(Reply { arrivals, ended: Duration::from_secs(9), usage })
        };
        let usage = Usage { prompt: 5, cached: None, output: 8 };
        let outcomes = vec![reply([1, 2], Some(usage)), reply([6, 8], None)];
        let report = Report::new(Workload::default(), outcomes, Duration::from_secs(10));
        assert_eq!((report.output_tokens_per_second, report.requests_per_second), (1.0, 0.2));
        assert_eq!((report.replies_without_usage, report.total_prompt_tokens), (1, None));
        assert_eq!(report.first_token_seconds.unwrap().max, 6.0);
        assert_eq!(report.between_tokens_seconds.unwrap().max, 2.0);
    }
}
