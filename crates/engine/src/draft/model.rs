//! Guessing with a smaller model.
//!
//! It has its own pages and prefix index, and computes a reply's tokens only when a draft is
//! wanted, so it costs nothing while drafting does not pay. Its failures only lose drafts.

use std::ops::Range;
use std::time::{Duration, Instant};

use tokenmill_model::{Batch, MAX_REVOCABLE, SequenceId};
use tokenmill_sampling::Candidates;

use super::{Draft, Reply, blend, draw};
use crate::Core;
use crate::core::guarded_step;
use crate::pace::Pace;
use crate::prefix::{Digest, PrefixIndex, Symbol, common_len};

/// Most rows in a step of catching up.
const MAX_ROWS: usize = 256;

/// A reply that drafted in the last step is at most this many tokens behind.
const USUAL_LAG: usize = 2;

pub(super) struct ModelDrafter {
    core: Box<dyn Core>,
    /// The served model's. Vocabularies may differ in their padding.
    vocab_size: usize,
    index: PrefixIndex,
    pace: Pace,
    round_seconds: Option<f64>,
    /// What a row of catching up takes.
    row_seconds: Option<f64>,
    batch: Batch,
    /// The replies that catch up in the batch, and their rows.
    catching_up: Vec<(usize, Range<usize>)>,
}

impl ModelDrafter {
    pub fn new(mut core: Box<dyn Core>, vocab_size: usize) -> Self {
        let (pace, batch, catching_up) = Default::default();
        let index = PrefixIndex::new(core.memory().layout());
        Self {
            core,
            vocab_size,
            index,
            pace,
            round_seconds: None,
            row_seconds: None,
            batch,
            catching_up,
        }
    }

    /// What one more token of drafting takes. Zero until it is known, so that it gets measured.
    pub fn round_seconds(&self) -> f64 {
        self.round_seconds.unwrap_or(0.0)
    }

    /// What it would take to see the reply's tokens so far. Zero until it is known, likewise.
    pub fn catch_up_seconds(&mut self, reply: &Reply) -> f64 {
        let mut seen = reply.draft.sequence.map_or(0, |sequence| self.core.memory().len(sequence));
        if seen + USUAL_LAG < reply.tokens.len() {
            seen = seen.max(self.index.find(reply.root, reply.keys).len);
        }
        reply.tokens.len().saturating_sub(seen + USUAL_LAG) as f64 * self.row_seconds.unwrap_or(0.0)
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
            self.row_seconds = self.row_seconds.map(|seconds| seconds * 0.998);
            return;
        }
        let longest = self.core.memory().layout().max_rewind();
        let ready = self.catch_up(replies, |index| lengths[index] > 0, pause).into_iter();
        let mut drafting: Vec<_> =
            ready.map(|index| (index, replies[index].sampler.unconstrained())).collect();
        while !self.batch.spans().is_empty() {
            let (began, vocab_size) = (Instant::now(), self.core.vocab_size());
            let Ok(logits) = guarded_step(&mut *self.core, &self.batch) else { return };
            let mut rows = logits.chunks(vocab_size);
            drafting.retain_mut(|(reply, sampler)| {
                let logits = rows.next().map(|row| &row[..vocab_size.min(self.vocab_size)]);
                let drawn = logits.and_then(|row| draw(sampler, row, scratch));
                let guess = &mut replies[*reply].draft.guess;
                guess.extend(drawn);
                drawn.is_some() && guess.len() < lengths[*reply].min(longest)
            });
            self.record(began.elapsed());
            self.publish(replies);
            self.batch.clear();
            drafting.retain(|&(reply, _)| {
                let Draft { guess, sequence, .. } = &*replies[reply].draft;
                let newest = &guess[guess.len() - 1..];
                sequence.is_some_and(|sequence| self.push(sequence, newest, 1, 1 + guess.len()))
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
        self.publish(replies);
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
        self.catching_up.clear();
        let mut budget = self.pace.rows_within(pause).min(MAX_ROWS);
        let (mut ready, vocab_size) = (Vec::new(), self.core.vocab_size());
        for index in (0..replies.len()).filter(|&index| is_wanted(index)) {
            let sequence = self.longest_sequence(&mut replies[index]);
            let seen = self.core.memory().len(sequence);
            let unseen = &replies[index].tokens[seen..];
            let is_behind = unseen.len() > USUAL_LAG;
            if is_behind && self.is_being_computed(replies, index, seen) {
                continue;
            }
            let room = budget.min(self.core.memory().window_room(sequence));
            let rows = if is_behind { &unseen[..unseen.len().min(room)] } else { unseen };
            let is_whole = rows.len() == unseen.len();
            let is_known = rows.iter().all(|&token| (token as usize) < vocab_size);
            let revocable = if is_behind { MAX_REVOCABLE } else { 1 };
            if !rows.is_empty() && is_known && self.push(sequence, rows, is_whole.into(), revocable)
            {
                budget = budget.saturating_sub(rows.len());
                ready.extend(is_whole.then_some(index));
                self.catching_up.extend(is_behind.then(|| (index, seen..seen + rows.len())));
            }
        }
        ready
    }

    /// The reply's sequence, which first skips ahead over whatever others have computed.
    fn longest_sequence(&mut self, reply: &mut Reply) -> SequenceId {
        let memory = self.core.memory();
        let own = *reply.draft.sequence.get_or_insert_with(|| memory.create(&[], 0));
        if memory.is_torn(own) {
            memory.clear(own);
        }
        if memory.len(own) + USUAL_LAG >= reply.tokens.len() {
            return own;
        }
        let hit = self.index.find(reply.root, &reply.keys[..reply.keys.len() - 1]);
        if hit.len <= memory.len(own) {
            return own;
        }
        let longer = memory.resume(hit.prefix());
        memory.remove(own);
        *reply.draft.sequence.insert(longer)
    }

    /// Whether the batch already has, for another reply, the row that this one needs next.
    fn is_being_computed(&self, replies: &[Reply], index: usize, next: usize) -> bool {
        let Reply { root, keys, .. } = &replies[index];
        self.catching_up.iter().any(|(other, rows)| {
            let other = &replies[*other];
            rows.contains(&next) && other.root == *root && common_len(other.keys, keys) > next
        })
    }

    /// Lets other replies use the rows of catching up that have just been computed.
    fn publish(&mut self, replies: &[Reply]) {
        for (index, rows) in self.catching_up.drain(..) {
            let Reply { root, keys, draft, .. } = &replies[index];
            if let Some(sequence) = draft.sequence {
                let (seen, memory) = (&keys[..rows.end], self.core.memory());
                self.index.publish(*root, seen, sequence, memory);
                self.index.publish_state(*root, seen, sequence, memory);
                if rows.end == keys.len() {
                    self.index.snapshot(*root, seen);
                }
            }
        }
    }

    /// The sequence's last `revocable` rows may then be rewound.
    fn push(
        &mut self,
        sequence: SequenceId,
        tokens: &[u32],
        logits: usize,
        revocable: usize,
    ) -> bool {
        let memory = self.core.memory();
        let has_room = self.index.reserve(sequence, tokens.len(), memory);
        if has_room {
            memory.keep_revocable(sequence, revocable);
            self.batch.push(sequence, memory.len(sequence), tokens, logits);
        }
        has_room
    }

    fn record(&mut self, elapsed: Duration) {
        let (rows, seconds) = (self.batch.tokens().len(), elapsed.as_secs_f64());
        self.pace.record(rows, elapsed);
        if rows <= USUAL_LAG * self.batch.spans().len() {
            self.round_seconds = blend(self.round_seconds, seconds);
        } else {
            // Reading the weights, which is most of a round, is no cost of the further rows.
            let extra = (seconds - self.round_seconds()).max(seconds / 2.0);
            self.row_seconds = blend(self.row_seconds, extra / rows as f64);
        }
    }

    /// Forgets wrong guesses: only the first `len` tokens are known to be the reply's.
    pub fn rewind(&mut self, draft: &Draft, len: usize) {
        if let Some(sequence) = draft.sequence
            && self.core.memory().truncate(sequence, len).is_err()
        {
            self.core.memory().clear(sequence);
        }
    }

    pub fn release(&mut self, draft: &mut Draft, root: Digest, keys: &[Symbol]) {
        if let Some(sequence) = draft.sequence.take() {
            let memory = self.core.memory();
            let seen = &keys[..memory.len(sequence)];
            self.index.publish(root, seen, sequence, memory);
            self.index.publish_state(root, seen, sequence, memory);
            self.index.snapshot(root, seen);
            memory.remove(sequence);
        }
    }
}
