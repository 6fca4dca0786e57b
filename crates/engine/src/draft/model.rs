//! Guessing with a smaller model.
//!
//! It has its own pages and prefix index, and computes a reply's tokens only when a draft is
//! wanted, so it costs nothing while drafting does not pay. Its failures only lose drafts.

use std::time::{Duration, Instant};

use tokenmill_model::{Batch, SequenceId};
use tokenmill_sampling::Candidates;

use super::{Draft, Reply};
use crate::Core;
use crate::core::{guarded, guarded_step};
use crate::pace::Pace;
use crate::prefix::{Digest, PrefixIndex};

/// Most rows in a step of catching up.
const MAX_ROWS: usize = 256;

pub(super) struct ModelDrafter {
    core: Box<dyn Core>,
    /// The served model's. Vocabularies may differ in their padding.
    vocab_size: usize,
    index: PrefixIndex,
    pace: Pace,
    round_seconds: Option<f64>,
    batch: Batch,
}

impl ModelDrafter {
    pub fn new(core: Box<dyn Core>, vocab_size: usize) -> Self {
        let (index, pace, batch) = Default::default();
        Self { core, vocab_size, index, pace, round_seconds: None, batch }
    }

    /// What one more token of drafting takes. Zero until it is known, so that it gets measured.
    pub fn round_seconds(&self) -> f64 {
        self.round_seconds.unwrap_or(0.0)
    }

    /// Guesses up to `lengths[i]` tokens for each reply, with the reply's own random numbers.
    pub fn guess(
        &mut self,
        replies: &mut [Reply],
        lengths: &[usize],
        pause: Duration,
        scratch: &mut Candidates,
    ) {
        if lengths.iter().all(|&len| len == 0) {
            // One stalled round must not end drafting for good.
            self.round_seconds = self.round_seconds.map(|seconds| seconds * 0.998);
            return;
        }
        let ready = self.catch_up(replies, |index| lengths[index] > 0, pause).into_iter();
        let mut drafting: Vec<_> =
            ready.map(|index| (index, replies[index].sampler.unconstrained())).collect();
        while !self.batch.spans().is_empty() {
            let (began, vocab_size) = (Instant::now(), self.core.vocab_size());
            let Ok(logits) = guarded_step(&mut *self.core, &self.batch) else { return };
            let mut rows = logits.chunks(vocab_size);
            drafting.retain_mut(|(reply, sampler)| {
                let logits = rows.next().map(|row| &row[..vocab_size.min(self.vocab_size)]);
                let drawn =
                    logits.and_then(|row| guarded(|| sampler.sample(row, scratch)).ok()?.ok());
                drawn.into_iter().for_each(|token| sampler.accept(token));
                let guess = &mut replies[*reply].draft.guess;
                guess.extend(drawn);
                drawn.is_some() && guess.len() < lengths[*reply]
            });
            self.record(began.elapsed());
            self.batch.clear();
            drafting.retain(|&(reply, _)| {
                let Draft { guess, sequence, .. } = &*replies[reply].draft;
                sequence.is_some_and(|sequence| self.push(sequence, &guess[guess.len() - 1..], 1))
            });
        }
    }

    /// False if nothing could be computed.
    pub fn score(&mut self, replies: &mut [Reply], pause: Duration) -> bool {
        let ready = self.catch_up(replies, |_| true, pause);
        let (began, vocab_size) = (Instant::now(), self.core.vocab_size());
        if self.batch.spans().is_empty() {
            return false;
        }
        let Ok(logits) = guarded_step(&mut *self.core, &self.batch) else { return false };
        for (reply, row) in ready.into_iter().zip(logits.chunks(vocab_size)) {
            replies[reply].draft.logits = Some(row[..vocab_size.min(self.vocab_size)].to_vec());
        }
        self.record(began.elapsed());
        true
    }

    /// Batches what the model has not seen of each reply, and gives those that it will then have
    /// seen whole. The others go on in later steps.
    fn catch_up(
        &mut self,
        replies: &mut [Reply],
        is_wanted: impl Fn(usize) -> bool,
        pause: Duration,
    ) -> Vec<usize> {
        self.batch.clear();
        let mut budget = self.pace.rows_within(pause).min(MAX_ROWS);
        let (mut ready, vocab_size) = (Vec::new(), self.core.vocab_size());
        for (index, reply) in replies.iter_mut().enumerate().filter(|(index, _)| is_wanted(*index))
        {
            let sequence = *reply.draft.sequence.get_or_insert_with(|| {
                let hit = self.index.find(reply.root, &reply.tokens[..reply.tokens.len() - 1]);
                self.core.memory().create(&hit.pages, hit.len)
            });
            let unseen = &reply.tokens[self.core.memory().len(sequence)..];
            // A reply that drafted in the last step is at most two tokens behind.
            let rows = if unseen.len() <= 2 { unseen } else { &unseen[..unseen.len().min(budget)] };
            let is_whole = rows.len() == unseen.len();
            let is_known = rows.iter().all(|&token| (token as usize) < vocab_size);
            if !rows.is_empty() && is_known && self.push(sequence, rows, is_whole.into()) {
                budget = budget.saturating_sub(rows.len());
                ready.extend(is_whole.then_some(index));
            }
        }
        ready
    }

    fn push(&mut self, sequence: SequenceId, tokens: &[u32], logits: usize) -> bool {
        let memory = self.core.memory();
        let has_room = self.index.reserve(sequence, tokens.len(), memory);
        if has_room {
            self.batch.push(sequence, memory.len(sequence), tokens, logits);
        }
        has_room
    }

    fn record(&mut self, elapsed: Duration) {
        let (rows, seconds) = (self.batch.tokens().len(), elapsed.as_secs_f64());
        self.pace.record(rows, elapsed);
        if rows <= 2 * self.batch.spans().len() {
            self.round_seconds =
                Some(self.round_seconds.map_or(seconds, |old| 0.8 * old + 0.2 * seconds));
        }
    }

    /// Forgets wrong guesses: only the first `len` tokens are known to be the reply's.
    pub fn rewind(&mut self, draft: &Draft, len: usize) {
        if let Some(sequence) = draft.sequence {
            self.core.memory().truncate(sequence, len);
        }
    }

    pub fn release(&mut self, draft: &mut Draft, root: Digest, tokens: &[u32]) {
        if let Some(sequence) = draft.sequence.take() {
            let memory = self.core.memory();
            self.index.publish(root, &tokens[..memory.len(sequence)], sequence, memory);
            memory.remove(sequence);
        }
    }
}
