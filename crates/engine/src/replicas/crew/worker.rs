//! A replica's thread: it steps a scheduler until that fails, and then makes another.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Instant;

use crate::core::guarded;
use crate::replicas::Health;
use crate::replicas::fleet::{Fleet, State};
use crate::replicas::order::Stage;
use crate::replicas::replica::{Replica, Spec};
use crate::{Core, CoreError, EngineOptions, Scheduler, StartError};

/// Each holds a cache, so with more of them a replica stays down until one ends. One job that
/// always hangs is tried twice, which must not be enough for that.
const MAX_HUNG_THREADS: usize = 2;

type Factory<C> = dyn Fn(usize) -> Result<(C, EngineOptions), CoreError> + Send + Sync;

pub(super) struct Worker<C> {
    pub fleet: Arc<Fleet>,
    pub make: Arc<Factory<C>>,
    pub restarts: bool,
    pub index: usize,
}

pub(super) struct Built<C> {
    scheduler: Scheduler<C>,
    pub spec: Spec,
    pulse: Option<Arc<AtomicU64>>,
}

/// Why a scheduler is stepped no more.
enum End {
    Closed,
    Failed(String),
    /// The watchdog has given this thread up.
    Replaced,
}

impl<C: Core> Worker<C> {
    pub fn for_replica(&self, index: usize) -> Self {
        Self { fleet: self.fleet.clone(), make: self.make.clone(), restarts: self.restarts, index }
    }

    pub fn build(&self) -> Result<Built<C>, StartError> {
        let built = guarded(|| {
            let (mut core, options) = (self.make)(self.index).map_err(StartError::Core)?;
            let (spec, pulse) = (Spec::new(&mut core, &options)?, options.pulse.clone());
            let scheduler = Scheduler::new(core, options).with_probes(self.restarts);
            Ok(Built { scheduler, spec, pulse })
        });
        built.map_err(|panic| StartError::Core(panic.into()))?
    }

    /// Starts with a restart if there is no `first`.
    pub fn run(self, mut first: Option<Built<C>>) {
        while let Some(Built { mut scheduler, pulse, .. }) = first.take().or_else(|| self.restart())
        {
            self.with_own(|replica| replica.vitals.pulse = pulse);
            // A panic while it goes must not keep the replica from coming back.
            match guarded(|| self.drive(&mut scheduler)).unwrap_or_else(End::Failed) {
                End::Closed => _ = guarded(|| scheduler.shut_down()),
                End::Replaced => _ = guarded(|| drop(scheduler)),
                End::Failed(reason) => {
                    let next = if self.restarts { Health::Restarting } else { Health::Down };
                    self.if_current(|state| state.fail(self.index, next, &reason));
                    self.fleet.changed.notify_all();
                    _ = guarded(|| drop(scheduler));
                }
            }
        }
        self.leave();
    }

    fn drive(&self, scheduler: &mut Scheduler<C>) -> End {
        loop {
            let mut arrivals = Vec::new();
            let Some((is_closing, reset)) = self.if_current(|state| {
                let replica = &mut state.replicas[self.index];
                // Writing out the disk cache may take as long as it needs.
                replica.vitals.silent_rounds = (!state.is_closing).then_some(0);
                replica.orders.retain(|order| order.lease.is_open());
                for order in replica.orders.iter_mut().filter(|it| it.stage == Stage::Sent) {
                    order.stage = Stage::Taken;
                    arrivals.push((order.jobs.clone(), order.lease.clone(), order.is_suspect()));
                }
                (state.is_closing, Some(state.resets).filter(|&resets| resets > replica.resets))
            }) else {
                return End::Replaced;
            };
            if is_closing {
                return End::Closed;
            }
            if reset.is_some() {
                scheduler.forget();
            }
            for (jobs, lease, is_suspect) in arrivals {
                scheduler.enqueue(&jobs, &lease, is_suspect);
            }
            let worked = scheduler.step_and_report(|scheduler| self.report(scheduler, reset));
            if let Some(reason) = scheduler.breakdown() {
                return End::Failed(reason.into());
            }
            if !worked {
                self.with_own(|replica| replica.vitals.silent_rounds = None);
                thread::park();
            }
        }
    }

    fn report(&self, scheduler: &mut Scheduler<C>, reset: Option<u64>) {
        let now = (scheduler.stats(), scheduler.places_taken());
        self.with_own(|replica| {
            (replica.reported, replica.places_taken) = now;
            replica.resets = reset.unwrap_or(replica.resets);
            let taken = replica.orders.iter_mut().filter(|order| order.stage == Stage::Taken);
            taken.for_each(|order| order.stage = Stage::Reported);
        });
        if reset.is_some() {
            self.fleet.changed.notify_all();
        }
    }

    /// Tries until a new core has taken a step. `None` if this thread should end instead.
    fn restart(&self) -> Option<Built<C>> {
        loop {
            let spec = self.wait_for_attempt()?;
            let built = self.build().and_then(|mut built| {
                if !built.spec.can_replace(spec) {
                    return Err(StartError::Unlike);
                }
                // A slow probe is no hang either.
                self.with_own(|replica| replica.vitals.pulse.clone_from(&built.pulse));
                let probed = guarded(|| built.scheduler.probe()).flatten();
                probed.map(|()| built).map_err(|reason| StartError::Core(reason.into()))
            });
            self.if_current(|state| match &built {
                Ok(built) => {
                    state.replicas[self.index].spec = built.spec;
                    state.recover(self.index);
                }
                Err(error) => state.fail_restart(self.index, &format!("cannot restart: {error}")),
            })?;
            if let Ok(built) = built {
                return Some(built);
            }
        }
    }

    /// Sits out the delay, unless jobs have nowhere else to go.
    fn wait_for_attempt(&self) -> Option<Spec> {
        let began = Instant::now();
        loop {
            let mut state = self.fleet.lock();
            if !self.restarts || state.is_closing || !self.is_current(&state) {
                return None;
            }
            let left = state.restart_delay(self.index).saturating_sub(began.elapsed());
            let replica = &mut state.replicas[self.index];
            replica.vitals.silent_rounds = None;
            if replica.hung_threads > MAX_HUNG_THREADS {
                if replica.health != Health::Down {
                    state.give_up_waiting(self.index, "its hung cores still hold their memory");
                }
                drop(state);
                thread::park();
            } else if left.is_zero() || !replica.orders.is_empty() {
                replica.vitals.silent_rounds = Some(0);
                return Some(replica.spec);
            } else {
                drop(state);
                thread::park_timeout(left);
            }
        }
    }

    /// Lets go of the factory, and so of the model, before anybody hears that the thread has ended.
    fn leave(self) {
        let Self { fleet, make, index, .. } = self;
        drop(make);
        let replica = &mut fleet.lock().replicas[index];
        if is_own(replica) {
            (replica.thread, replica.vitals.silent_rounds) = (None, None);
        } else {
            replica.hung_threads -= 1;
            replica.wake();
        }
        fleet.changed.notify_all();
    }

    fn is_current(&self, state: &State) -> bool {
        is_own(&state.replicas[self.index])
    }

    /// A thread that has been given up changes nothing.
    fn if_current<T>(&self, act: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.fleet.lock();
        self.is_current(&state).then(|| act(&mut state))
    }

    fn with_own(&self, act: impl FnOnce(&mut Replica)) {
        self.if_current(|state| act(&mut state.replicas[self.index]));
    }
}

fn is_own(replica: &Replica) -> bool {
    replica.thread.as_ref().is_some_and(|handle| handle.thread().id() == thread::current().id())
}
