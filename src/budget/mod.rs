//! How long the context is and how large the cache, given the flags and the memory that is free.

#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use indicatif::HumanBytes;
use tokenmill_devices::Needs;
use tokenmill_model::{Footprint, PAGE_TOKENS};

/// Assumed where the system does not say how much memory is free.
pub const UNKNOWN_MEMORY: u64 = 4 << 30;
/// However many models are listed, a default cache is no less than this part of half the memory.
const MAX_SHARES: usize = 4;
/// An encoder's pages take no memory, so it gets more than its running inputs can ever use.
const ENCODER_TOKENS: usize = 1 << 26;
/// Encoded media gets this part of the cache's memory, up to the most.
const MEDIA_SHARES: u64 = 8;
const MAX_MEDIA_BYTES: u64 = 1 << 30;
/// A GPU's cache takes all its memory at once, so by default it has no more than this many contexts,
const MAX_GPU_CONTEXTS: usize = 64;
/// and no more than this part of memory that is also the CPU's.
const HOST_SHARES: u64 = 8;
/// A tenth of the memory is left for the program and its requests. Where that is less than this, they
/// get this, or at most a quarter.
const PROGRAM_BYTES: u64 = 128 << 20;
/// Pages have 32-bit numbers.
const MAX_PAGES: usize = u32::MAX as usize;

pub fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "give a size such as 24MiB, 2GB or 1.5GiB, or bytes")
}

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

    fn within(&self, usable: Option<u64>) -> Option<Allowance> {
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
                "the weights need {}, and models may use only {}. Raise --memory-limit, free \
                 some memory, or use --quant or a smaller model",
                HumanBytes(weight_bytes),
                HumanBytes(self.total),
            )
        })
    }
}

/// The memory beside a model's weights.
#[derive(Clone, Copy)]
pub struct Room {
    free: Option<u64>,
    default_cache: u64,
    /// The default, as it reads in a message.
    default_name: &'static str,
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

fn check_free(cache_bytes: Option<u64>, free: Option<u64>) -> Result<()> {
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

/// What a budget is made from.
#[derive(Clone, Copy)]
pub struct Demand {
    /// `--ctx`.
    pub context: Option<usize>,
    /// `--cache-memory`.
    pub cache_bytes: Option<u64>,
    pub trained_context: usize,
    /// The most that `--ctx` may be.
    pub max_context: usize,
    /// Of the model's cache and the draft model's. An encoder's is empty.
    pub footprints: [Footprint; 2],
    pub has_media: bool,
    /// Each gets an equal cache, which holds a whole context.
    pub replicas: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    /// The most tokens in one prompt and its reply.
    pub context: usize,
    /// The tokens that all sequences of one replica share, in whole pages.
    pub cache_tokens: usize,
    /// Those of them that the pools of windows and states are sized for.
    pub covered_tokens: usize,
    /// For the output of an image or audio encoder.
    pub media_bytes: u64,
    /// What bounds the cache, as it reads in a message.
    pub source: &'static str,
    pub replicas: usize,
}

impl Demand {
    fn bytes_for(&self, tokens: usize, covered: usize) -> u64 {
        let pools = self.footprints.iter().flat_map(|footprint| footprint.bytes(tokens, covered));
        pools.fold(0, u64::saturating_add).saturating_mul(self.replicas as u64)
    }
}

/// The most tokens, in whole pages, that fit. Fewer always fit if more do.
fn most_tokens(fit: impl Fn(usize) -> bool) -> usize {
    let bits = (0..=MAX_PAGES.ilog2()).rev().map(|bit| PAGE_TOKENS << bit);
    bits.fold(0, |tokens, more| if fit(tokens + more) { tokens + more } else { tokens })
}

impl Budget {
    /// Full pages get what the context needs. The rest is divided as conversations of usual length
    /// would use it, and a default context leaves windows and states at least half of that.
    pub fn new(demand: Demand, room: Room) -> Result<Self> {
        let Demand { trained_context, max_context, replicas, .. } = demand;
        let has_cache = demand.bytes_for(1, 0) > 0;
        check_free(demand.cache_bytes.filter(|_| has_cache), room.free)?;
        let (cache_bytes, source, remedy) = match demand.cache_bytes {
            Some(bytes) => (bytes, "--cache-memory", "Raise --cache-memory"),
            None => (room.default_cache, room.default_name, "Free some memory"),
        };
        let least = demand.bytes_for(demand.context.unwrap_or(1).min(max_context), 0);
        let media_bytes = match demand.has_media {
            true => (cache_bytes / MEDIA_SHARES)
                .min(MAX_MEDIA_BYTES)
                .min(cache_bytes.saturating_sub(least)),
            false => 0,
        };
        let fits = |tokens, covered| match has_cache {
            true => demand.bytes_for(tokens, covered) <= cache_bytes - media_bytes,
            false => tokens <= ENCODER_TOKENS,
        };
        let longest = |covered| most_tokens(|tokens| fits(tokens, covered));
        let covered_beside = |context: usize| most_tokens(|it| fits(it.max(context), it));

        let bytes_for = |tokens| HumanBytes(demand.bytes_for(tokens, 0));
        let (for_all, or_fewer) = match replicas {
            1 => (String::new(), ""),
            _ => (format!(" for {replicas} replicas"), ", lower --replicas"),
        };
        let limit = format!("{source} is {}", HumanBytes(cache_bytes));
        let most = longest(0);
        ensure!(
            most > 0,
            "one page of the cache ({PAGE_TOKENS} tokens) needs {}{for_all}, and {limit}. \
             {remedy}{or_fewer}, or use a smaller model",
            bytes_for(1),
        );
        let context = demand.context.unwrap_or(trained_context.min(longest(covered_beside(0) / 2)));
        ensure!(
            context <= max_context,
            "--ctx {context} is more than the {max_context} tokens that this model was trained \
             for. Use --ctx {max_context} or less"
        );
        ensure!(
            context <= most,
            "--ctx {context} needs {} of cache{for_all}, and {limit}. {remedy}{or_fewer}, or use \
             --ctx {most} or less",
            bytes_for(context),
        );
        let covered_tokens = covered_beside(context);
        // Where full pages cost nothing, more of them would only suggest room that is not there.
        let cache_tokens = match demand.footprints.map(|footprint| footprint.page_bytes[0]) {
            [0, 0] => covered_tokens.max(context.next_multiple_of(PAGE_TOKENS)),
            _ => longest(covered_tokens),
        };
        Ok(Self { context, cache_tokens, covered_tokens, media_bytes, source, replicas })
    }

    /// Lowered so that it keeps to `other` too, which is for a part of the cache.
    pub fn within(self, other: Self) -> Self {
        Self {
            context: self.context.min(other.context),
            cache_tokens: self.cache_tokens.min(other.cache_tokens),
            covered_tokens: self.covered_tokens.min(other.covered_tokens),
            source: if other.cache_tokens < self.cache_tokens { other.source } else { self.source },
            ..self
        }
    }

    /// The pages of each kind for one of the demand's models, on one replica.
    pub fn capacity(&self, footprint: Footprint) -> [usize; 3] {
        footprint.capacity(self.cache_tokens, self.covered_tokens)
    }

    /// What the pools of each kind take once they are full, on all replicas together.
    pub fn bytes(&self, footprints: [Footprint; 2]) -> [u64; 3] {
        let [own, draft] = footprints.map(|it| it.bytes(self.cache_tokens, self.covered_tokens));
        [0, 1, 2].map(|kind| (own[kind] + draft[kind]) * self.replicas as u64)
    }
}
