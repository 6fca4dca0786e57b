//! Requests, counted by how they ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokenmill_chat::reply;

use super::window::{Tally, Window};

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
