//! What the engine is doing, and what it has done since it started.

use std::ops::Add;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub waiting: usize,
    pub running: usize,
    /// The share of the cache that running jobs hold, 0 to 1. Of several pools, the fullest counts.
    pub cache_usage: f64,
    /// The same, with the prefixes that are kept for later.
    pub cache_fill: f64,
    /// The size of the pages that are filled, kept prefixes included, and of all pages.
    pub cache_bytes: u64,
    pub cache_capacity_bytes: u64,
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

impl Stats {
    /// Without the figures that describe the present.
    pub(crate) fn totals(self) -> Self {
        Self {
            waiting: 0,
            running: 0,
            cache_usage: 0.0,
            cache_fill: 0.0,
            cache_bytes: 0,
            cache_capacity_bytes: 0,
            ..self
        }
    }
}

impl Add for Stats {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            waiting: self.waiting + other.waiting,
            running: self.running + other.running,
            cache_usage: self.cache_usage + other.cache_usage,
            cache_fill: self.cache_fill + other.cache_fill,
            cache_bytes: self.cache_bytes + other.cache_bytes,
            cache_capacity_bytes: self.cache_capacity_bytes + other.cache_capacity_bytes,
            prompt_tokens: self.prompt_tokens + other.prompt_tokens,
            cached_tokens: self.cached_tokens + other.cached_tokens,
            restored_tokens: self.restored_tokens + other.restored_tokens,
            generated_tokens: self.generated_tokens + other.generated_tokens,
            drafted_tokens: self.drafted_tokens + other.drafted_tokens,
            accepted_tokens: self.accepted_tokens + other.accepted_tokens,
            preemptions: self.preemptions + other.preemptions,
            steps: self.steps + other.steps,
            step_rows: self.step_rows + other.step_rows,
            step_jobs: self.step_jobs + other.step_jobs,
            busy_seconds: self.busy_seconds + other.busy_seconds,
        }
    }
}
