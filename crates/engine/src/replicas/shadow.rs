//! A guess at what a replica has cached, from the prompts that it was sent.
//!
//! Unlike the real index it can be asked during a step, and it knows prompts that still wait.
//! A wrong guess costs only time.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use tokenmill_model::PAGE_TOKENS;

use crate::Job;
use crate::scheduler::Keys;

/// For each whole page of a prompt, a hash of the prefix that it ends.
#[derive(Default)]
pub(super) struct Trail(Vec<u64>);

impl Trail {
    pub fn new(job: &Job) -> Self {
        let (keys, mut hasher) = (Keys::new(job), DefaultHasher::new());
        Keys::root(job).hash(&mut hasher);
        let hashes = keys.symbols().chunks_exact(PAGE_TOKENS).map(|page| {
            page.hash(&mut hasher);
            hasher.finish()
        });
        Self(hashes.collect())
    }

    pub fn pages(&self) -> usize {
        self.0.len()
    }

    pub fn hashes(&self) -> &[u64] {
        &self.0
    }

    pub fn common_pages(&self, other: &Self) -> usize {
        let (mut equal, mut end) = (0, self.pages().min(other.pages()));
        while equal < end {
            let middle = equal.midpoint(end);
            if self.0[middle] == other.0[middle] { equal = middle + 1 } else { end = middle }
        }
        equal
    }
}

#[derive(Default)]
pub(super) struct Shadow {
    last_used: HashMap<u64, u64>,
    by_last_use: BTreeMap<u64, u64>,
    clock: u64,
}

impl Shadow {
    pub fn found_pages(&self, trail: &Trail) -> usize {
        trail.0.partition_point(|page| self.last_used.contains_key(page))
    }

    /// Forgets the least recently used pages beyond `capacity`, each before its prefix.
    pub fn add(&mut self, trail: &Trail, capacity: usize) {
        for &page in trail.0.iter().rev() {
            self.clock += 1;
            if let Some(before) = self.last_used.insert(page, self.clock) {
                self.by_last_use.remove(&before);
            }
            self.by_last_use.insert(self.clock, page);
        }
        while self.last_used.len() > capacity
            && let Some((_, page)) = self.by_last_use.pop_first()
        {
            self.last_used.remove(&page);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One page of each token, and a few tokens more.
    fn trail(pages: &[u32]) -> Trail {
        let tokens = pages.iter().flat_map(|&token| [token; PAGE_TOKENS]).chain([9; 5]);
        Trail::new(&Job::new(Vec::from_iter(tokens)))
    }

    #[test]
    fn a_page_counts_only_after_the_same_prefix() {
        let long = trail(&[1, 2, 3, 4, 5]);
        for (other, common) in [(&[][..], 0), (&[1, 2], 2), (&[1, 2, 3, 0, 5], 3), (&[0, 2], 0)] {
            assert_eq!(long.common_pages(&trail(other)), common);
        }
    }

    #[test]
    fn the_oldest_prompt_is_forgotten_from_its_end() {
        let (mut shadow, trails) = (Shadow::default(), [trail(&[1, 2, 3]), trail(&[4, 5, 6])]);
        trails.iter().for_each(|trail| shadow.add(trail, 5));
        assert_eq!(trails.each_ref().map(|trail| shadow.found_pages(trail)), [2, 3]);
        shadow.add(&trail(&[1, 7, 8]), 5);
        assert_eq!(trails.each_ref().map(|trail| shadow.found_pages(trail)), [1, 2]);
    }
}
