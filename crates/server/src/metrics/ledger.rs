//! What each replica of one model has done. It outlasts restarts, and the model's being unloaded.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokenmill_chat::reply::Generator;

use super::Outcome;
use super::window::{Meter, Tally, Window};

#[derive(Default)]
pub struct Ledger {
    accounts: Mutex<Vec<Arc<Account>>>,
    meter: Mutex<Meter>,
}

/// One replica's part. A request belongs to the replica on which it ended.
#[derive(Default)]
pub struct Account {
    pub recent: Window,
    ended: [AtomicU64; Outcome::ALL.len()],
}

impl Ledger {
    pub fn account(&self, replica: usize) -> Arc<Account> {
        let mut accounts = self.accounts.lock().unwrap_or_else(PoisonError::into_inner);
        if accounts.len() <= replica {
            accounts.resize_with(replica + 1, Arc::default);
        }
        Arc::clone(&accounts[replica])
    }

    /// Enters what the replicas have done since the last reading.
    pub fn read(&self, loaded: Option<&Arc<Generator>>, memory: Option<u64>) {
        let mut meter = self.meter.lock().unwrap_or_else(PoisonError::into_inner);
        for (replica, tally) in meter.read(loaded, memory).into_iter().enumerate() {
            self.account(replica).recent.add(Instant::now(), tally);
        }
    }

    /// Of all replicas together.
    pub fn recent(&self, now: Instant) -> Tally {
        let accounts = self.accounts.lock().unwrap_or_else(PoisonError::into_inner);
        accounts.iter().map(|account| account.recent.total(now)).sum()
    }
}

impl Account {
    pub fn count(&self, outcome: Outcome, duration: Duration) {
        self.recent.add(Instant::now(), outcome.tally(duration));
        self.ended[outcome as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub fn ended(&self, outcome: Outcome) -> u64 {
        self.ended[outcome as usize].load(Ordering::Relaxed)
    }
}
