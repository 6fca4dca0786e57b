//! A scheduler's end of a submission's events, which can be taken from it and given to another.
//!
//! What has been delivered is recorded under the same lock that a lease is revoked under. So the
//! next holder goes on from exactly what the reader has, whatever the last one is still doing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use crate::Event;
use crate::events::{Channel, MAX_BACKLOG, Queue};

pub(crate) const STOPPED: &str = "the engine stopped before the reply was complete";

/// What has been delivered for a job.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub has_started: bool,
    /// Prompt rows whose scores have been sent.
    pub scored: usize,
    pub tokens: Vec<u32>,
    /// The one part of a sampler's state that does not follow from the tokens.
    pub surprise_limit: Option<f64>,
    has_ended: bool,
}

impl Progress {
    pub fn note(&mut self, event: &Event) {
        self.has_ended |= event.is_last();
        match event {
            Event::Started { .. } => self.has_started = true,
            Event::PromptScores(scores) => self.scored += scores.len(),
            Event::Token { token, .. } => self.tokens.push(*token),
            _ => {}
        }
    }
}

/// The right to deliver a submission's events. At most one is in force.
pub(crate) struct Lease {
    channel: Arc<Channel>,
    is_revoked: AtomicBool,
    /// One of its jobs is in a step, or was in one that failed.
    is_in_step: AtomicBool,
}

impl Lease {
    pub fn new(channel: Arc<Channel>) -> Arc<Self> {
        Arc::new(Self { channel, is_revoked: false.into(), is_in_step: false.into() })
    }

    /// Cancels the holder's jobs, and gives a new lease for `replica`.
    pub fn pass_to(&self, replica: usize) -> Arc<Self> {
        let mut queue = self.channel.queue();
        self.revoke(&mut queue);
        queue.replica = replica;
        Self::new(self.channel.clone())
    }

    /// Cancels the holder's jobs, and ends them for the reader. Gives their number.
    pub fn fail(&self, reason: &str) -> usize {
        let mut queue = self.channel.queue();
        self.revoke(&mut queue);
        let open = Vec::from_iter(self.open(&queue));
        let failures = open.iter().map(|&index| (index, Event::Failed(reason.into())));
        self.channel.post(queue, failures);
        open.len()
    }

    /// One for each job that has yet to end. The reader's doings will unpark the calling thread.
    pub fn outboxes(self: &Arc<Self>) -> Vec<(Outbox, Progress)> {
        let mut queue = self.channel.queue();
        if self.is_revoked.load(Relaxed) {
            return Vec::new();
        }
        queue.engine = Some(thread::current());
        let outboxes = self.open(&queue).map(|index| {
            let progress = queue.progress[index].clone();
            let (lease, surprise_limit) = (self.clone(), progress.surprise_limit);
            (Outbox { lease, index, held: Vec::new(), ended: false, surprise_limit }, progress)
        });
        outboxes.collect()
    }

    pub fn is_open(&self) -> bool {
        self.open(&self.channel.queue()).next().is_some()
    }

    pub fn open_jobs(&self) -> usize {
        self.open(&self.channel.queue()).count()
    }

    pub fn has_started(&self) -> bool {
        self.channel.queue().progress.iter().any(|job| job.has_started)
    }

    /// Whether the first job has yet to get to the end of its prompt.
    pub fn is_in_prompt(&self) -> bool {
        self.channel
            .queue()
            .progress
            .first()
            .is_some_and(|it| it.tokens.is_empty() && !it.has_ended)
    }

    /// Grows with every token, score and end that is delivered.
    pub fn delivered(&self) -> usize {
        let count = |job: &Progress| job.tokens.len() + job.scored + usize::from(job.has_ended);
        self.channel.queue().progress.iter().map(count).sum()
    }

    pub fn is_in_step(&self) -> bool {
        self.is_in_step.load(Relaxed)
    }

    fn revoke(&self, queue: &mut Queue) {
        self.is_revoked.store(true, Relaxed);
        queue.engine.take().iter().for_each(thread::Thread::unpark);
    }

    fn open(&self, queue: &Queue) -> impl Iterator<Item = usize> {
        let is_open =
            |&index: &usize| !queue.progress[index].has_ended && !self.channel.is_closed(index);
        (0..queue.progress.len()).filter(is_open)
    }
}

/// The scheduler's end for one job. Whatever happens to it, the reader gets a last event.
pub(crate) struct Outbox {
    lease: Arc<Lease>,
    /// The job's place in its submission.
    pub index: usize,
    held: Vec<Event>,
    ended: bool,
    /// The sampler's, after the latest token that was sent.
    pub surprise_limit: Option<f64>,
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
        outboxes.iter().for_each(|outbox| outbox.lease.channel.fresh.store(0, Relaxed));
        outboxes.into_iter().for_each(Self::deliver);
    }

    fn deliver(&mut self) {
        let Lease { channel, is_revoked, .. } = &*self.lease;
        let (mut queue, events) = (channel.queue(), self.held.drain(..));
        if !is_revoked.load(Relaxed) {
            queue.progress[self.index].surprise_limit = self.surprise_limit;
            channel.post(queue, events.map(|event| (self.index, event)));
        }
    }

    pub fn set_in_step(&self, is_in_step: bool) {
        self.lease.is_in_step.store(is_in_step, Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn is_cancelled(&self) -> bool {
        self.lease.is_revoked.load(Relaxed) || self.lease.channel.is_closed(self.index)
    }

    pub fn is_backed_up(&self) -> bool {
        let Channel { backlog, fresh, .. } = &*self.lease.channel;
        backlog.load(Relaxed) >= MAX_BACKLOG + fresh.load(Relaxed)
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        if !self.ended && !self.is_cancelled() {
            self.send(Event::Failed(STOPPED.into()));
        }
        self.deliver();
    }
}
