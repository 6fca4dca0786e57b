//! `--replicas`, and how requests are placed on them.

use std::time::Duration;

use tokenmill_engine::{Placement, ReplicaOptions};

use crate::values::{one_to, seconds};

/// Far more than any machine has use for, so that a slip of the finger starts no million threads.
const MAX_REPLICAS: usize = 256;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Replicas")]
pub struct ReplicaArgs {
    /// Engines that serve each model side by side, dividing --threads and --cache-memory [default:
    /// one for each GPU that holds the model, or 1]
    #[arg(long, value_name = "N", value_parser = one_to(MAX_REPLICAS))]
    pub replicas: Option<usize>,
    /// Which replica takes a request: the one that holds its prefix, or each in turn
    #[arg(long, value_name = "POLICY", ignore_case = true, default_value = "prefix")]
    placement: Policy,
    /// Restart a replica that makes no progress for this long; 0 never does
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    hang_timeout: Duration,
}

impl ReplicaArgs {
    /// Their count is for each loaded model to fill in, by the devices that it is on.
    pub fn options(&self) -> ReplicaOptions {
        let placement = match self.placement {
            Policy::Prefix => Placement::Prefix,
            Policy::RoundRobin => Placement::RoundRobin,
        };
        let hang_timeout = Some(self.hang_timeout).filter(|timeout| !timeout.is_zero());
        ReplicaOptions { placement, hang_timeout, ..Default::default() }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    Prefix,
    RoundRobin,
}
