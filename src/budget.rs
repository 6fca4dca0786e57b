//! How long the context is and how large the cache, given the memory that is free.

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use tokenmill_engine::PAGE_TOKENS;

/// Assumed where the system does not say how much memory is free.
const UNKNOWN_MEMORY: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    /// The most tokens in one prompt and its reply.
    pub context: usize,
    /// The tokens that all sequences share, in whole pages.
    pub cache_tokens: usize,
}

impl Budget {
    /// Gives the cache half of the `available` bytes. It touches them only as it fills.
    pub fn new(
        requested_context: Option<usize>,
        trained_context: usize,
        bytes_per_token: u64,
        available: Option<u64>,
    ) -> Result<Self> {
        let cache_bytes = available.unwrap_or(UNKNOWN_MEMORY) / 2;
        let tokens = usize::try_from(cache_bytes / bytes_per_token.max(1)).unwrap_or(usize::MAX);
        let cache_tokens = tokens - tokens % PAGE_TOKENS;
        ensure!(
            cache_tokens > 0,
            "no memory is left for the cache after loading the weights. Free some, or use a \
             smaller model or --quant q4_0"
        );
        let context = requested_context.unwrap_or(trained_context.min(cache_tokens));
        ensure!(
            context <= trained_context,
            "--ctx {context} is more than the {trained_context} tokens that this model was trained \
             for. Use --ctx {trained_context} or less"
        );
        ensure!(
            context <= cache_tokens,
            "--ctx {context} needs {} of cache, and only {} (half of the free memory) can be \
             spared. Use --ctx {cache_tokens} or less, or free some memory",
            HumanBytes((context as u64).saturating_mul(bytes_per_token)),
            HumanBytes(cache_bytes),
        );
        Ok(Self { context, cache_tokens })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Memory whose half holds `pages` pages and a little more.
    fn budget(requested: Option<usize>, pages: u64) -> Result<Budget> {
        let available = 2 * (pages * PAGE_TOKENS as u64 + 1) * 1000;
        Budget::new(requested, 10 * PAGE_TOKENS, 1000, Some(available))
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
        assert!(error(Some(fitting + 1), 3).contains(&format!("Use --ctx {fitting} or less")));
        assert!(error(Some(10 * PAGE_TOKENS + 1), 50).contains("trained for"));
        assert!(error(None, 0).contains("no memory is left"));
    }
}
