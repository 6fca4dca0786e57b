//! What becomes of a task's logits: scores, tokens and the events that carry them.

use std::ops::Range;
use std::time::Instant;

use tokenmill_sampling::{Candidates, SampleError, score};

use super::{Task, failure, sampler_of};
use crate::{Event, Finish, Stats};

impl Task {
    /// Tells the reader of the first step, which began at position `cached_tokens`.
    pub fn announce(&mut self, cached_tokens: usize, began: Instant, stats: &mut Stats) {
        if !std::mem::replace(&mut self.started, true) {
            if self.job.choice == 0 {
                stats.prompt_tokens += self.job.prompt.len() as u64;
                stats.cached_tokens += cached_tokens as u64;
            }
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
        let began = Instant::now();
        for (index, (_, logits)) in rows.enumerate() {
            if self.job.max_tokens == 0 {
                return self.outbox.send(Event::Finished(Finish::Length));
            }
            let token = match self.generate(logits, scratch) {
                Ok(token) => token,
                Err(error) => return self.outbox.send(failure(error)),
            };
            let is_accepted = self.draft.tokens().get(index) == Some(&token);
            stats.generated_tokens += 1;
            stats.accepted_tokens += u64::from(is_accepted);
            self.note_grammar_time(began.elapsed());
            if !is_accepted || self.outbox.has_ended() || self.has_slow_grammar() {
                break;
            }
        }
    }

    fn generate(&mut self, logits: &[f32], scratch: &mut Candidates) -> Result<u32, SampleError> {
        let job = &self.job;
        let sampler = sampler_of(&mut self.sampler, job);
        let token = sampler.sample(logits, scratch)?;
        let top = job.logprobs.unwrap_or(0);
        let mut score = |logits: &[f32]| sampler.score(logits, token, top, job.report, scratch);
        let scores = job.logprobs.map(|_| score(logits)).transpose()?;
        let draft_scores = self.draft.logits().map(score).transpose()?;
        sampler.accept(token);
        self.outbox.surprise_limit = sampler.surprise_limit();
        self.tokens.push(token);
        self.keys.push(token);
        self.needs_lookahead = job.constraint.is_some();
        self.outbox.send(Event::Token { token, scores, draft_scores });
        let may_stop = self.generated() > job.sampling.min_tokens;
        if job.final_tokens.contains(&token) || (may_stop && job.stop_tokens.contains(&token)) {
            self.outbox.send(Event::Finished(Finish::Stop));
        } else if self.generated() == job.max_tokens {
            self.outbox.send(Event::Finished(Finish::Length));
        }
        Ok(token)
    }
}
