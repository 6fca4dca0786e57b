//! The way back from the engine to whoever submitted the jobs.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread::Thread;
use std::time::Instant;

use futures::Stream;
use tokenmill_sampling::TokenScores;

/// Unread tokens and scores at which a submission's jobs are set aside until it is read again. Those
/// of its latest step do not count, since nobody could have read them yet.
const MAX_BACKLOG: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    Stop,
    Length,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The job's first step is done.
    Started {
        /// Prompt tokens that did not need computing.
        cached_tokens: usize,
        /// When that step began.
        began: Instant,
    },
    /// Scores of the next prompt tokens; the very first token has none.
    PromptScores(Vec<TokenScores>),
    /// A generated token. A stop token is sent too.
    Token {
        token: u32,
        scores: Option<TokenScores>,
        draft_scores: Option<TokenScores>,
    },
    /// The embedding or scores of a pooled job, not normalised.
    Pooled(Vec<f32>),
    Finished(Finish),
    /// The job's own grammar and bans leave no way to go on.
    Unsatisfiable(String),
    Failed(String),
}

impl Event {
    fn is_last(&self) -> bool {
        matches!(self, Self::Finished(_) | Self::Unsatisfiable(_) | Self::Failed(_))
    }

    fn weight(&self) -> usize {
        match self {
            Self::PromptScores(all) => all.iter().map(|scores| 1 + scores.top.len()).sum(),
            Self::Token { scores, draft_scores, .. } => {
                1 + scores.iter().chain(draft_scores).map(|scores| scores.top.len()).sum::<usize>()
            }
            _ => 1,
        }
    }
}

#[derive(Default)]
struct Queue {
    events: VecDeque<(usize, Event)>,
    reader: Option<Waker>,
}

struct Channel {
    queue: Mutex<Queue>,
    backlog: AtomicUsize,
    /// What the latest step that had events for it added to the backlog.
    fresh: AtomicUsize,
    /// Per job: the reader has seen its end or lost interest.
    closed: Box<[AtomicBool]>,
    engine: Thread,
}

impl Channel {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The events of one submission, each with its job's index. Dropping it cancels the jobs.
pub struct Events {
    channel: Arc<Channel>,
    open: usize,
}

impl Events {
    /// `engine` is unparked when the reader's doings give it work.
    pub(crate) fn new(jobs: usize, engine: Thread) -> (Self, Vec<Outbox>) {
        let channel = Arc::new(Channel {
            queue: Mutex::default(),
            backlog: AtomicUsize::new(0),
            fresh: AtomicUsize::new(0),
            closed: (0..jobs).map(|_| AtomicBool::new(false)).collect(),
            engine,
        });
        let outbox =
            |index| Outbox { channel: channel.clone(), index, held: Vec::new(), ended: false };
        let outboxes = (0..jobs).map(outbox).collect();
        (Self { channel, open: jobs }, outboxes)
    }

    /// Ends one job; no more of its events arrive.
    pub fn cancel(&mut self, index: usize) {
        if !self.channel.closed[index].swap(true, Relaxed) {
            self.open -= 1;
            self.channel.engine.unpark();
        }
    }
}

impl Stream for Events {
    type Item = (usize, Event);

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.open > 0 {
            let mut queue = self.channel.queue();
            let Some((index, event)) = queue.events.pop_front() else {
                queue.reader = Some(context.waker().clone());
                return Poll::Pending;
            };
            drop(queue);
            if self.channel.backlog.fetch_sub(event.weight(), Relaxed) >= MAX_BACKLOG {
                self.channel.engine.unpark();
            }
            if !self.channel.closed[index].load(Relaxed) {
                if event.is_last() {
                    self.cancel(index);
                }
                return Poll::Ready(Some((index, event)));
            }
        }
        Poll::Ready(None)
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        (0..self.channel.closed.len()).for_each(|index| self.cancel(index));
    }
}

/// The engine's end for one job. Whatever happens to it, the reader gets a last event.
pub(crate) struct Outbox {
    channel: Arc<Channel>,
    index: usize,
    held: Vec<Event>,
    ended: bool,
}

impl Outbox {
    /// Holds an event until [`Self::deliver_step`].
    pub fn send(&mut self, event: Event) {
        self.ended |= event.is_last();
        self.held.push(event);
    }

    /// Readers share the cores, so they get a step's events only when all of its work is done.
    pub fn deliver_step<'a>(outboxes: impl Iterator<Item = &'a mut Self>) {
        let outboxes: Vec<_> = outboxes.filter(|outbox| !outbox.held.is_empty()).collect();
        outboxes.iter().for_each(|outbox| outbox.channel.fresh.store(0, Relaxed));
        outboxes.into_iter().for_each(Self::deliver);
    }

    fn deliver(&mut self) {
        let weight = self.held.iter().map(Event::weight).sum();
        self.channel.fresh.fetch_add(weight, Relaxed);
        self.channel.backlog.fetch_add(weight, Relaxed);
        let mut queue = self.channel.queue();
        queue.events.extend(self.held.drain(..).map(|event| (self.index, event)));
        let reader = queue.reader.take();
        drop(queue);
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn is_cancelled(&self) -> bool {
        self.channel.closed[self.index].load(Relaxed)
    }

    pub fn is_backed_up(&self) -> bool {
        self.channel.backlog.load(Relaxed) >= MAX_BACKLOG + self.channel.fresh.load(Relaxed)
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        if !self.ended && !self.is_cancelled() {
            self.send(Event::Failed("the engine stopped before the reply was complete".into()));
        }
        self.deliver();
    }
}
