//! The record of replicas and submissions that all threads share, and what callers do to it.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::order::Order;
use super::replica::Replica;
use super::shadow::Shadow;
use super::{Health, ReplicaOptions, ReplicaStatus};
use crate::SubmitError;
use crate::outbox::STOPPED;

/// How long a reset waits for replicas that are in a step.
const RESET_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Fleet {
    state: Mutex<State>,
    /// Signalled when a replica has emptied its cache or failed, or a thread has ended.
    pub(super) changed: Condvar,
}

pub(crate) struct State {
    pub(super) options: ReplicaOptions,
    pub(super) replicas: Vec<Replica>,
    /// This many of the healthy replicas, from the first, take new work.
    pub active: usize,
    pub(super) placements: u64,
    pub(super) resets: u64,
    /// Why every job must fail.
    halted: Option<String>,
    pub(super) is_closing: bool,
}

impl Fleet {
    pub fn new(options: ReplicaOptions) -> Self {
        let state = State {
            options,
            replicas: Vec::new(),
            active: options.count,
            placements: 0,
            resets: 0,
            halted: None,
            is_closing: false,
        };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives up after `timeout`.
    pub(super) fn wait_until(
        &self,
        timeout: Duration,
        is_done: impl Fn(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, |it| !is_done(it));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn reset(&self, reason: &str) -> usize {
        let mut state = self.lock();
        state.resets += 1;
        state.replicas.iter_mut().for_each(|replica| replica.shadow = Shadow::default());
        let (ended, resets) = (state.fail_all(reason), state.resets);
        drop(state);
        let is_empty = |it: &Replica| it.health != Health::Healthy || it.resets >= resets;
        drop(self.wait_until(RESET_PATIENCE, |state| state.replicas.iter().all(is_empty)));
        ended
    }
}

impl State {
    pub fn submit(&mut self, order: Order) -> Result<(), SubmitError> {
        let mut among = self.candidates();
        if among.is_empty() {
            return Err(SubmitError::Stopped);
        }
        among.retain(|&index| self.replicas[index].has_room());
        match &self.halted {
            Some(reason) => _ = order.lease.fail(reason),
            None if among.is_empty() => return Err(SubmitError::QueueFull),
            None => {
                let index = self.choose(&order, &among, None, || self.survey(&order));
                self.assign(order, index);
            }
        }
        Ok(())
    }

    pub fn halt(&mut self, reason: &str) {
        self.halted = Some(reason.into());
        self.fail_all(reason);
    }

    /// Tells every thread to end.
    pub(super) fn close(&mut self) {
        self.is_closing = true;
        self.fail_all(STOPPED);
    }

    pub fn statuses(&self) -> Vec<ReplicaStatus> {
        let (takers, replicas) = (self.takers(), self.replicas.iter().enumerate());
        replicas.map(|(index, replica)| replica.status(takers.contains(&index))).collect()
    }

    /// Gives the number of jobs that it ended.
    fn fail_all(&mut self, reason: &str) -> usize {
        let orders = self.replicas.iter_mut().flat_map(|replica| replica.orders.drain(..));
        let ended = orders.map(|order| order.lease.fail(reason)).sum();
        self.replicas.iter().for_each(Replica::wake);
        ended
    }
}
