//! How long the context is and how large the cache, given the flags and the memory that is free.

mod room;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use tokenmill_model::{Footprint, PAGE_TOKENS};

use room::check_free;
pub use room::{Allowance, Room, Sharing, UNKNOWN_MEMORY};

/// An encoder's pages take no memory, so it gets more than its running inputs can ever use.
const ENCODER_TOKENS: usize = 1 << 26;
/// Encoded media gets this part of the cache's memory, up to the most.
const MEDIA_SHARES: u64 = 8;
const MAX_MEDIA_BYTES: u64 = 1 << 30;
/// Pages have 32-bit numbers.
const MAX_PAGES: usize = u32::MAX as usize;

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
    pub fn check_context(&self) -> Result<()> {
        let (context, most) = (self.context.unwrap_or(0), self.max_context);
        ensure!(
            context <= most,
            "--ctx {context} is more than the {most} tokens that this model was trained for. Use \
             --ctx {most} or less"
        );
        Ok(())
    }

    /// The caches of all replicas, with windows and states for `covered` of the `tokens`.
    pub fn bytes_for(&self, tokens: usize, covered: usize) -> u64 {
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
        let Demand { trained_context, replicas, .. } = demand;
        demand.check_context()?;
        let has_cache = demand.bytes_for(1, 0) > 0;
        check_free(demand.cache_bytes.filter(|_| has_cache), room.free)?;
        let (cache_bytes, source, remedy) = match demand.cache_bytes {
            Some(bytes) => (bytes, "--cache-memory", "Raise --cache-memory"),
            None => (room.default_cache, room.default_name, "Free some memory"),
        };
        let least = demand.bytes_for(demand.context.unwrap_or(1), 0);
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
