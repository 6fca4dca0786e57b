//! Guessing with the served model's own next-token (MTP) head.
//!
//! The head's keys and values lie in the model's pages, and every step keeps them up to date, so it
//! has nothing to catch up with. Its failures only lose drafts.

use std::time::Instant;

use tokenmill_model::{Batch, SequenceId};
use tokenmill_sampling::{Candidates, Sampler};

use super::{Reply, Served, blend, draw};
use crate::core::attempt;

#[derive(Default)]
pub(super) struct HeadDrafter {
    round_seconds: Option<f64>,
    batch: Batch,
    /// The state before each row of the batch.
    states: Vec<f32>,
}

/// A reply that is to get more guesses.
struct Line {
    reply: usize,
    sequence: SequenceId,
    sampler: Sampler,
}

impl HeadDrafter {
    /// What one more token of drafting takes. Zero until it is known, so that it gets measured.
    pub fn round_seconds(&self) -> f64 {
        self.round_seconds.unwrap_or(0.0)
    }

    /// Guesses up to `lengths[i]` tokens for each reply, with the reply's own random numbers.
    pub fn guess(
        &mut self,
        replies: &mut [Reply],
        lengths: &[usize],
        Served { core, index }: Served,
        scratch: &mut Candidates,
    ) {
        self.states.clear();
        let mut lines = Vec::new();
        for (reply, (Reply { sequence, sampler, draft, .. }, &len)) in
            replies.iter().zip(lengths).enumerate()
        {
            if let Some(sequence) = sequence.filter(|_| len > 0 && !draft.state.is_empty())
                && index.reserve(sequence, 1 + len, core.memory())
            {
                lines.push(Line { reply, sequence, sampler: sampler.unconstrained() });
                self.states.extend(&draft.state);
            }
        }
        if lines.is_empty() {
            // One stalled round must not end drafting for good.
            self.round_seconds = self.round_seconds.map(|seconds| seconds * 0.998);
            return;
        }

        let (width, vocab_size) = (self.states.len() / lines.len(), core.vocab_size());
        for round in 0.. {
            self.batch.clear();
            for line in &lines {
                let Reply { tokens, media, draft, .. } = &replies[line.reply];
                let newest = draft.guess.last().or(tokens.last());
                self.batch.push(line.sequence, tokens.len() - 1 + round, newest, 1);
                self.batch.add_media(media);
            }
            let (began, stepping) = (Instant::now(), &mut *core);
            let (batch, states) = (&self.batch, &self.states);
            let Ok(logits) = attempt(move || { stepping }.step_head(batch, states, round)) else {
                return;
            };
            for (line, logits) in lines.iter_mut().zip(logits.chunks(vocab_size)) {
                replies[line.reply].draft.guess.extend(draw(&mut line.sampler, logits, scratch));
            }
            self.round_seconds = blend(self.round_seconds, began.elapsed().as_secs_f64());

            let Ok(states) = core.logit_states() else { return };
            let mut states = states.chunks(width);
            self.states.clear();
            lines.retain(|line| {
                let guessed = replies[line.reply].draft.guess.len();
                let state =
                    states.next().filter(|_| round < guessed && guessed < lengths[line.reply]);
                state.inspect(|state| self.states.extend(*state)).is_some()
            });
            if lines.is_empty() {
                return;
            }
        }
    }
}
