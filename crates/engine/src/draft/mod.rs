//! Speculation: guess a reply's next tokens, and check them all in one step.
//!
//! A guess is accepted only if it equals the token that the sampler draws there anyway, so drafts
//! change the speed and never the output.

mod economy;
mod lookup;
mod model;

use std::time::Duration;

use tokenmill_model::SequenceId;
use tokenmill_sampling::{Candidates, Sampler};

use crate::Core;
use crate::prefix::{Digest, common_len};
use economy::{Costs, Odds};
use model::ModelDrafter;

pub const MAX_DRAFT_TOKENS: usize = 15;

pub enum DraftSource {
    /// Continues as the text did the last time that it ended this way.
    PromptLookup,
    /// A smaller model with the same token ids, and a cache of its own.
    Model(Box<dyn Core>),
}

pub struct Drafting {
    pub source: DraftSource,
    /// Always draft this many. By default drafts are as long as pays, which may be not at all.
    pub fixed_tokens: Option<usize>,
}

/// One reply's side of speculation.
#[derive(Default)]
pub(crate) struct Draft {
    /// What may follow. Guesses beyond `checked` cost nothing and still teach the odds.
    guess: Vec<u32>,
    /// How many of `guess` the next step computes.
    checked: usize,
    /// The class of the first guess: for a lookup, the length of its match.
    class: usize,
    odds: Odds,
    /// In the draft model's memory.
    sequence: Option<SequenceId>,
}

impl Draft {
    pub fn tokens(&self) -> &[u32] {
        &self.guess[..self.checked]
    }

    pub fn shorten(&mut self, len: usize) {
        self.checked = self.checked.min(len);
    }
}

/// A reply that is about to get its next token.
pub(crate) struct Reply<'a> {
    pub root: Digest,
    pub tokens: &'a [u32],
    pub sampler: &'a Sampler,
    /// Most tokens that are worth drafting before the reply must end.
    pub room: usize,
    pub draft: &'a mut Draft,
}

pub(crate) struct Drafter {
    /// `None` for prompt lookup.
    model: Option<ModelDrafter>,
    fixed_tokens: Option<usize>,
    costs: Costs,
}

impl Drafter {
    pub fn new(drafting: Drafting, vocab_size: usize) -> Self {
        let model = match drafting.source {
            DraftSource::PromptLookup => None,
            DraftSource::Model(core) => Some(ModelDrafter::new(core, vocab_size)),
        };
        Self { model, fixed_tokens: drafting.fixed_tokens, costs: Costs::default() }
    }

    /// Drafts for the replies that make up a step. `pause` bounds a draft model's catching up.
    pub fn propose(&mut self, replies: &mut [Reply], pause: Duration, scratch: &mut Candidates) {
        let longest = self.fixed_tokens.unwrap_or(MAX_DRAFT_TOKENS).min(MAX_DRAFT_TOKENS);
        let mut chances = Vec::with_capacity(replies.len());
        for Reply { tokens, room, draft, .. } in replies.iter_mut() {
            let mut limit = longest.min(*room);
            if self.model.is_none() {
                let (matched, following) = lookup::continuation(tokens, limit + 1);
                limit = limit.min(following.len());
                (draft.class, draft.guess) = (matched, following);
            }
            let chance = |index| draft.odds.of(self.class(draft, index));
            chances.push((0..limit).map(chance).collect::<Vec<_>>());
        }
        let lengths = match self.fixed_tokens {
            Some(_) => chances.iter().map(Vec::len).collect(),
            None => self
                .costs
                .best_lengths(&chances, self.model.as_ref().map(ModelDrafter::round_seconds)),
        };
        if let Some(model) = &mut self.model {
            model.guess(replies, &lengths, pause, scratch);
        }
        for (reply, len) in replies.iter_mut().zip(lengths) {
            reply.draft.checked = len.min(reply.draft.guess.len());
        }
    }

    /// Learns from a step that computed `rows` rows of replies and nothing else.
    pub fn record_step(&mut self, rows: usize, elapsed: Duration) {
        self.costs.record(rows, elapsed.as_secs_f64());
    }

    /// Learns from the last `emitted` of `tokens`, and forgets the guesses.
    pub fn settle(&mut self, draft: &mut Draft, tokens: &[u32], emitted: usize) {
        let right = common_len(&draft.guess, &tokens[tokens.len() - emitted..]);
        for index in 0..(right + 1).min(emitted).min(draft.guess.len()) {
            draft.odds.record(self.class(draft, index), index < right);
        }
        if let Some(model) = &mut self.model {
            if draft.guess.is_empty() {
                // A draft model is judged only when it runs, so it gets another try in time.
                draft.odds.fade();
            }
            model.rewind(draft, tokens.len() - 1);
        }
        draft.guess.clear();
        draft.checked = 0;
    }

    /// For a reply that stops running.
    pub fn release(&mut self, draft: &mut Draft, root: Digest, tokens: &[u32]) {
        if let Some(model) = &mut self.model {
            model.release(draft, root, tokens);
        }
    }

    /// Guesses of one class are taken to be equally likely. Each right lookup lengthens the match.
    fn class(&self, draft: &Draft, index: usize) -> usize {
        if self.model.is_some() { economy::MODEL_CLASS } else { draft.class + index }
    }
}
