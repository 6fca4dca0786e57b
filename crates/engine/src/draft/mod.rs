//! Speculation: guess a reply's next tokens, and check them all in one step.
//!
//! A guess is accepted only if it equals the token that the sampler draws there anyway, so drafts
//! change the speed and never the output.

mod economy;
mod head;
mod lookup;
mod model;

use std::time::Duration;

use tokenmill_model::{MediaSpan, SequenceId};
use tokenmill_sampling::{Candidates, Sampler};

use crate::Core;
use crate::core::{MAX_EXTRA_LOGIT_ROWS, guarded};
use crate::prefix::{Digest, PrefixIndex, Symbol, common_len};
use economy::{Costs, Odds, Prospect};
use head::HeadDrafter;
use model::ModelDrafter;

pub const MAX_DRAFT_TOKENS: usize = 15;

pub enum DraftSource {
    /// Continues as the text did the last time that it ended this way.
    PromptLookup,
    /// A smaller model with the same token ids, and a cache of its own.
    Model(Box<dyn Core>),
    /// The served model's next-token (MTP) head, which must have been loaded.
    Head,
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
    /// The guess is a grammar's forced text, which is always worth checking.
    is_forced: bool,
    odds: Odds,
    /// The draft model's logits for the next token, if they were asked for.
    logits: Option<Vec<f32>>,
    /// In the draft model's memory.
    sequence: Option<SequenceId>,
    /// For a head: the final state of the row that gave the newest token.
    pub state: Vec<f32>,
}

impl Draft {
    pub fn tokens(&self) -> &[u32] {
        &self.guess[..self.checked]
    }

    pub fn logits(&self) -> Option<&[f32]> {
        self.logits.as_deref()
    }

    pub fn force(&mut self, tokens: Vec<u32>) {
        (self.is_forced, self.guess) = (!tokens.is_empty(), tokens);
    }

    pub fn shorten(&mut self, len: usize) {
        self.checked = self.checked.min(len);
    }
}

/// A reply that is about to get its next token.
pub(crate) struct Reply<'a> {
    pub root: Digest,
    pub tokens: &'a [u32],
    pub keys: &'a [Symbol],
    /// Only the served model can take these. A draft model sees their placeholders.
    pub media: &'a [MediaSpan],
    /// In the served model's memory.
    pub sequence: Option<SequenceId>,
    pub sampler: &'a Sampler,
    /// Most tokens that are worth drafting before the reply must end.
    pub room: usize,
    /// How many more tokens the reply is expected to have.
    pub tokens_ahead: usize,
    pub draft: &'a mut Draft,
}

/// The served model, and the index that gives up pages for it.
pub(crate) struct Served<'a> {
    pub core: &'a mut dyn Core,
    pub index: &'a mut PrefixIndex,
}

pub(crate) struct Drafter {
    looks_up: bool,
    model: Option<ModelDrafter>,
    head: Option<HeadDrafter>,
    fixed_tokens: Option<usize>,
    costs: Costs,
}

impl Drafter {
    /// Without `drafting`, only forced text is drafted.
    pub fn new(drafting: Option<Drafting>, vocab_size: usize) -> Self {
        let fixed_tokens = drafting.as_ref().and_then(|drafting| drafting.fixed_tokens);
        let (mut looks_up, mut model, mut head) = (false, None, None);
        match drafting.map(|drafting| drafting.source) {
            None => {}
            Some(DraftSource::PromptLookup) => looks_up = true,
            Some(DraftSource::Model(core)) => model = Some(ModelDrafter::new(core, vocab_size)),
            Some(DraftSource::Head) => head = Some(HeadDrafter::default()),
        }
        Self { looks_up, model, head, fixed_tokens, costs: Costs::default() }
    }

    pub fn has_head(&self) -> bool {
        self.head.is_some()
    }

    pub fn has_model(&self) -> bool {
        self.model.is_some()
    }

    /// Gives the draft model's logits to the replies that it can catch up with in `pause`. False if
    /// it could compute nothing at all.
    pub fn score(&mut self, replies: &mut [Reply], pause: Duration) -> bool {
        self.model.as_mut().is_some_and(|model| model.score(replies, pause))
    }

    /// Drafts for the replies that make up a step. `pause` bounds a draft model's catching up.
    pub fn propose(
        &mut self,
        replies: &mut [Reply],
        served: Served,
        pause: Duration,
        scratch: &mut Candidates,
    ) {
        let longest = self.fixed_tokens.unwrap_or(MAX_DRAFT_TOKENS).min(MAX_DRAFT_TOKENS);
        let mut prospects = Vec::with_capacity(replies.len());
        for reply in replies.iter_mut() {
            let catch_up = self.model.as_mut().map_or(0.0, |model| model.catch_up_seconds(reply));
            let Reply { tokens, room, tokens_ahead, draft, .. } = reply;
            let mut limit = longest.min(*room);
            if draft.is_forced || !(self.looks_up || self.computes_guesses()) {
                limit = 0;
            } else if self.looks_up {
                let (matched, following) = lookup::continuation(tokens, limit + 1);
                limit = limit.min(following.len());
                (draft.class, draft.guess) = (matched, following);
            }
            let chance = |index| draft.odds.of(self.class(draft, index));
            let chances = (0..limit).map(chance).collect();
            prospects.push(Prospect { chances, catch_up, tokens_ahead: *tokens_ahead });
        }
        let round = self.model.as_ref().map(ModelDrafter::round_seconds);
        let round = round.or(self.head.as_ref().map(HeadDrafter::round_seconds));
        let mut lengths = match self.fixed_tokens {
            Some(_) => prospects.iter().map(|prospect| prospect.chances.len()).collect(),
            None => self.costs.best_lengths(prospects, round),
        };
        let mut rows_left = MAX_EXTRA_LOGIT_ROWS;
        for (Reply { room, draft, .. }, len) in replies.iter_mut().zip(&mut lengths) {
            if draft.is_forced {
                draft.checked = draft.guess.len().min(*room).min(MAX_DRAFT_TOKENS).min(rows_left);
                rows_left -= draft.checked;
            }
            *len = rows_left.min(*len);
            rows_left -= *len;
        }
        if let Some(model) = &mut self.model {
            model.guess(replies, &lengths, pause, scratch);
        } else if let Some(head) = &mut self.head {
            head.guess(replies, &lengths, served, scratch);
        }
        for (Reply { draft, .. }, len) in replies.iter_mut().zip(lengths) {
            if !draft.is_forced {
                draft.checked = len.min(draft.guess.len());
            }
        }
    }

    /// Learns from a step that computed `rows` rows of replies and nothing else.
    pub fn record_step(&mut self, rows: usize, elapsed: Duration) {
        self.costs.record(rows, elapsed.as_secs_f64());
    }

    /// Learns from the last `emitted` of `tokens`, and forgets the guesses.
    pub fn settle(&mut self, draft: &mut Draft, tokens: &[u32], emitted: usize) {
        let right = common_len(&draft.guess, &tokens[tokens.len() - emitted..]);
        let judged =
            if draft.is_forced { 0 } else { (right + 1).min(emitted).min(draft.guess.len()) };
        for index in 0..judged {
            draft.odds.record(self.class(draft, index), index < right);
        }
        if self.computes_guesses() && draft.guess.is_empty() {
            // A model or head is judged only when it runs, so it gets another try in time.
            draft.odds.fade();
        }
        if let Some(model) = &mut self.model {
            model.rewind(draft, tokens.len() - 1);
        }
        if emitted > 0 {
            draft.force(Vec::new());
        }
        (draft.checked, draft.logits) = (0, None);
    }

    /// For a reply that stops running.
    pub fn release(&mut self, draft: &mut Draft, root: Digest, keys: &[Symbol]) {
        if let Some(model) = &mut self.model {
            model.release(draft, root, keys);
        }
    }

    /// Guesses of one class are taken to be equally likely. Each right lookup lengthens the match.
    fn class(&self, draft: &Draft, index: usize) -> usize {
        if self.computes_guesses() { economy::MODEL_CLASS } else { draft.class + index }
    }

    fn computes_guesses(&self) -> bool {
        self.has_model() || self.has_head()
    }
}

/// The guess that a copy of a reply's sampler draws, and goes on from.
fn draw(sampler: &mut Sampler, logits: &[f32], scratch: &mut Candidates) -> Option<u32> {
    let token = guarded(|| sampler.sample(logits, scratch)).ok()?.ok()?;
    sampler.accept(token);
    Some(token)
}

/// A running mean of timings.
fn blend(old: Option<f64>, new: f64) -> Option<f64> {
    Some(old.map_or(new, |old| 0.8 * old + 0.2 * new))
}
