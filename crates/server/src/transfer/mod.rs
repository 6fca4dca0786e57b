//! Prefill and decode on different workers, as `docs/disaggregation.md` specifies it.

mod fetch;
mod fields;
mod held;
mod peers;
mod send;
mod signing;

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokenmill_chat::reply::transfer::Depot;

pub use fields::{DisaggregateInfo, KvTransferParams, Role, Wish, own_host};
use held::Held;
pub use held::{Offer, with_ticket};
pub use peers::Peer;
pub use send::routes;
use signing::SharedKey;

use crate::wire::Protocol;

/// Calls under this are signed, and carry no API key.
pub const PATH_PREFIX: &str = "/transfer/";

/// Where a peer has the prompt of a `P` computed.
fn compute_path<P: Protocol>() -> String {
    format!("{PATH_PREFIX}v1/{}", P::OBJECT)
}

fn held_path(ticket: &str) -> String {
    format!("{PATH_PREFIX}v1/held/{ticket}")
}

#[derive(Clone)]
pub struct TransferSettings {
    key: SharedKey,
    peers: Arc<[Peer]>,
    memory: usize,
    expiry: Duration,
}

impl TransferSettings {
    /// Pages on their way in or out take at most `memory` bytes, and wait for `expiry` at most.
    pub fn new(
        key: &str,
        peers: Vec<Peer>,
        memory: usize,
        expiry: Duration,
    ) -> Result<Self, String> {
        Ok(Self { key: SharedKey::new(key)?, peers: peers.into(), memory, expiry })
    }
}

/// How the fetching of a request's pages ended.
#[derive(Clone, Copy)]
enum Outcome {
    Complete,
    Unlisted,
    /// The peer answered, but with no pages.
    Refused,
    Failed,
    Cancelled,
}

impl Outcome {
    const ALL: [Self; 5] =
        [Self::Complete, Self::Unlisted, Self::Refused, Self::Failed, Self::Cancelled];

    fn labels(self) -> [(&'static str, &'static str); 1] {
        [("outcome", ["complete", "unlisted", "refused", "failed", "cancelled"][self as usize])]
    }
}

pub struct Transfers {
    settings: Option<TransferSettings>,
    depot: Arc<Depot>,
    held: Held,
    outcomes: Family<[(&'static str, &'static str); 1], Counter>,
    sent_bytes: Counter,
    received_bytes: Counter,
}

impl Transfers {
    pub fn new(settings: Option<TransferSettings>) -> Arc<Self> {
        let depot = Depot::new(settings.as_ref().map_or(0, |settings| settings.memory));
        let (held, outcomes, sent_bytes, received_bytes) = Default::default();
        let transfers = Self { settings, depot, held, outcomes, sent_bytes, received_bytes };
        // `rate` misses the first increase of a series that did not start at zero.
        for outcome in Outcome::ALL {
            transfers.outcomes.get_or_create_owned(&outcome.labels());
        }
        Arc::new(transfers)
    }

    fn count(&self, outcome: Outcome) {
        self.outcomes.get_or_create(&outcome.labels()).inc();
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("tokenmill");
        let (tokens, held) = (self.depot.received_tokens(), self.held.len() as i64);
        registry.register("transfers", "Requests that named a peer", self.outcomes.clone());
        let help = "Prompt tokens that a peer's pages saved computing";
        registry.register("transfer_received_tokens", help, ConstCounter::new(tokens));
        registry.register("transfer_sent_bytes", "Pages sent to peers", self.sent_bytes.clone());
        registry.register("transfer_received_bytes", "Pages received", self.received_bytes.clone());
        let help = "Requests whose pages wait to be fetched";
        registry.register("transfers_held", help, ConstGauge::new(held));
    }
}
