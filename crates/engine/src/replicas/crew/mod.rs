//! The threads: one for each replica, and the watchdog.

mod worker;

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::fleet::{Fleet, State};
use super::replica::{Replica, Spec};
use super::{Health, ReplicaOptions};
use crate::{Core, CoreError, EngineOptions, StartError};
use worker::Worker;

/// The watchdog counts its own rounds and not the time, so a process that was stopped is not hung.
const ROUNDS: u32 = 8;

/// Dropping it fails the jobs that remain, and waits for every thread that is not hung.
pub(crate) struct Crew {
    pub fleet: Arc<Fleet>,
    watchdog: Option<JoinHandle<()>>,
}

impl Crew {
    /// Also gives the limits within which every replica can serve. Unless it `restarts`, `make` is
    /// called only once for each.
    pub fn start<C: Core>(
        options: ReplicaOptions,
        restarts: bool,
        make: impl Fn(usize) -> Result<(C, EngineOptions), CoreError> + Send + Sync + 'static,
    ) -> Result<(Self, Spec), StartError> {
        let mut crew = Self { fleet: Arc::new(Fleet::new(options)), watchdog: None };
        let first = Worker { fleet: crew.fleet.clone(), make: Arc::new(make), restarts, index: 0 };
        let mut common = crew.add(first.for_replica(0))?;
        for index in 1..options.count {
            let bounds = common.bounds.within(crew.add(first.for_replica(index))?.bounds);
            common.bounds = bounds.ok_or(StartError::Unlike)?;
        }
        if let Some(timeout) = options.hang_timeout {
            let thread = thread::Builder::new().name("watchdog".into());
            crew.watchdog = Some(thread.spawn(move || watch(&first, timeout))?);
        }
        Ok((crew, common))
    }

    fn add<C: Core>(&self, worker: Worker<C>) -> Result<Spec, StartError> {
        let ((tell, told), (enrol, enrolled)) = (channel(), channel());
        let thread = engine_thread().spawn(move || match worker.build() {
            Ok(built) => {
                if tell.send(Ok(built.spec)).is_ok() && enrolled.recv().is_ok() {
                    worker.run(Some(built));
                }
            }
            Err(error) => _ = tell.send(Err(error)),
        })?;
        match told.recv().expect("building catches its panics") {
            Ok(spec) => {
                self.fleet.lock().replicas.push(Replica::new(spec, thread));
                enrol.send(()).expect("the thread waits for this");
                Ok(spec)
            }
            Err(error) => {
                let _ = thread.join();
                Err(error)
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.fleet.lock().close();
        self.fleet.changed.notify_all();
        drop(self.fleet.wait_until(Duration::MAX, has_closed));
        if let Some(watchdog) = self.watchdog.take() {
            // A panic there has been reported already.
            let _ = watchdog.join();
        }
    }
}

fn engine_thread() -> thread::Builder {
    thread::Builder::new().name("engine".into())
}

fn has_closed(state: &State) -> bool {
    state.is_closing && state.replicas.iter().all(|replica| replica.thread.is_none())
}

fn watch<C: Core>(first: &Worker<C>, timeout: Duration) {
    let reason = format!("it made no progress for {} s", timeout.as_secs_f64());
    let round = (timeout / ROUNDS).max(Duration::from_millis(1));
    loop {
        let mut state = first.fleet.wait_until(round, has_closed);
        if has_closed(&state) {
            return;
        }
        for index in 0..state.replicas.len() {
            if state.replicas[index].vitals.check() > ROUNDS {
                deal_with_hang(&mut state, index, &reason);
                first.fleet.changed.notify_all();
            }
            if state.replicas[index].thread.is_none() && !state.is_closing {
                let successor = first.for_replica(index);
                match engine_thread().spawn(move || successor.run(None)) {
                    Ok(thread) => state.replicas[index].thread = Some(thread),
                    Err(error) => state.give_up_waiting(index, &error.to_string()),
                }
            }
        }
    }
}

/// A thread cannot be stopped, so it is left behind with its core.
fn deal_with_hang(state: &mut State, index: usize, reason: &str) {
    let replica = &mut state.replicas[index];
    replica.hung_threads += usize::from(replica.thread.take().is_some());
    replica.vitals.silent_rounds = None;
    match replica.health {
        _ if state.is_closing => {}
        Health::Healthy => state.fail(index, Health::Restarting, reason),
        Health::Restarting | Health::Down => state.fail_restart(index, reason),
    }
}
