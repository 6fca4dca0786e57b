//! How long the context is and how large the cache, given the flags and the memory that is free.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use indicatif::HumanBytes;
use tokenmill_engine::PAGE_TOKENS;

/// Assumed where the system does not say how much memory is free.
const UNKNOWN_MEMORY: u64 = 4 << 30;

pub fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "give a size such as 24MiB, 2GB or 1.5GiB, or bytes")
}

/// What a budget is made from.
#[derive(Clone, Copy)]
pub struct Demand {
    /// `--ctx`.
    pub context: Option<usize>,
    /// `--cache-memory`.
    pub cache_bytes: Option<u64>,
    pub trained_context: usize,
    /// In the model's cache and the draft model's together.
    pub bytes_per_token: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    /// The most tokens in one prompt and its reply.
    pub context: usize,
    /// The tokens that all sequences share, in whole pages.
    pub cache_tokens: usize,
}

impl Demand {
    /// What bounds the cache, as it reads in a message.
    pub fn source(&self) -> &'static str {
        if self.cache_bytes.is_some() { "--cache-memory" } else { "half of the free memory" }
    }
}

impl Budget {
    /// By default the cache gets half of the `available` bytes. It touches them only as it fills.
    pub fn new(demand: Demand, available: Option<u64>) -> Result<Self> {
        let Demand { trained_context, bytes_per_token, .. } = demand;
        if let Some((asked, available)) = demand.cache_bytes.zip(available) {
            ensure!(
                asked <= available,
                "--cache-memory is {}, and only {} is free after loading the weights. Lower it, or \
                 leave it out to use half of what is free",
                HumanBytes(asked),
                HumanBytes(available),
            );
        }
        let cache_bytes = demand.cache_bytes.unwrap_or(available.unwrap_or(UNKNOWN_MEMORY) / 2);
        let tokens = usize::try_from(cache_bytes / bytes_per_token.max(1)).unwrap_or(usize::MAX);
        let cache_tokens = tokens - tokens % PAGE_TOKENS;

        let bytes_for = |tokens: usize| {
            let pages = tokens.div_ceil(PAGE_TOKENS) as u64;
            HumanBytes(pages.saturating_mul(bytes_per_token * PAGE_TOKENS as u64))
        };
        let limit = format!("{} is {}", demand.source(), HumanBytes(cache_bytes));
        let remedy = match demand.cache_bytes {
            Some(_) => "Raise --cache-memory",
            None => "Free some memory",
        };
        ensure!(
            cache_tokens > 0,
            "one page of the cache ({PAGE_TOKENS} tokens) needs {}, and {limit}. {remedy}, or use \
             a smaller model",
            bytes_for(1),
        );
        let context = demand.context.unwrap_or(trained_context.min(cache_tokens));
        ensure!(
            context <= trained_context,
            "--ctx {context} is more than the {trained_context} tokens that this model was trained \
             for. Use --ctx {trained_context} or less"
        );
        ensure!(
            context <= cache_tokens,
            "--ctx {context} needs {} of cache, and {limit}. {remedy}, or use --ctx {cache_tokens} \
             or less",
            bytes_for(context),
        );
        Ok(Self { context, cache_tokens })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE_BYTES: u64 = 1000 * PAGE_TOKENS as u64;
    const DEMAND: Demand = Demand {
        context: None,
        cache_bytes: None,
        trained_context: 10 * PAGE_TOKENS,
        bytes_per_token: 1000,
    };

    /// Memory whose half holds `pages` pages and a little more.
    fn budget(context: Option<usize>, pages: u64) -> Result<Budget> {
        Budget::new(Demand { context, ..DEMAND }, Some(2 * (pages * PAGE_BYTES + 1000)))
    }

    #[test]
    fn the_default_context_is_the_trained_one_or_what_fits() {
        for (pages, context) in [(50, 10), (3, 3)] {
            let cache_tokens = pages as usize * PAGE_TOKENS;
            let expected = Budget { context: context * PAGE_TOKENS, cache_tokens };
            assert_eq!(budget(None, pages).unwrap(), expected);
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
            let budget = Budget::new(Demand { cache_bytes: Some(bytes), ..DEMAND }, available);
            budget.ok().map(|budget| budget.cache_tokens)
        };
        assert_eq!(tokens(4 * PAGE_BYTES - 1, None), Some(3 * PAGE_TOKENS));
        assert_eq!(tokens(4 * PAGE_BYTES, Some(4 * PAGE_BYTES)), Some(4 * PAGE_TOKENS));
        assert_eq!(tokens(4 * PAGE_BYTES, Some(4 * PAGE_BYTES - 1)), None);
        assert_eq!(tokens(PAGE_BYTES - 1, None), None);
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
