//! Working out what a grammar allows next, without letting a slow one hold up the steps.
//!
//! Most masks take microseconds and are made between steps. A sampler whose grammar has been slow
//! goes to a thread that such samplers share, and its reply sits out until it is back.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokenmill_sampling::{SampleError, Sampler};

use crate::core::guarded;

/// A grammar that takes longer than this for a token is slow, and all of a step's grammars together
/// get about this much of the engine's thread.
pub(crate) const ALLOWANCE: Duration = Duration::from_millis(10);

pub(crate) struct Lookahead {
    pub sampler: Sampler,
    pub forced: Result<Vec<u32>, SampleError>,
    pub elapsed: Duration,
}

impl Lookahead {
    pub fn compute(mut sampler: Sampler) -> Self {
        let began = Instant::now();
        let forced = guarded(|| sampler.look_ahead()).map_err(SampleError::Constraint).flatten();
        Self { sampler, forced, elapsed: began.elapsed() }
    }
}

pub(crate) struct Pending(Receiver<Lookahead>);

impl Pending {
    pub fn take(&self) -> Option<Lookahead> {
        let result = self.0.try_recv();
        assert!(!matches!(result, Err(TryRecvError::Disconnected)), "every order is answered");
        result.ok()
    }
}

type Order = (Sampler, Sender<Lookahead>, Thread);

/// Starts its thread when it is first needed.
#[derive(Default)]
pub(crate) struct SlowLane(Option<Sender<Order>>);

impl SlowLane {
    /// The calling thread is unparked when the result is ready.
    pub fn send(&mut self, sampler: Sampler) -> Pending {
        let orders = self.0.get_or_insert_with(|| {
            let (orders, inbox) = channel();
            // Without a thread the orders come back, and are carried out on the spot.
            let _ = thread::Builder::new()
                .name("grammars".into())
                .spawn(|| inbox.into_iter().for_each(carry_out));
            orders
        });
        let (reply, pending) = channel();
        if let Err(returned) = orders.send((sampler, reply, thread::current())) {
            carry_out(returned.0);
        }
        Pending(pending)
    }
}

fn carry_out((sampler, reply, engine): Order) {
    if reply.send(Lookahead::compute(sampler)).is_ok() {
        engine.unpark();
    }
}
