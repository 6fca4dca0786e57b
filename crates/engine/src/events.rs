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

use crate::outbox::{Lease, Progress};

/// Unread tokens and scores at which a submission's jobs are set aside until it is read again. Those
/// of its latest step do not count, since nobody could have read them yet.
pub(crate) const MAX_BACKLOG: usize = 4096;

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
    pub(crate) fn is_last(&self) -> bool {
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
pub(crate) struct Queue {
    events: VecDeque<(usize, Event)>,
    reader: Option<Waker>,
    /// Of each job.
    pub progress: Vec<Progress>,
    pub replica: usize,
    /// Unparked when the reader's doings give it work.
    pub engine: Option<Thread>,
}

pub(crate) struct Channel {
    queue: Mutex<Queue>,
    pub backlog: AtomicUsize,
    /// What the latest step that had events for it added to the backlog.
    pub fresh: AtomicUsize,
    /// Per job: the reader has seen its end or lost interest.
    closed: Box<[AtomicBool]>,
}

impl Channel {
    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_closed(&self, index: usize) -> bool {
        self.closed[index].load(Relaxed)
    }

    pub fn post(&self, mut queue: MutexGuard<Queue>, events: impl Iterator<Item = (usize, Event)>) {
        for (index, event) in events {
            self.fresh.fetch_add(event.weight(), Relaxed);
            self.backlog.fetch_add(event.weight(), Relaxed);
            queue.progress[index].note(&event);
            queue.events.push_back((index, event));
        }
        let reader = queue.reader.take();
        drop(queue);
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    fn wake_engine(&self) {
        self.queue().engine.iter().for_each(Thread::unpark);
    }
}

/// The events of one submission, each with its job's index. Dropping it cancels the jobs.
pub struct Events {
    channel: Arc<Channel>,
    open: usize,
}

impl Events {
    pub(crate) fn new(jobs: usize) -> (Self, Arc<Lease>) {
        let queue = Queue { progress: vec![Progress::default(); jobs], ..Queue::default() };
        let channel = Arc::new(Channel {
            queue: Mutex::new(queue),
            backlog: AtomicUsize::new(0),
            fresh: AtomicUsize::new(0),
            closed: (0..jobs).map(|_| AtomicBool::new(false)).collect(),
        });
        (Self { channel: channel.clone(), open: jobs }, Lease::new(channel))
    }

    /// The replica that has the jobs, or had them last.
    pub fn replica(&self) -> usize {
        self.channel.queue().replica
    }

    /// Ends one job; no more of its events arrive.
    pub fn cancel(&mut self, index: usize) {
        if !self.channel.closed[index].swap(true, Relaxed) {
            self.open -= 1;
            self.channel.wake_engine();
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
                self.channel.wake_engine();
            }
            if !self.channel.is_closed(index) {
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
