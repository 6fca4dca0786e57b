//! The engine's thread, and the handle through which any other thread reaches it.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Thread};

use tokenmill_model::PAGE_TOKENS;

use crate::events::Outbox;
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
struct Load {
    /// Jobs that were accepted and are not in `scheduled` yet.
    sent: usize,
    scheduled: Stats,
}

/// Dropping it fails the jobs that remain, writes what the disk cache lacks and frees the model.
pub struct Engine {
    running: Option<(Sender<Submission>, JoinHandle<()>)>,
    thread: Thread,
    load: Arc<Mutex<Load>>,
    max_jobs: usize,
    context: usize,
    vocab_size: usize,
    has_draft_model: bool,
}

impl Engine {
    pub fn start(mut core: impl Core, options: EngineOptions) -> Result<Self, StartError> {
        let (cache, context) = (core.memory().capacity() * PAGE_TOKENS, options.context);
        if cache < context {
            return Err(StartError::CacheTooSmall { cache, context });
        }
        let vocab_size = core.vocab_size();
        let max_jobs = options.max_running.saturating_add(options.max_waiting);
        let has_draft_model =
            matches!(options.drafting, Some(Drafting { source: DraftSource::Model(_), .. }));
        let (sender, inbox) = channel();
        let load = Arc::<Mutex<Load>>::default();
        let (scheduler, shared_load) = (Scheduler::new(core, options), load.clone());
        let handle = thread::Builder::new()
            .name("engine".into())
            .spawn(move || drive(scheduler, &inbox, &shared_load))?;
        let thread = handle.thread().clone();
        Ok(Self {
            running: Some((sender, handle)),
            thread,
            load,
            max_jobs,
            context,
            vocab_size,
            has_draft_model,
        })
    }

    pub fn context(&self) -> usize {
        self.context
    }

    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    pub fn has_draft_model(&self) -> bool {
        self.has_draft_model
    }

    pub fn is_healthy(&self) -> bool {
        self.running.as_ref().is_some_and(|(_, handle)| !handle.is_finished())
    }

    /// As of the latest step.
    pub fn stats(&self) -> Stats {
        let load = lock(&self.load);
        Stats { waiting: load.scheduled.waiting + load.sent, ..load.scheduled }
    }

    /// Accepts all of the jobs or none.
    pub fn submit(&self, jobs: Vec<Job>) -> Result<Events, SubmitError> {
        jobs.iter().try_for_each(|job| job.check(self.context, self.vocab_size))?;
        let (sender, _) = self.running.as_ref().ok_or(SubmitError::Stopped)?;
        let mut load = lock(&self.load);
        if load.sent + load.scheduled.waiting + load.scheduled.running >= self.max_jobs {
            return Err(SubmitError::QueueFull);
        }
        load.sent += jobs.len();
        drop(load);
        let (events, outboxes) = Events::new(jobs.len(), self.thread.clone());
        sender.send((jobs, outboxes)).map_err(|_| SubmitError::Stopped)?;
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

fn lock(load: &Mutex<Load>) -> MutexGuard<'_, Load> {
    load.lock().unwrap_or_else(PoisonError::into_inner)
}

fn drive(mut scheduler: Scheduler<impl Core>, inbox: &Receiver<Submission>, load: &Mutex<Load>) {
    loop {
        let mut received = 0;
        loop {
            match inbox.try_recv() {
                Ok((jobs, outboxes)) => {
                    received += jobs.len();
                    scheduler.enqueue(jobs, outboxes);
                }
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return scheduler.shut_down(),
            }
        }
        let worked = scheduler.step();
        let mut load = lock(load);
        *load = Load { sent: load.sent - received, scheduled: scheduler.stats() };
        drop(load);
        if !worked {
            thread::park();
        }
    }
}
