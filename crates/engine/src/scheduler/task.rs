//! A job in progress: its tokens so far, and what becomes of its logits.

use std::ops::Range;
use std::time::Instant;

use tokenmill_model::{Batch, SequenceId};
use tokenmill_sampling::{Candidates, Sampler, score};

use crate::draft::{Draft, Reply};
use crate::events::Outbox;
use crate::prefix::Digest;
use crate::{Event, Finish, Job, Stats};

/// The order of service: priority, then turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: i64,
    pub turn: u64,
}

pub(super) struct Task {
    job: Job,
    pub outbox: Outbox,
    pub rank: Rank,
    /// Jobs of better priority that started while this one was the longest waiting.
    pub overtaken: usize,
    pub root: Digest,
    /// Prompt and output. The newest token is never computed yet.
    pub tokens: Vec<u32>,
    /// `None` while the task waits.
    pub sequence: Option<SequenceId>,
    pub draft: Draft,
    /// Made with the first token, so that a waiting task stays small.
    sampler: Option<Sampler>,
    /// Prompt rows whose scores have been sent.
    scored: usize,
    started: bool,
}

impl Task {
    pub fn new(mut job: Job, outbox: Outbox, turn: u64, context: usize) -> Self {
        job.max_tokens = job.max_tokens.min(context - job.prompt.len());
        Self {
            outbox,
            rank: Rank { priority: job.priority, turn },
            overtaken: 0,
            root: Digest::root(job.cache_salt.as_deref()),
            tokens: job.prompt.to_vec(),
            sequence: None,
            draft: Draft::default(),
            sampler: None,
            scored: 0,
            started: false,
            job,
        }
    }

    pub fn is_scoring(&self) -> bool {
        self.job.prompt_logprobs.is_some() && self.scored + 1 < self.job.prompt.len()
    }

    pub fn prompt_len(&self) -> usize {
        self.job.prompt.len()
    }

    /// Whether `rows` is just the newest token of a reply.
    pub fn is_decoding(&self, rows: &Range<usize>) -> bool {
        self.generated() > 0 && rows.start + 1 == self.tokens.len()
    }

    pub fn as_reply(&mut self) -> Option<Reply<'_>> {
        let room = self.job.max_tokens.saturating_sub(self.generated() + 1);
        let Self { root, tokens, sampler, draft, .. } = self;
        Some(Reply { root: *root, tokens, sampler: sampler.as_ref()?, room, draft })
    }

    pub fn generated(&self) -> usize {
        self.tokens.len() - self.job.prompt.len()
    }

    /// The tokens that may come from the cache. Pages hold no logits, so the first row whose
    /// logits are needed ends them.
    pub fn reusable(&self) -> &[u32] {
        &self.tokens[..if self.is_scoring() { self.scored } else { self.tokens.len() - 1 }]
    }

    /// How many of the last of `rows`, and of the draft that follows them, must give logits.
    pub fn logit_rows(&self, rows: &Range<usize>) -> usize {
        rows.end.saturating_sub(rows.start.max(self.reusable().len())) + self.draft.tokens().len()
    }

    pub fn add_to(&self, batch: &mut Batch, rows: &Range<usize>) {
        let sequence = self.sequence.expect("planned tasks are running");
        let tokens = self.tokens[rows.clone()].iter().chain(self.draft.tokens());
        batch.push(sequence, rows.start, tokens, self.logit_rows(rows));
    }

    /// Tells the reader of the first step, which began at position `cached_tokens`.
    pub fn announce(&mut self, cached_tokens: usize, began: Instant, stats: &mut Stats) {
        if !std::mem::replace(&mut self.started, true) {
            stats.prompt_tokens += self.job.prompt.len() as u64;
            stats.cached_tokens += cached_tokens as u64;
            self.outbox.send(Event::Started { cached_tokens, began });
        }
    }

    /// Takes in the logits of a step that computed `rows` and the draft, and sends what follows.
    pub fn absorb<'a>(
        &mut self,
        rows: &Range<usize>,
        logits: impl ExactSizeIterator<Item = &'a [f32]>,
        scratch: &mut Candidates,
        stats: &mut Stats,
    ) {
        let end = rows.end + self.draft.tokens().len();
        let mut rows = (end - logits.len()..end).zip(logits).peekable();
        if let Some(top) = self.job.prompt_logprobs.filter(|_| self.is_scoring()) {
            let prompt = &self.job.prompt;
            let scores: Vec<_> =
                std::iter::from_fn(|| rows.next_if(|(row, _)| row + 1 < prompt.len()))
                    .map(|(row, logits)| score(logits, prompt[row + 1], top))
                    .collect();
            self.scored += scores.len();
            if scores.iter().any(|scores| scores.chosen.logprob.is_nan()) {
                return self
                    .outbox
                    .send(Event::Failed("the model's logits are not numbers".into()));
            }
            if !scores.is_empty() {
                self.outbox.send(Event::PromptScores(scores));
            }
        }
        stats.drafted_tokens += self.draft.tokens().len() as u64;
        for (index, (_, logits)) in rows.enumerate() {
            let Some(token) = self.generate(logits, scratch) else { break };
            let is_accepted = self.draft.tokens().get(index) == Some(&token);
            stats.generated_tokens += 1;
            stats.accepted_tokens += u64::from(is_accepted);
            if !is_accepted || self.outbox.has_ended() {
                break;
            }
        }
    }

    fn generate(&mut self, logits: &[f32], scratch: &mut Candidates) -> Option<u32> {
        let job = &self.job;
        if job.max_tokens == 0 {
            self.outbox.send(Event::Finished(Finish::Length));
            return None;
        }
        let sampler = self
            .sampler
            .get_or_insert_with(|| Sampler::new(&job.sampling, job.choice, &job.prompt));
        let token = match sampler.sample(logits, scratch) {
            Ok(token) => token,
            Err(error) => {
                self.outbox.send(Event::Failed(error.to_string()));
                return None;
            }
        };
        sampler.accept(token);
        self.tokens.push(token);
        let scores = job.logprobs.map(|top| score(logits, token, top));
        self.outbox.send(Event::Token { token, scores });
        if job.stop_tokens.contains(&token) {
            self.outbox.send(Event::Finished(Finish::Stop));
        } else if self.generated() == job.max_tokens {
            self.outbox.send(Event::Finished(Finish::Length));
        }
        Some(token)
    }
}
