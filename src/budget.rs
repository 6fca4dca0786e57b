//! How long the context is and how large the cache, given the flags and the memory that is free.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use indicatif::HumanBytes;
use tokenmill_model::{Footprint, PAGE_TOKENS};

/// Assumed where the system does not say how much memory is free.
const UNKNOWN_MEMORY: u64 = 4 << 30;
/// However many models are listed, a default cache is no less than this part of half the memory.
const MAX_SHARES: usize = 4;
/// An encoder's pages take no memory, so it gets more than its running inputs can ever use.
const ENCODER_TOKENS: usize = 1 << 26;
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
}

/// The memory that a model must share with others, or that the operator has limited.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// For the weights and caches of all loaded models.
    pub total: u64,
    /// The default size of a cache.
    share: u64,
}

impl Sharing {
    /// `None` for a lone model with no limit, which just takes from what is free.
    pub fn allowance(&self) -> Option<Allowance> {
        // What this process holds is the models' own. A tenth is left for everything else.
        let held = tokenmill_platform::resident_memory().unwrap_or(0);
        self.within(tokenmill_platform::available_memory().map(|free| (free + held) / 10 * 9))
    }

    fn within(&self, usable: Option<u64>) -> Option<Allowance> {
        let total = self.limit.into_iter().chain(usable).min().unwrap_or(UNKNOWN_MEMORY);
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    /// The most tokens in one prompt and its reply.
    pub context: usize,
    /// The tokens that all sequences share, in whole pages.
    pub cache_tokens: usize,
    /// Those of them that the pools of windows and states are sized for.
    pub covered_tokens: usize,
    /// What bounds the cache, as it reads in a message.
    pub source: &'static str,
}

impl Demand {
    fn bytes_for(&self, tokens: usize, covered: usize) -> u64 {
        let pools = self.footprints.iter().flat_map(|footprint| footprint.bytes(tokens, covered));
        pools.fold(0, u64::saturating_add)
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
        let Demand { trained_context, max_context, .. } = demand;
        let has_cache = demand.bytes_for(1, 0) > 0;
        check_free(demand.cache_bytes.filter(|_| has_cache), room.free)?;
        let (cache_bytes, source, remedy) = match demand.cache_bytes {
            Some(bytes) => (bytes, "--cache-memory", "Raise --cache-memory"),
            None => (room.default_cache, room.default_name, "Free some memory"),
        };
        let fits = |tokens, covered| match has_cache {
            true => demand.bytes_for(tokens, covered) <= cache_bytes,
            false => tokens <= ENCODER_TOKENS,
        };
        let longest = |covered| most_tokens(|tokens| fits(tokens, covered));
        let covered_beside = |context: usize| most_tokens(|it| fits(it.max(context), it));

        let bytes_for = |tokens| HumanBytes(demand.bytes_for(tokens, 0));
        let limit = format!("{source} is {}", HumanBytes(cache_bytes));
        let most = longest(0);
        ensure!(
            most > 0,
            "one page of the cache ({PAGE_TOKENS} tokens) needs {}, and {limit}. {remedy}, or use \
             a smaller model",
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
            "--ctx {context} needs {} of cache, and {limit}. {remedy}, or use --ctx {most} or less",
            bytes_for(context),
        );
        let covered_tokens = covered_beside(context);
        // Where full pages cost nothing, more of them would only suggest room that is not there.
        let cache_tokens = match demand.footprints.map(|footprint| footprint.page_bytes[0]) {
            [0, 0] => covered_tokens.max(context.next_multiple_of(PAGE_TOKENS)),
            _ => longest(covered_tokens),
        };
        Ok(Self { context, cache_tokens, covered_tokens, source })
    }

    /// The pages of each kind for one of the demand's models.
    pub fn capacity(&self, footprint: Footprint) -> [usize; 3] {
        footprint.capacity(self.cache_tokens, self.covered_tokens)
    }

    /// What the pools of each kind take once they are full.
    pub fn bytes(&self, footprints: [Footprint; 2]) -> [u64; 3] {
        let [own, draft] = footprints.map(|it| it.bytes(self.cache_tokens, self.covered_tokens));
        [0, 1, 2].map(|kind| own[kind] + draft[kind])
    }
}

#[cfg(test)]
mod tests {
    use tokenmill_model::{Layout, Memory};

    use super::*;

    const PAGE_BYTES: u64 = 1000 * PAGE_TOKENS as u64;
    const DEMAND: Demand = Demand {
        context: None,
        cache_bytes: None,
        trained_context: 10 * PAGE_TOKENS,
        max_context: 10 * PAGE_TOKENS,
        footprints: [footprint(None, [PAGE_BYTES as usize, 0, 0]), footprint(None, [0; 3])],
    };

    const fn footprint(window: Option<usize>, page_bytes: [usize; 3]) -> Footprint {
        Footprint { layout: Layout { window, is_recurrent: page_bytes[2] > 0 }, page_bytes }
    }

    /// Memory whose half holds `pages` pages and a little more.
    fn budget(context: Option<usize>, pages: u64) -> Result<Budget> {
        Budget::new(
            Demand { context, ..DEMAND },
            Room::alone(Some(2 * (pages * PAGE_BYTES + 1000))),
        )
    }

    #[test]
    fn the_default_context_is_the_trained_one_or_what_fits() {
        for (pages, context) in [(50, 10), (3, 3)] {
            let budget = budget(None, pages).unwrap();
            assert_eq!(budget.context, context * PAGE_TOKENS);
            assert_eq!(budget.cache_tokens, pages as usize * PAGE_TOKENS);
        }
    }

    #[test]
    fn a_requested_context_is_kept_or_refused() {
        let error = |requested, pages| budget(requested, pages).unwrap_err().to_string();
        let fitting = 3 * PAGE_TOKENS;
        assert_eq!(budget(Some(fitting), 3).unwrap().context, fitting);
        assert!(error(Some(fitting + 1), 3).contains(&format!("use --ctx {fitting} or less")));
        assert!(error(Some(10 * PAGE_TOKENS + 1), 50).contains("trained for"));
        assert!(error(None, 0).contains("Free some memory"));
    }

    #[test]
    fn a_requested_size_is_rounded_down_and_must_be_free() {
        let tokens = |bytes, available| {
            let budget =
                Budget::new(Demand { cache_bytes: Some(bytes), ..DEMAND }, Room::alone(available));
            budget.ok().map(|budget| budget.cache_tokens)
        };
        assert_eq!(tokens(4 * PAGE_BYTES - 1, None), Some(3 * PAGE_TOKENS));
        assert_eq!(tokens(4 * PAGE_BYTES, Some(4 * PAGE_BYTES)), Some(4 * PAGE_TOKENS));
        assert_eq!(tokens(4 * PAGE_BYTES, Some(4 * PAGE_BYTES - 1)), None);
        assert_eq!(tokens(PAGE_BYTES - 1, None), None);
    }

    #[test]
    fn a_shared_cache_takes_its_share_or_its_context_and_never_more_than_is_left() {
        let pages = |models, limit: Option<u64>, weights: u64, context| {
            let sharing = Sharing { models, limit: limit.map(|pages| pages * PAGE_BYTES) };
            let allowance = sharing.within(Some(24 * PAGE_BYTES)).unwrap();
            let demand = Demand { context, ..DEMAND };
            let room = Room::shared(allowance, weights * PAGE_BYTES, demand).ok()?;
            Some(Budget::new(demand, room).ok()?.cache_tokens / PAGE_TOKENS)
        };
        assert_eq!([2, 3, 50].map(|models| pages(models, None, 1, None)), [6, 4, 3].map(Some));
        assert_eq!(pages(2, Some(1000), 1, None), Some(6));
        assert_eq!(pages(1, Some(10), 1, None), Some(9));
        assert_eq!(pages(2, None, 1, Some(8 * PAGE_TOKENS)), Some(8));
        assert_eq!(pages(2, None, 22, None), Some(2));
        assert_eq!(pages(2, None, 22, Some(8 * PAGE_TOKENS)), None);
        assert_eq!(pages(2, None, 25, None), None);
    }

    #[test]
    fn every_division_holds_a_context_and_stays_within_the_budget() {
        let kinds = [
            footprint(None, [0; 3]),
            footprint(None, [400_000, 0, 23_000_000]),
            footprint(Some(1024), [650_000, 3_800_000, 0]),
            footprint(Some(4096), [0, 4_000_000, 0]),
            footprint(Some(1 << 18), [0, 4_000_000, 0]),
        ];
        let (trained_context, max_context, mut served) = (1 << 17, 1 << 17, 0);
        for footprints in kinds[1..].iter().flat_map(|&own| kinds.map(|draft| [own, draft])) {
            for (bytes, context) in (24..36)
                .flat_map(|it| [None, Some(100), Some(50_000)].map(|context| (1 << it, context)))
            {
                let demand = Demand {
                    context,
                    cache_bytes: Some(bytes),
                    trained_context,
                    max_context,
                    footprints,
                };
                let Ok(budget) = Budget::new(demand, Room::alone(None)) else {
                    assert!(demand.bytes_for(context.unwrap_or(1), 0) > bytes);
                    continue;
                };
                assert!(budget.bytes(footprints).iter().sum::<u64>() <= bytes);
                for footprint in footprints {
                    let memory = Memory::with_layout(footprint.layout, budget.capacity(footprint));
                    assert!(memory.max_len() >= budget.context && budget.context > 0);
                }
                served += 1;
            }
        }
        assert!(served > 400, "{served}");
    }

    #[test]
    fn a_long_context_costs_only_its_full_layers_and_a_window() {
        let footprints = [footprint(Some(1024), [100_000, 500_000, 0]), footprint(None, [0; 3])];
        let demand = Demand { footprints, ..DEMAND };
        assert_eq!(demand.bytes_for(1 << 17, 0), 4096 * 100_000 + 42 * 500_000);
    }

    #[test]
    fn sizes_have_binary_or_decimal_units_or_none() {
        let sizes = ["24MiB", "2GB", "1.5GiB", "24 mib", "4097"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [24 << 20, 2_000_000_000, 3 << 29, 24 << 20, 4097]);
        for text in ["", "-1GB", "MiB", "NaN", "1.2.3GB", "50%"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
