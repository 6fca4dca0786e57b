//! `--transfer-key`, and the peers with which pages are exchanged.

use std::time::Duration;

use anyhow::{Error, Result};
use indicatif::HumanBytes;
use tokenmill_server::{Peer, TransferSettings};

use crate::terminal::warn;
use crate::values::{seconds, size};

const DEFAULT_BYTES: u64 = 1 << 30;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Disaggregation")]
pub struct TransferArgs {
    /// A secret of at least 16 bytes; workers that share it can compute prompts for each other
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    transfer_key: Option<String>,
    /// A worker that pages may be fetched from: an address, a network or a name; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    transfer_peer: Vec<Peer>,
    /// Most memory for pages on their way in or out, beside the cache [default: 1GiB, or an eighth of --memory-limit if less]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    transfer_memory: Option<u64>,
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

    /// What transfers may take of `--memory-limit`.
    pub fn bytes(&self, limit: Option<u64>) -> u64 {
        let default = limit.map_or(DEFAULT_BYTES, |limit| DEFAULT_BYTES.min(limit / 8));
        if self.is_on() { self.transfer_memory.unwrap_or(default) } else { 0 }
    }

    pub fn settings(&self, limit: Option<u64>) -> Result<Option<TransferSettings>> {
        let memory = self.bytes(limit).try_into().unwrap_or(usize::MAX);
        let (peers, expiry) = (self.transfer_peer.clone(), self.transfer_expiry);
        let settings =
            self.transfer_key.as_ref().map(|key| TransferSettings::new(key, peers, memory, expiry));
        settings.transpose().map_err(Error::msg)
    }

    /// Both are only upper limits, which a small model may never reach, so this refuses nothing.
    pub fn warn_if_short(&self, cache_bytes: u64, own_bytes: u64) {
        if let Some(free) = tokenmill_platform::available_memory()
            && self.is_on()
            && cache_bytes.saturating_add(own_bytes) > free
        {
            warn(format_args!(
                "the cache may take {} and transfers {}, and only {} is free. Lower --cache-memory \
                 or --transfer-memory",
                HumanBytes(cache_bytes),
                HumanBytes(own_bytes),
                HumanBytes(free),
            ));
        }
    }
}
