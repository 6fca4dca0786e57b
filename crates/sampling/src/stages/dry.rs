//! DRY ("don't repeat yourself"): penalises a token that would lengthen a repeat of earlier text.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::{List, Stage};
use crate::SampleError;

/// Texts that no repeat reaches back across. For each token that one can start in, the tokens that
/// must follow to finish it.
#[derive(Default)]
pub struct Breakers(HashMap<u32, Vec<Vec<u32>>>);

impl Breakers {
    /// `spellings` are the bytes of every token, in id order.
    pub fn add<'a>(
        &mut self,
        text: &[u8],
        spellings: impl Iterator<Item = &'a [u8]>,
        tokenize: impl Fn(&[u8]) -> Vec<u32>,
    ) {
        if text.is_empty() {
            return;
        }
        let mut rests: HashMap<usize, Vec<u32>> = HashMap::new();
        for (token, spelling) in (0..).zip(spellings) {
            if spelling.windows(text.len()).any(|window| window == text) {
                self.0.entry(token).or_default().push(Vec::new());
                continue;
            }
            let overlaps = 1..text.len().min(spelling.len() + 1);
            for overlap in overlaps.filter(|&overlap| spelling.ends_with(&text[..overlap])) {
                let rest = rests.entry(overlap).or_insert_with(|| tokenize(&text[overlap..]));
                if !rest.is_empty() {
                    self.0.entry(token).or_default().push(rest.clone());
                }
            }
        }
    }

    fn rests(&self, token: u32) -> &[Vec<u32>] {
        self.0.get(&token).map_or(&[], Vec::as_slice)
    }

    /// How many of `tokens` follow the breaker that starts last.
    fn unbroken(&self, tokens: &[u32]) -> usize {
        let after_breaker = |start: usize| {
            let after = &tokens[start + 1..];
            let finished = self.rests(tokens[start]).iter().filter(|rest| after.starts_with(rest));
            finished.map(|rest| after.len() - rest.len()).min()
        };
        (0..tokens.len()).rev().find_map(after_breaker).unwrap_or(tokens.len())
    }
}

/// After a repeat of `n >= allowed` tokens, the penalty is `multiplier * base^(n - allowed)`.
#[derive(Clone)]
pub struct Dry {
    multiplier: f32,
    base: f32,
    allowed: usize,
    window: usize,
    breakers: Arc<Breakers>,
    recent: VecDeque<u32>,
}

impl Dry {
    pub fn new(
        multiplier: f32,
        base: f32,
        allowed: usize,
        window: usize,
        breakers: Breakers,
    ) -> Self {
        let (breakers, recent) = (Arc::new(breakers), VecDeque::new());
        Self { multiplier, base, allowed, window, breakers, recent }
    }
}

impl Stage for Dry {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        let unbroken = self.breakers.unbroken(self.recent.make_contiguous());
        let backwards: Vec<_> = self.recent.iter().rev().copied().collect();
        let mut longest = BTreeMap::new();
        for (&next, &length) in backwards.iter().zip(prefix_matches(&backwards).iter().skip(1)) {
            let length = length.min(unbroken);
            if length >= self.allowed && !self.breakers.rests(next).iter().any(Vec::is_empty) {
                let longest: &mut usize = longest.entry(next).or_default();
                *longest = length.max(*longest);
            }
        }
        list.adjust(&Vec::from_iter(longest), |logit, length| {
            let penalty = self.multiplier * self.base.powf((length - self.allowed) as f32);
            (logit - penalty).clamp(f32::MIN, f32::MAX)
        });
        Ok(())
    }

    fn accept(&mut self, token: u32) -> Result<(), SampleError> {
        self.recent.push_back(token);
        if self.recent.len() > self.window {
            self.recent.pop_front();
        }
        Ok(())
    }
}

/// For each offset after the first, how far `tokens` from there match their own start. This is the
/// Z algorithm, which takes linear time.
fn prefix_matches(tokens: &[u32]) -> Vec<usize> {
    let mut lengths = vec![0; tokens.len()];
    let mut known = 0..0;
    for offset in 1..tokens.len() {
        let mut length = 0;
        if known.contains(&offset) {
            length = lengths[offset - known.start].min(known.end - offset);
        }
        while tokens.get(offset + length) == Some(&tokens[length]) {
            length += 1;
        }
        lengths[offset] = length;
        if offset + length > known.end {
            known = offset..offset + length;
        }
    }
    lengths
}
