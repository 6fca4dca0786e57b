//! The events of a reply, and their fold.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures::{Stream, StreamExt};
use tokenmill_engine::{Event, Events};

use super::choice::{Choice, Rules};
use super::delta::Delta;
use super::error::Failure;
use super::outlet::Outlet;
use super::submission::Waiting;
use super::timing::{Outcome, Stopwatch, Timings};

/// Token counts. A prompt counts once, however many choices it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub prompt_tokens: usize,
    /// The prompt tokens that came from the cache.
    pub cached_tokens: usize,
    /// The prompt tokens that hold pictures, without the markers around them.
    pub image_tokens: usize,
    pub video_tokens: usize,
    pub audio_tokens: usize,
    /// Includes the token that ended each choice, and none after it. Candidates that
    /// were left out count too.
    pub completion_tokens: usize,
    /// Those of them that were spent on thinking, between its markers.
    pub reasoning_tokens: usize,
}

/// A finished reply.
#[derive(Clone, Debug, PartialEq)]
pub struct WholeReply {
    /// Each choice's deltas joined into one, in order of index.
    pub choices: Vec<Delta>,
    pub usage: Usage,
    pub timings: Timings,
}

/// A running request: a stream with by default one [`Delta`] per generated token, and one to
/// finish each choice that no stop string ended. A [`Failure`] is the last item.
/// Dropping it cancels the work.
pub struct Reply {
    /// `None` while media are encoded, and after a failure.
    events: Option<Events>,
    media: Option<Waiting>,
    /// Every candidate; `None` once finished.
    choices: Vec<Option<Choice>>,
    /// Prompts that the engine has not begun on.
    unstarted: usize,
    unfinished: usize,
    outlet: Outlet,
    rules: Rules,
    usage: Usage,
    stopwatch: Stopwatch,
}

impl Reply {
    pub(super) fn new(
        (events, media): (Option<Events>, Option<Waiting>),
        choices: Vec<Choice>,
        outlet: Outlet,
        rules: Rules,
        usage: Usage,
        stopwatch: Stopwatch,
    ) -> Self {
        Self {
            events,
            media,
            unstarted: choices.len() / outlet.candidates,
            unfinished: choices.len(),
            choices: choices.into_iter().map(Some).collect(),
            outlet,
            rules,
            usage,
            stopwatch,
        }
    }

    /// The number of choices, over all prompts.
    pub fn choice_count(&self) -> usize {
        self.outlet.choice_count()
    }

    /// The counts up to the latest delta.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The timings up to the latest delta.
    pub fn timings(&self) -> Timings {
        self.stopwatch.timings()
    }

    /// Waits until the count of cached tokens is final. No delta is lost if this is dropped.
    pub async fn started(&mut self) -> Result<(), Failure> {
        std::future::poll_fn(|context| {
            self.stopwatch.reader_returns(Instant::now());
            while self.unstarted > 0 && ready!(self.poll_event(context))? {}
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Waits for the rest of the stream and joins it.
    pub async fn whole(mut self) -> Result<WholeReply, Failure> {
        let mut choices: Vec<Delta> = (0..self.choice_count()).map(Delta::empty).collect();
        while let Some(delta) = self.next().await.transpose()? {
            choices[delta.choice].append(delta);
        }
        Ok(WholeReply { choices, usage: self.usage, timings: self.timings() })
    }

    /// Applies the engine's next event. Gives false if no more will come.
    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, Failure>> {
        if let Some(media) = self.media.as_mut().filter(|media| !media.is_submitted()) {
            let submitted = ready!(media.poll_submit(context));
            self.events = Some(submitted.map_err(|failure| self.fail(failure))?);
            self.stopwatch.queued(Instant::now());
        }
        let is_running = self.unfinished > 0;
        let Some(events) = self.events.as_mut().filter(|_| is_running) else {
            return Poll::Ready(Ok(false));
        };
        let applied = match ready!(events.poll_next_unpin(context)) {
            Some((index, event)) => self.apply(index, event),
            None => Err(Failure::Engine("the engine stopped".into())),
        };
        Poll::Ready(applied.map(|()| true).map_err(|failure| self.fail(failure)))
    }

    fn apply(&mut self, index: usize, event: Event) -> Result<(), Failure> {
        // The engine may have run past a stop string. What it made there does not count.
        let Some(choice) = &mut self.choices[index] else { return Ok(()) };
        let now = Instant::now();
        let delta = match event {
            Event::Started { cached_tokens, began } => {
                self.stopwatch.started(began);
                if index.is_multiple_of(self.outlet.candidates) {
                    self.usage.cached_tokens += cached_tokens;
                    self.unstarted = self.unstarted.saturating_sub(1);
                }
                return Ok(());
            }
            Event::PromptScores(scores) => {
                choice.add_prompt_scores(scores);
                return Ok(());
            }
            Event::Token { token, scores, draft_scores } => {
                self.usage.completion_tokens += 1;
                self.stopwatch.token(index, now);
                if let Some(scores) = &scores {
                    self.outlet.add_logprob(index, scores.plain_logprob);
                }
                let was_thinking = choice.is_thinking() && !self.rules.end_tokens.contains(&token);
                let delta = choice.token(token, scores, draft_scores, &self.rules);
                self.usage.reasoning_tokens += usize::from(was_thinking && choice.is_thinking());
                delta
            }
            Event::Pooled(_) => return Ok(()),
            Event::Finished(reason) => choice.finish(reason.into(), &self.rules),
            Event::Unsatisfiable(message) => return Err(Failure::Unsatisfiable(message)),
            Event::Failed(message) => return Err(Failure::Engine(message)),
        };
        if delta.finish.is_some() {
            self.choices[index] = None;
            self.unfinished -= 1;
            if let Some(events) = &mut self.events {
                events.cancel(index);
            }
            if self.unfinished == 0 {
                self.stopwatch.stop(Outcome::Finished, self.events.as_ref().map(Events::replica));
            }
        }
        self.outlet.push(Delta { choice: index, elapsed: self.stopwatch.elapsed(now), ..delta });
        Ok(())
    }

    fn fail(&mut self, failure: Failure) -> Failure {
        self.abandon(match failure {
            Failure::Engine(_) => Outcome::Failed,
            Failure::Busy => Outcome::Rejected,
            Failure::Unsatisfiable(_) => Outcome::Unsatisfiable,
        });
        failure
    }

    /// The work is cancelled before anybody hears that it is.
    fn abandon(&mut self, outcome: Outcome) {
        let replica = self.events.take().map(|events| events.replica());
        self.media = None;
        self.stopwatch.stop(outcome, replica);
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.abandon(Outcome::Cancelled);
    }
}

impl Stream for Reply {
    type Item = Result<Delta, Failure>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.stopwatch.reader_returns(Instant::now());
        loop {
            if let Some(delta) = self.outlet.pop() {
                self.stopwatch.reader_leaves(Instant::now());
                return Poll::Ready(Some(Ok(delta)));
            }
            match ready!(self.poll_event(context)) {
                Ok(true) => {}
                Ok(false) => return Poll::Ready(None),
                Err(failure) => return Poll::Ready(Some(Err(failure))),
            }
        }
    }
}
