//! The candidates that stages pass on, in memory that the caller owns.

use crate::SampleError;
use crate::candidates::{self, Candidate, MASKED};
use crate::draw::{Draw, Noise};
use crate::scan::{BLOCK, Scan};
use crate::softmax::{Scale, exp};

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Entry {
    pub token: u32,
    pub logit: f32,
    /// Set by the stages that need it, and not kept current by the others.
    pub probability: f32,
}

impl Entry {
    /// Replaces `entries` with every token, in id order.
    pub fn fill(entries: &mut Vec<Self>, logits: &[f32]) {
        entries.clear();
        let tokens = logits.iter().enumerate();
        entries.extend(tokens.map(|(token, &logit)| Self::new(token as u32, logit)));
    }

    /// Replaces `entries` with the `k > 0` best tokens, for stages that would drop all others.
    pub fn fill_best(entries: &mut Vec<Self>, logits: &[f32], k: usize) -> Result<(), SampleError> {
        let (mut peaks, mut best) = (Vec::new(), Vec::new());
        let scan = Scan::new(logits, &mut peaks);
        scan.best()?;
        scan.top(k, &mut best, &mut Vec::new());
        best.sort_unstable_by(candidates::best_first);
        entries.clear();
        entries.extend(best.iter().map(|best| Self::new(best.token, best.logit)));
        Ok(())
    }

    fn new(token: u32, logit: f32) -> Self {
        Self { token, logit, probability: 0.0 }
    }

    /// Callers force a token with an infinite logit. A NaN stays one.
    fn bounded_logit(&self) -> f32 {
        if self.logit > f32::MAX { f32::MAX } else { self.logit }
    }

    fn candidate(&self) -> Candidate {
        Candidate { token: self.token, logit: self.bounded_logit() }
    }
}

/// Stages only shorten `entries`, so the list always starts where it did.
pub struct List<'a> {
    pub entries: &'a mut [Entry],
    /// An index into `entries`.
    pub selected: Option<usize>,
    /// Whether `entries` are known to be best first.
    pub sorted: bool,
}

impl<'a> List<'a> {
    pub fn new(entries: &'a mut [Entry]) -> Self {
        Self { entries, selected: None, sorted: false }
    }

    /// Sets every probability to the softmax of the logits.
    pub fn normalise(&mut self) -> Result<(), SampleError> {
        let (scale, mass) = self.scan(|scan, scale| (scale, scale.mass(scan.logits())))?;
        let share = mass.recip() as f32;
        for entry in &mut *self.entries {
            entry.probability = exp(scale.apply(entry.bounded_logit())) * share;
        }
        Ok(())
    }

    /// Masks every token whose bit is not set, as [`Constraint`](crate::Constraint) lays them out.
    pub fn keep_only(&mut self, allowed: &[u32]) {
        for entry in &mut *self.entries {
            let word = allowed.get(entry.token as usize / 32).copied().unwrap_or(0);
            if word >> (entry.token % 32) & 1 == 0 {
                entry.logit = MASKED;
            }
        }
        self.sorted = false;
    }

    /// In the scan, a candidate's `token` is its index in this list.
    pub(super) fn scan<T>(&self, read: impl FnOnce(&Scan, Scale) -> T) -> Result<T, SampleError> {
        let logits: Vec<_> = self.entries.iter().map(Entry::bounded_logit).collect();
        let mut peaks = Vec::new();
        let scan = Scan::new(&logits, &mut peaks);
        let scale = Scale::new(scan.best()?.logit, 1.0);
        Ok(read(&scan, scale))
    }

    pub(super) fn best_index(&self) -> Result<usize, SampleError> {
        Ok(self.scan(|scan, _| scan.best())??.token as usize)
    }

    /// Keeps what `choose` picks from a scan, or else the `at_least` best, and sorts them.
    pub(super) fn cut(
        &mut self,
        at_least: usize,
        choose: impl FnOnce(&Scan, Scale, &mut Vec<Candidate>),
    ) -> Result<(), SampleError> {
        let (mut kept, at_least) = (Vec::new(), at_least.max(1));
        self.scan(|scan, scale| {
            choose(scan, scale, &mut kept);
            if kept.len() < at_least {
                scan.top(at_least, &mut kept, &mut Vec::new());
            }
        })?;
        kept.sort_unstable_by(candidates::best_first);
        self.rearrange(kept.iter().map(|candidate| candidate.token as usize));
        self.sorted = true;
        Ok(())
    }

    pub(super) fn keep_best(&mut self, count: usize) -> Result<(), SampleError> {
        self.cut(count, |_, _, _| {})
    }

    /// Keeps the entries at `indices`, in that order.
    pub(super) fn rearrange(&mut self, indices: impl Iterator<Item = usize>) {
        let kept: Vec<_> = indices.map(|index| self.entries[index]).collect();
        self.replace(&kept);
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        let kept: Vec<_> = self.entries.iter().copied().filter(keep).collect();
        self.replace(&kept);
    }

    /// A token that was selected stays so if it is still there.
    pub(super) fn replace(&mut self, kept: &[Entry]) {
        let selected = self.selected.and_then(|index| self.entries.get(index));
        self.selected =
            selected.and_then(|old| kept.iter().position(|entry| entry.token == old.token));
        self.entries = &mut std::mem::take(&mut self.entries)[..kept.len()];
        self.entries.copy_from_slice(kept);
    }

    /// Changes the logits of the unmasked tokens in `changes`, which is in id order.
    pub(super) fn adjust<T: Copy>(&mut self, changes: &[(u32, T)], change: impl Fn(f32, T) -> f32) {
        let update = |entry: &mut Entry, value| {
            if entry.logit.is_finite() {
                entry.logit = change(entry.logit, value);
            }
        };
        let is_at_its_id =
            |token: u32| self.entries.get(token as usize).is_some_and(|entry| entry.token == token);
        if changes.iter().all(|&(token, _)| is_at_its_id(token)) {
            for &(token, value) in changes {
                update(&mut self.entries[token as usize], value);
            }
        } else {
            for entry in &mut *self.entries {
                if let Ok(index) = changes.binary_search_by_key(&entry.token, |&(token, _)| token) {
                    update(entry, changes[index].1);
                }
            }
        }
        self.sorted &= changes.is_empty();
    }

    /// Sets the probabilities and selects by them. The order of the entries makes no difference.
    pub(super) fn draw(&mut self, noise: Noise) -> Result<usize, SampleError> {
        self.normalise()?;
        let best = self.entries[self.best_index()?].candidate();
        let mut draw = Draw::new(noise, Scale::new(best.logit, 1.0), best);
        for group in self.entries.chunks(BLOCK) {
            let peak = group.iter().map(Entry::bounded_logit).fold(MASKED, f32::max);
            draw.enter_group(peak, group.iter().map(Entry::candidate));
        }
        let winner = draw.winner();
        self.selected =
            self.entries.iter().position(|entry| entry.token == winner && entry.logit != MASKED);
        self.selected.ok_or(SampleError::NoCandidate)
    }

    /// In nats, of the probabilities as they stand.
    pub(super) fn entropy(&self) -> f64 {
        let probabilities = self.entries.iter().map(|entry| f64::from(entry.probability));
        probabilities.filter(|&p| p > 0.0).map(|p| -p * p.ln()).sum()
    }
}
