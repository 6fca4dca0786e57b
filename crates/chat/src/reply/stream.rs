//! The events of a reply, and their fold.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures::{Stream, StreamExt};
use tokenmill_engine::{Event, Events, Finish};
use tokenmill_sampling::TokenScores;

use super::choice::{Choice, Rules};
use super::error::Failure;
use super::timing::{Outcome, Stopwatch, Timings};

/// The next piece of one choice.
#[derive(Clone, Debug, PartialEq)]
pub struct Delta {
    /// The choice's index.
    pub choice: usize,
    /// Whole characters. Empty when a token has no text or its text is held back.
    pub text: String,
    /// With `logprobs`, the new tokens. They are never held back, so they can run ahead of `text`.
    pub tokens: Vec<ScoredToken>,
    /// Set on the choice's last delta.
    pub finish: Option<Finish>,
}

impl Delta {
    /// A delta that adds nothing.
    pub fn empty(choice: usize) -> Self {
        Self { choice, text: String::new(), tokens: Vec::new(), finish: None }
    }
}

/// A generated or echoed token with its log probabilities.
#[derive(Clone, Debug, PartialEq)]
pub struct ScoredToken {
    pub token: u32,
    /// Where the token starts in the choice's text, in characters.
    pub offset: usize,
    /// `None` for the first token of an echoed prompt.
    pub scores: Option<TokenScores>,
}

/// Token counts. A prompt counts once, however many choices it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub prompt_tokens: usize,
    /// The prompt tokens that came from the cache.
    pub cached_tokens: usize,
    /// Includes the token that ended each choice, and none after it.
    pub completion_tokens: usize,
}

/// A finished reply.
#[derive(Clone, Debug, PartialEq)]
pub struct WholeReply {
    /// Each choice's deltas joined into one, in order of index.
    pub choices: Vec<Delta>,
    pub usage: Usage,
}

/// A running request: a stream with one [`Delta`] per generated token, and one to finish each
/// choice that no stop string ended. A [`Failure`] is the last item. Dropping it cancels the work.
pub struct Reply {
    /// `None` after a failure.
    events: Option<Events>,
    /// `None` once finished.
    choices: Vec<Option<Choice>>,
    unfinished: usize,
    choices_per_prompt: usize,
    rules: Rules,
    usage: Usage,
    stopwatch: Stopwatch,
}

impl Reply {
    pub(super) fn new(
        events: Events,
        choices: Vec<Choice>,
        choices_per_prompt: usize,
        rules: Rules,
        prompt_tokens: usize,
        stopwatch: Stopwatch,
    ) -> Self {
        Self {
            events: Some(events),
            unfinished: choices.len(),
            choices: choices.into_iter().map(Some).collect(),
            choices_per_prompt,
            rules,
            usage: Usage { prompt_tokens, ..Usage::default() },
            stopwatch,
        }
    }

    /// The number of choices, over all prompts.
    pub fn choice_count(&self) -> usize {
        self.choices.len()
    }

    /// The counts up to the latest delta.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The timings up to the latest delta.
    pub fn timings(&self) -> Timings {
        self.stopwatch.timings()
    }

    /// Waits for the rest of the stream and joins it.
    pub async fn whole(mut self) -> Result<WholeReply, Failure> {
        let mut choices: Vec<Delta> = (0..self.choice_count()).map(Delta::empty).collect();
        while let Some(delta) = self.next().await.transpose()? {
            let choice = &mut choices[delta.choice];
            choice.text.push_str(&delta.text);
            choice.tokens.extend(delta.tokens);
            choice.finish = delta.finish;
        }
        Ok(WholeReply { choices, usage: self.usage })
    }

    fn apply(&mut self, index: usize, event: Event) -> Option<Result<Delta, Failure>> {
        // The engine may have run past a stop string. What it made there does not count.
        let choice = self.choices[index].as_mut()?;
        let delta = match event {
            Event::Started { cached_tokens, began } => {
                self.stopwatch.started(began);
                if index.is_multiple_of(self.choices_per_prompt) {
                    self.usage.cached_tokens += cached_tokens;
                }
                return None;
            }
            Event::PromptScores(scores) => {
                choice.add_prompt_scores(scores);
                return None;
            }
            Event::Token { token, scores, .. } => {
                self.usage.completion_tokens += 1;
                self.stopwatch.token(index, Instant::now());
                choice.token(token, scores, &self.rules)
            }
            Event::Finished(reason) => choice.finish(reason, &self.rules),
            Event::Unsatisfiable(message) | Event::Failed(message) => {
                return Some(Err(self.fail(message)));
            }
        };
        if delta.finish.is_some() {
            self.choices[index] = None;
            self.unfinished -= 1;
            if let Some(events) = &mut self.events {
                events.cancel(index);
            }
            if self.unfinished == 0 {
                self.stopwatch.stop(Outcome::Finished);
            }
        }
        Some(Ok(delta))
    }

    fn fail(&mut self, message: String) -> Failure {
        self.events = None;
        self.stopwatch.stop(Outcome::Failed);
        Failure(message)
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // The work is cancelled before anybody hears that it is.
        self.events = None;
        self.stopwatch.stop(Outcome::Cancelled);
    }
}

impl Stream for Reply {
    type Item = Result<Delta, Failure>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.stopwatch.reader_returns(Instant::now());
        while self.unfinished > 0
            && let Some(events) = &mut self.events
        {
            let item = match ready!(events.poll_next_unpin(context)) {
                Some((index, event)) => self.apply(index, event),
                None => Some(Err(self.fail("the engine stopped".into()))),
            };
            if item.is_some() {
                self.stopwatch.reader_leaves(Instant::now());
                return Poll::Ready(item);
            }
        }
        Poll::Ready(None)
    }
}
