//! What the engine is doing, and what it has done since it started.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub waiting: usize,
    pub running: usize,
    /// The share of the cache that running jobs hold, 0 to 1. Of several pools, the fullest counts.
    pub cache_usage: f64,
    /// The same, with the prefixes that are kept for later.
    pub cache_fill: f64,
    /// In the prompts that have started, each counted once, with its first choice.
    pub prompt_tokens: u64,
    /// Those of `prompt_tokens` that did not need computing.
    pub cached_tokens: u64,
    /// Read from the disk cache.
    pub restored_tokens: u64,
    pub generated_tokens: u64,
    pub drafted_tokens: u64,
    pub accepted_tokens: u64,
    pub preemptions: u64,
    pub steps: u64,
    /// Summed over all steps: the rows computed, the jobs that they were for, and the time taken.
    pub step_rows: u64,
    pub step_jobs: u64,
    pub busy_seconds: f64,
}
