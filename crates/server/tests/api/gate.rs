//! A server whose engine takes only the steps that the test allows.

use std::sync::mpsc::{self, Receiver, Sender};

use tokenmill_engine::EngineOptions;

use crate::client::{CANCELLED, Client, PATIENCE, RUNNING};
use crate::model::Setup;

/// A step that holds this character panics.
pub const POISON: char = '!';

/// Holds each step until it is opened or dropped.
pub struct Gate {
    arrivals: Receiver<String>,
    permits: Option<Sender<()>>,
}

/// Bind the two in this order, so that a failing test drops the gate before it stops the engine.
pub fn gated(options: EngineOptions) -> (Client, Gate) {
    let ((arrive, arrivals), (permits, permit)) = (mpsc::channel(), mpsc::channel());
    let hook = Box::new(move |tokens: &[u32]| {
        let text: String = tokens.iter().filter_map(|&token| char::from_u32(token)).collect();
        assert!(!text.contains(POISON), "a poisoned step");
        _ = arrive.send(text);
        permit.recv().or(Ok(()))
    });
    let options = EngineOptions { context: 256, ..options };
    let client = Client::with(Setup { options, hook, ..Setup::default() });
    (client, Gate { arrivals, permits: Some(permits) })
}

impl Gate {
    /// Lets `steps` steps pass, and waits until the next is held.
    pub fn hold_after(&self, steps: usize) {
        (0..steps).for_each(|_| self.permits.as_ref().unwrap().send(()).unwrap());
        (0..=steps).for_each(|_| drop(self.arrivals.recv_timeout(PATIENCE).unwrap()));
    }

    pub fn open(&mut self) {
        self.permits = None;
    }

    /// After a disconnect: the request must be cancelled, and take no step beyond the held one.
    #[track_caller]
    pub fn assert_cancelled(&mut self, client: &Client) {
        client.until(CANCELLED, 1.0);
        self.open();
        client.until(RUNNING, 0.0);
        assert_eq!(self.later_steps(), [""; 0]);
    }

    /// The tokens, as text, of each step since the one that was held.
    pub fn later_steps(&self) -> Vec<String> {
        self.arrivals.try_iter().collect()
    }
}
