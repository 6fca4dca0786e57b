//! The engine's thread, and the handle through which any other thread reaches it.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Thread};

use tokenmill_model::Abilities;

use crate::events::Outbox;
use crate::job::Bounds;
use crate::scheduler::places_for;
use crate::{
    Core, DraftSource, Drafting, EngineOptions, Events, Job, Scheduler, Stats, SubmitError,
};

type Submission = (Vec<Job>, Vec<Outbox>);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the cache holds {cache} tokens, fewer than the context of {context}")]
    CacheTooSmall { cache: usize, context: usize },
    #[error("cannot start the engine's thread: {0}")]
    Thread(#[from] std::io::Error),
}

#[derive(Default)]
struct Shared {
    /// The sizes of the submissions that were accepted and are not in `scheduled` yet.
    sent: VecDeque<usize>,
    scheduled: Stats,
    /// In the queue, by the jobs in `scheduled`.
    places_taken: usize,
    /// Why every job must fail.
    halted: Option<String>,
}

/// Dropping it fails the jobs that remain, writes what the disk cache lacks and frees the model.
pub struct Engine {
    running: Option<(Sender<Submission>, JoinHandle<()>)>,
    thread: Thread,
    shared: Arc<Mutex<Shared>>,
    places: usize,
    bounds: Bounds,
    has_draft_model: bool,
}

impl Engine {
    pub fn start(mut core: impl Core, options: EngineOptions) -> Result<Self, StartError> {
        let (cache, context) = (core.memory().max_len(), options.context);
        if cache < context {
            return Err(StartError::CacheTooSmall { cache, context });
        }
        let bounds = Bounds::new(&mut core, context);
        let places = options.places();
        let has_draft_model =
            matches!(options.drafting, Some(Drafting { source: DraftSource::Model(_), .. }));
        let (sender, inbox) = channel();
        let shared = Arc::<Mutex<Shared>>::default();
        let (scheduler, threads_copy) = (Scheduler::new(core, options), shared.clone());
        let handle = thread::Builder::new()
            .name("engine".into())
            .spawn(move || drive(scheduler, &inbox, &threads_copy))?;
        let thread = handle.thread().clone();
        Ok(Self {
            running: Some((sender, handle)),
            thread,
            shared,
            places,
            bounds,
            has_draft_model,
        })
    }

    pub fn context(&self) -> usize {
        self.bounds.context
    }

    pub fn vocab_size(&self) -> usize {
        self.bounds.vocab_size
    }

    pub fn abilities(&self) -> Abilities {
        self.bounds.abilities
    }

    pub fn has_draft_model(&self) -> bool {
        self.has_draft_model
    }

    pub fn is_healthy(&self) -> bool {
        self.running.as_ref().is_some_and(|(_, handle)| !handle.is_finished())
    }

    /// As of the latest step, which is no earlier than any event that has been read.
    pub fn stats(&self) -> Stats {
        let Shared { sent, scheduled, .. } = &*lock(&self.shared);
        Stats { waiting: scheduled.waiting + sent.iter().sum::<usize>(), ..*scheduled }
    }

    /// Fails every job, present or future, after the current step. What is cached is still saved.
    pub fn halt(&self, reason: &str) {
        lock(&self.shared).halted = Some(reason.into());
        self.thread.unpark();
    }

    /// Accepts all of the jobs or none.
    pub fn submit(&self, jobs: Vec<Job>) -> Result<Events, SubmitError> {
        jobs.iter().try_for_each(|job| job.check(&self.bounds))?;
        let (sender, _) = self.running.as_ref().ok_or(SubmitError::Stopped)?;
        let mut shared = lock(&self.shared);
        let sent: usize = shared.sent.iter().map(|&jobs| places_for(jobs, self.places)).sum();
        if shared.places_taken + sent >= self.places {
            return Err(SubmitError::QueueFull);
        }
        // Sent under the lock, so that `sent` is in the order of the channel.
        let count = jobs.len();
        let (events, outboxes) = Events::new(count, self.thread.clone());
        sender.send((jobs, outboxes)).map_err(|_| SubmitError::Stopped)?;
        shared.sent.push_back(count);
        drop(shared);
        self.thread.unpark();
        Ok(events)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Some((sender, handle)) = self.running.take() {
            drop(sender);
            self.thread.unpark();
            // A panic there has been reported already.
            let _ = handle.join();
        }
    }
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn drive(
    mut scheduler: Scheduler<impl Core>,
    inbox: &Receiver<Submission>,
    shared: &Mutex<Shared>,
) {
    loop {
        let mut received = 0;
        loop {
            match inbox.try_recv() {
                Ok((jobs, outboxes)) => {
                    received += 1;
                    scheduler.enqueue(jobs, outboxes);
                }
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return scheduler.shut_down(),
            }
        }
        let halted = lock(shared).halted.clone();
        if let Some(reason) = halted {
            scheduler.fail_all(&reason);
        }
        let worked = scheduler.step_and_report(|scheduler| {
            let now = (scheduler.stats(), scheduler.places_taken());
            let shared = &mut *lock(shared);
            shared.sent.drain(..received);
            (shared.scheduled, shared.places_taken) = now;
        });
        if !worked {
            thread::park();
        }
    }
}
