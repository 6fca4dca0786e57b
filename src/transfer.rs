//! `--transfer-key`, and the peers with which pages are exchanged.

use std::time::Duration;

use anyhow::{Error, Result};
use indicatif::HumanBytes;
use tokenmill_server::{Peer, TransferSettings};

use crate::budget::size;
use crate::config::seconds;
use crate::terminal::warn;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Disaggregation")]
pub struct TransferArgs {
    /// A secret of at least 16 bytes; workers that share it can compute prompts for each other
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    transfer_key: Option<String>,
    /// A worker that pages may be fetched from: an address, a network or a name; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    transfer_peer: Vec<Peer>,
    /// Most memory for pages on their way in or out, beside the cache
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    transfer_memory: u64,
    /// How long pages are held for another worker to fetch
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = expiry)]
    transfer_expiry: Duration,
}

fn expiry(text: &str) -> Result<Duration, &'static str> {
    seconds(text).ok().filter(|time| !time.is_zero()).ok_or("give a number of seconds above 0")
}

impl TransferArgs {
    pub fn is_on(&self) -> bool {
        self.transfer_key.is_some()
    }

    pub fn settings(&self) -> Result<Option<TransferSettings>> {
        let memory = self.transfer_memory.try_into().unwrap_or(usize::MAX);
        let (peers, expiry) = (self.transfer_peer.clone(), self.transfer_expiry);
        let settings =
            self.transfer_key.as_ref().map(|key| TransferSettings::new(key, peers, memory, expiry));
        settings.transpose().map_err(Error::msg)
    }

    /// Both are only upper limits, which a small model may never reach, so this refuses nothing.
    pub fn warn_if_short(&self, cache_bytes: u64) {
        if let Some(free) = tokenmill_platform::available_memory()
            && self.is_on()
            && cache_bytes.saturating_add(self.transfer_memory) > free
        {
            warn(format_args!(
                "the cache may take {} and transfers {}, and only {} is free. Lower --cache-memory \
                 or --transfer-memory",
                HumanBytes(cache_bytes),
                HumanBytes(self.transfer_memory),
                HumanBytes(free),
            ));
        }
    }
}
