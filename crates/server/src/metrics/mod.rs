//! What the server counts and times, and the names under which Prometheus sees it.

mod latencies;
mod ledger;
mod outcomes;
pub mod replicas;
pub mod series;
pub mod window;

pub use latencies::Latencies;
pub use ledger::Ledger;
pub use outcomes::{Outcome, Outcomes};
