//! How much memory a model's cache may have: alone, beside other models, or on a GPU.

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use tokenmill_devices::Needs;
use tokenmill_model::PAGE_TOKENS;

use super::Demand;

/// Assumed where the system does not say how much memory is free.
pub const UNKNOWN_MEMORY: u64 = 4 << 30;
/// However many models are listed, a default cache is no less than this part of half the memory.
const MAX_SHARES: usize = 4;
/// A GPU's cache takes all its memory at once, so by default it has no more than this many contexts,
const MAX_GPU_CONTEXTS: usize = 64;
/// and no more than this part of memory that is also the CPU's.
const HOST_SHARES: u64 = 8;
/// A tenth of the memory is left for the program and its requests. Where that is less than this, they
/// get this, or at most a quarter.
const PROGRAM_BYTES: u64 = 128 << 20;

/// How many models use the memory, and `--memory-limit`.
pub struct Sharing {
    pub models: usize,
    pub limit: Option<u64>,
    /// What pages on their way to or from other workers may take.
    pub transfer_bytes: u64,
}

/// The memory that a model must share with others, or that the operator has limited.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// For the weights, caches and media of all loaded models.
    pub total: u64,
    /// The default size of a cache.
    share: u64,
}

impl Sharing {
    /// `None` for a lone model with no limit, which just takes from what is free.
    pub fn allowance(&self) -> Option<Allowance> {
        // What this process holds is the models' own.
        let held = tokenmill_platform::resident_memory().unwrap_or(0);
        self.within(tokenmill_platform::available_memory().map(|free| free + held))
    }

    pub(super) fn within(&self, usable: Option<u64>) -> Option<Allowance> {
        let whole = self.limit.into_iter().chain(usable).min().unwrap_or(UNKNOWN_MEMORY);
        let for_program = (whole / 10).max(PROGRAM_BYTES.min(whole / 4));
        let total = (whole - for_program).saturating_sub(self.transfer_bytes);
        match (self.models, self.limit) {
            (1, None) => None,
            (1, Some(_)) => Some(Allowance { total, share: total }),
            (models, _) => {
                Some(Allowance { total, share: total / 2 / models.min(MAX_SHARES) as u64 })
            }
        }
    }
}

impl Allowance {
    /// What a model with these weights and this `--cache-memory` will probably take.
    pub fn expect(self, weight_bytes: u64, cache_bytes: Option<u64>) -> Result<u64> {
        let left = self.left_by(weight_bytes)?;
        check_free(cache_bytes, Some(left))?;
        Ok(weight_bytes + cache_bytes.unwrap_or(self.share.min(left)))
    }

    /// What a model's media may be fitted to, when its weights and a cache of given size are `taken`.
    /// One model among several must not crowd the others out.
    pub fn for_media(self, taken: u64) -> u64 {
        self.total.saturating_sub(taken).min(self.share.saturating_mul(2))
    }

    fn left_by(self, weight_bytes: u64) -> Result<u64> {
        self.total.checked_sub(weight_bytes).with_context(|| {
            format!(
                "the weights need {}, and models may use only {} beside the program itself. Raise \
                 --memory-limit, free some memory, or use --quant or a smaller model",
                HumanBytes(weight_bytes),
                HumanBytes(self.total),
            )
        })
    }
}

/// The memory beside a model's weights.
#[derive(Clone, Copy)]
pub struct Room {
    pub(super) free: Option<u64>,
    pub(super) default_cache: u64,
    /// The default, as it reads in a message.
    pub(super) default_name: &'static str,
}

impl Room {
    /// The cache gets half of what is `free`. It touches that only as it fills.
    pub fn alone(free: Option<u64>) -> Self {
        let default_cache = free.unwrap_or(UNKNOWN_MEMORY) / 2;
        Self { free, default_cache, default_name: "half of the free memory" }
    }

    /// The cache gets its share, or more if `--ctx` needs it.
    pub fn shared(allowance: Allowance, weight_bytes: u64, demand: Demand) -> Result<Self> {
        let free = allowance.left_by(weight_bytes)?;
        let context = demand.context.map_or(1, |tokens| tokens.min(demand.max_context));
        let default_cache = allowance.share.max(demand.bytes_for(context, 0)).min(free);
        Ok(Self { free: Some(free), default_cache, default_name: "its share of the memory" })
    }

    /// The cache gets half of what is `free`, or more if the context that was planned for needs it.
    pub fn on_gpu(free: u64, is_on_host: bool, demand: Demand) -> Self {
        let context = demand.context.unwrap_or(demand.trained_context).min(demand.max_context);
        let least = demand.context.map_or(context.min(Needs::LEAST_CONTEXT), |_| context);
        let most = context.next_multiple_of(PAGE_TOKENS).saturating_mul(MAX_GPU_CONTEXTS);
        let share =
            (free / if is_on_host { HOST_SHARES } else { 2 }).min(demand.bytes_for(most, most));
        let default_cache = share.max(demand.bytes_for(least, 0)).min(free);
        Self { free: Some(free), default_cache, default_name: "its share of the GPU's memory" }
    }

    /// With all that is free for the cache.
    pub fn whole(self) -> Self {
        let default_cache = self.free.unwrap_or(UNKNOWN_MEMORY);
        Self { default_cache, default_name: "the device's free memory", ..self }
    }
}

pub(super) fn check_free(cache_bytes: Option<u64>, free: Option<u64>) -> Result<()> {
    if let Some((asked, free)) = cache_bytes.zip(free) {
        ensure!(
            asked <= free,
            "--cache-memory is {}, and only {} is free after loading the weights. Lower it, or \
             leave it out",
            HumanBytes(asked),
            HumanBytes(free),
        );
    }
    Ok(())
}
