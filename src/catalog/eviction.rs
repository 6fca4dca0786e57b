//! Unloading idle models, to make room for another.

use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Result, ensure};

use super::ledger::{self, Holding};
use super::{Catalog, State, lock};
use crate::load::Files;
use crate::terminal::note;

/// A model is held for a moment after its reply's last byte, and whenever metrics are read.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

/// The models that would have to leave are in use.
#[derive(Debug)]
pub(super) struct Busy;

impl fmt::Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("memory is short, and the models that hold it are busy")
    }
}

impl State {
    fn is_idle(&self) -> bool {
        self.generator.as_ref().is_some_and(|it| Arc::strong_count(it) == 1)
    }
}

impl Catalog {
    /// Makes `bytes` the holding of the model at `index`.
    pub(super) fn reserve(&self, index: usize, bytes: u64, total: u64) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.try_reserve(index, bytes, total) {
            ensure!(Instant::now() < deadline, Busy);
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn try_reserve(&self, index: usize, bytes: u64, total: u64) -> bool {
        let _evicting = lock(&self.evicting);
        let mut states = lock(&self.states);
        let mut holdings = Vec::from_iter(states.iter().map(|state| Holding {
            bytes: state.bytes,
            last_used: state.last_used,
            is_idle: state.is_idle(),
        }));
        holdings[index].bytes = 0;
        let Some(leaving) = ledger::to_evict(&holdings, bytes, total) else { return false };
        states[index].bytes = bytes;
        self.unload(states, leaving, index);
        true
    }

    /// Unloads idle models, least recently used first, while they keep `files` off the GPUs.
    pub(super) fn clear_gpus(&self, index: usize, files: &Files) {
        let deadline = Instant::now() + PATIENCE;
        let has_others =
            || lock(&self.states).iter().any(|it| it.is_on_gpu && it.generator.is_some());
        while has_others() && files.is_crowded_out(&self.processor) {
            let (evicting, states) = (lock(&self.evicting), lock(&self.states));
            let idle = (0..states.len()).filter(|&it| states[it].is_on_gpu && states[it].is_idle());
            if let Some(oldest) = idle.min_by_key(|&other| states[other].last_used) {
                self.unload(states, vec![oldest], index);
            } else if Instant::now() < deadline {
                drop((evicting, states));
                thread::sleep(POLL);
            } else {
                return;
            }
        }
    }

    /// The caller holds `evicting`.
    fn unload(&self, mut states: MutexGuard<Vec<State>>, leaving: Vec<usize>, coming: usize) {
        let leaving = Vec::from_iter(leaving.into_iter().map(|other| {
            states[other].bytes = 0;
            (&self.slots[other].config.id, states[other].generator.take())
        }));
        drop(states);
        for (id, generator) in leaving {
            // This waits for its disk cache.
            drop(generator);
            note(format_args!("Unloaded {id} to make room for {}", self.slots[coming].config.id));
        }
    }
}
