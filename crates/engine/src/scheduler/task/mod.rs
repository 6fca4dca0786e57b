//! A job in progress: its tokens so far, and the rows that it needs.

mod logits;

use std::ops::Range;
use std::time::{Duration, Instant};

use tokenmill_model::{Batch, SequenceId};
use tokenmill_sampling::{SampleError, Sampler};

use super::keys::Keys;
use super::pooling::Pool;
use super::stops::Stops;
use crate::draft::{Draft, Reply};
use crate::lookahead::{ALLOWANCE, Lookahead, Pending};
use crate::outbox::{Outbox, Progress};
use crate::prefix::{Digest, Symbol};
use crate::transfer::Transfer;
use crate::{Event, Job};

/// Quick masks in a row after which a slow grammar is trusted again.
const PROBATION: u32 = 8;

/// A reply is expected to go on for as long as it has so far, and for at least this many tokens.
const USUAL_REPLY: usize = 128;

/// The order of service: priority, then turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: i64,
    pub turn: u64,
}

pub(super) struct Task {
    job: Job,
    pub outbox: Outbox,
    pub submission: u64,
    pub rank: Rank,
    /// Jobs of better priority that started while this one was the longest waiting.
    pub overtaken: usize,
    /// Set while its reader is too far behind.
    pub stalled_since: Option<Instant>,
    /// Leading pages that the disk cache has been offered since the task last started.
    pub offered_pages: usize,
    /// The index's time when it began to read a prefix from the disk cache that it has yet to finish.
    pub restoring_since: Option<u64>,
    /// Until its part is done.
    pub transfer: Option<Transfer>,
    pub stops: Stops,
    /// Whether another prompt can use the state that its next step leaves.
    pub is_followed: bool,
    /// It was in a step that failed, and has steps to itself until it has this many rows again.
    pub suspect_until: usize,
    pub root: Digest,
    /// Prompt and output. The newest token is never computed yet.
    pub tokens: Vec<u32>,
    /// `None` while the task waits.
    pub sequence: Option<SequenceId>,
    pub draft: Draft,
    pub pool: Option<Pool>,
    pub keys: Keys,
    /// Made with the first token, so that a waiting task stays small.
    sampler: Option<Sampler>,
    /// Set while the sampler is away, working on its grammar.
    pub pending: Option<Pending>,
    /// Whether a token has been drawn that the grammar has not looked beyond.
    needs_lookahead: bool,
    probation: u32,
    /// Prompt rows whose scores have been sent.
    scored: usize,
    started: bool,
}

impl Task {
    pub fn new(
        mut job: Job,
        keys: Keys,
        pool: Option<Pool>,
        outbox: Outbox,
        submission: u64,
        turn: u64,
        context: usize,
    ) -> Self {
        job.max_tokens = job.max_tokens.min(context - job.prompt.len());
        let mut stops = Stops::new(&job.message_ends, job.prompt.len());
        keys.adapted_from.into_iter().for_each(|start| stops.cover(start));
        Self {
            outbox,
            submission,
            rank: Rank { priority: job.priority, turn },
            overtaken: 0,
            stalled_since: None,
            offered_pages: 0,
            restoring_since: None,
            transfer: job.transfer.take(),
            stops,
            is_followed: false,
            suspect_until: 0,
            root: Keys::root(&job),
            keys,
            tokens: job.prompt.to_vec(),
            sequence: None,
            draft: Draft::default(),
            pool,
            sampler: None,
            pending: None,
            needs_lookahead: false,
            probation: 0,
            scored: 0,
            started: false,
            job,
        }
    }

    /// Takes over from a task on another replica. Its tokens are kept rather than drawn again, since
    /// that replica's bits may differ.
    pub fn go_on_from(&mut self, progress: Progress) {
        (self.started, self.scored) = (progress.has_started, progress.scored);
        if progress.tokens.is_empty() {
            return;
        }
        sampler_of(&mut self.sampler, &self.job).replay(&progress.tokens, progress.surprise_limit);
        progress.tokens.iter().for_each(|&token| self.keys.push(token));
        self.tokens.extend(progress.tokens);
        // The grammar has the whole reply to catch up with, which is work for the slow lane.
        self.needs_lookahead = self.job.constraint.is_some();
        self.probation = self.needs_lookahead.into();
    }

    pub fn is_scoring(&self) -> bool {
        self.job.prompt_logprobs.is_some() && self.scored + 1 < self.job.prompt.len()
    }

    /// An encoder's rows all see each other, so none is computed without the rest or ever reused.
    pub fn is_indivisible(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.is_encoded)
    }

    pub fn prompt_len(&self) -> usize {
        self.job.prompt.len()
    }

    /// Whether `rows` is just the newest token of a reply.
    pub fn is_decoding(&self, rows: &Range<usize>) -> bool {
        self.generated() > 0 && rows.start + 1 == self.tokens.len()
    }

    pub fn is_ready(&self) -> bool {
        self.pending.is_none()
            && self.stalled_since.is_none()
            && self.transfer.as_ref().is_none_or(Transfer::is_ready)
    }

    pub fn has_started(&self) -> bool {
        self.started
    }

    pub fn is_over(&self) -> bool {
        self.outbox.has_ended() || self.outbox.is_cancelled()
    }

    pub fn wants_draft_scores(&self) -> bool {
        self.job.draft_logprobs
    }

    /// `max_rewind` is the most rows that the model can take back.
    pub fn as_reply(&mut self, max_rewind: usize) -> Reply<'_> {
        // Checking a draft takes a mask for each token, on the engine's thread.
        let room = if self.has_slow_grammar() { 0 } else { self.job.max_tokens };
        let room = room.saturating_sub(self.generated() + 1);
        let tokens_ahead = room.min(self.generated().max(USUAL_REPLY));
        let room = room.min(max_rewind);
        let Self { job, root, tokens, keys, sampler, draft, .. } = self;
        let (sequence, sampler) = (self.sequence, sampler_of(sampler, job));
        let (root, keys) = (*root, keys.symbols());
        let media = &job.media;
        Reply { root, tokens, keys, media, sequence, sampler, room, tokens_ahead, draft }
    }

    pub fn has_slow_grammar(&self) -> bool {
        self.probation > 0
    }

    /// Gives up the sampler if its grammar has work to do. [`Self::resume`] takes it back.
    pub fn lend_sampler(&mut self) -> Option<Sampler> {
        self.sampler.take_if(|_| std::mem::take(&mut self.needs_lookahead))
    }

    pub fn resume(&mut self, Lookahead { sampler, forced, elapsed }: Lookahead) {
        (self.sampler, self.pending) = (Some(sampler), None);
        self.probation = self.probation.saturating_sub(1);
        self.note_grammar_time(elapsed);
        match forced {
            Ok(forced) => self.draft.force(forced),
            Err(error) => self.outbox.send(failure(error)),
        }
    }

    fn note_grammar_time(&mut self, elapsed: Duration) {
        if self.job.constraint.is_some() && elapsed > ALLOWANCE {
            self.probation = PROBATION;
        }
    }

    pub fn generated(&self) -> usize {
        self.tokens.len() - self.job.prompt.len()
    }

    /// Its tokens as the prefix index and the disk cache see them.
    pub fn keys(&self) -> &[Symbol] {
        self.keys.symbols()
    }

    /// Its keys, if they are those of `job` too.
    pub fn keys_for(&self, job: &Job) -> Option<Keys> {
        (self.generated() == 0 && Keys::are_same(&self.job, job)).then(|| self.keys.clone())
    }

    /// The keys that may come from the cache. Pages hold no logits or states, so the first row
    /// whose own are needed ends them.
    pub fn reusable(&self) -> &[Symbol] {
        let last = self.tokens.len() - 1;
        &self.keys()[..match &self.pool {
            Some(pool) => pool.reusable().min(last),
            None if self.is_scoring() => self.scored,
            None => last,
        }]
    }

    /// How many of the last of `rows`, and of the draft that follows them, must give logits.
    pub fn logit_rows(&self, rows: &Range<usize>) -> usize {
        if self.pool.is_some() {
            return 0;
        }
        rows.end.saturating_sub(rows.start.max(self.reusable().len())) + self.draft.tokens().len()
    }

    pub fn add_to(&self, batch: &mut Batch, rows: &Range<usize>) {
        let sequence = self.sequence.expect("planned tasks are running");
        let tokens = self.tokens[rows.clone()].iter().chain(self.draft.tokens());
        match &self.pool {
            Some(pool) => {
                let states = pool.wanted(rows);
                batch.push_pooled(sequence, rows.start, tokens, states, pool.second_segment);
            }
            None => batch.push(sequence, rows.start, tokens, self.logit_rows(rows)),
        }
        batch.add_media(&self.job.media);
        if let (Some(adapter), Some(start)) = (&self.job.adapter, self.keys.adapted_from) {
            batch.adapt(adapter, 1.0, start);
        }
    }
}

fn sampler_of<'a>(sampler: &'a mut Option<Sampler>, job: &Job) -> &'a mut Sampler {
    sampler.get_or_insert_with(|| {
        let constraint = job.constraint.as_ref().map(|constraint| constraint.fork());
        Sampler::new(&job.sampling, job.choice, &job.prompt).with_constraint(constraint)
    })
}

fn failure(error: SampleError) -> Event {
    match error {
        SampleError::NotFinite => Event::Failed(error.to_string()),
        SampleError::NoCandidate | SampleError::Constraint(_) => {
            Event::Unsatisfiable(error.to_string())
        }
    }
}
