//! Several schedulers for one model, each on its own thread.
//!
//! The fleet records which submission is on which replica. Its lock is never held during a step,
//! so whatever a replica does, its submissions can be ended or moved.

mod census;
mod crew;
mod fleet;
mod health;
mod order;
mod placement;
mod replica;
mod shadow;

use std::time::Duration;

pub(crate) use crew::Crew;
pub(crate) use order::Order;
pub(crate) use replica::Spec;

use crate::Stats;

#[derive(Clone, Copy, Debug)]
pub struct ReplicaOptions {
    pub count: usize,
    pub placement: Placement,
    /// A replica that has work and shows no progress for this long is given up and started again.
    pub hang_timeout: Option<Duration>,
    /// The wait after a second failure in a row. It doubles with each further one, up to a minute.
    pub restart_delay: Duration,
}

impl Default for ReplicaOptions {
    fn default() -> Self {
        let restart_delay = Duration::from_secs(1);
        Self { count: 1, placement: Placement::Prefix, hang_timeout: None, restart_delay }
    }
}

/// Where a submission goes if it prefers no replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// To the replica that holds its prefix, unless the wait there outweighs computing it again.
    Prefix,
    RoundRobin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Jobs wait for it if no other is healthy.
    Restarting,
    /// A restart has failed or hangs. More are tried.
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplicaStatus {
    pub health: Health,
    /// Whether it is healthy and among the active ones.
    pub takes_work: bool,
    pub restarts: u64,
    /// Jobs that were taken off it, to go on, when it failed or hung.
    pub rescued_jobs: u64,
    /// The totals outlast restarts.
    pub stats: Stats,
}
