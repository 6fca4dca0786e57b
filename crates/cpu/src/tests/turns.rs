use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use crate::turns::{Seat, Turns};

fn seat(turns: &Arc<Turns>) -> Seat {
    Seat::new(turns.clone(), Arc::default())
}

#[test]
fn a_step_that_never_ends_lets_others_compute() {
    let (turns, has_run) = (Arc::<Turns>::default(), AtomicBool::new(false));
    let mut endless = seat(&turns);
    endless.take_turn();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut other = seat(&turns);
            other.take_turn();
            has_run.store(true, SeqCst);
        });
        while !has_run.load(SeqCst) {
            endless.take_turn();
        }
    });
}

#[test]
fn an_abandoned_turn_is_taken_away() {
    let turns = Arc::<Turns>::default();
    let (mut panicked, mut other) = (seat(&turns), seat(&turns));
    panicked.take_turn();
    let waiter = thread::spawn(move || other.take_turn());
    assert!(waiter.join().is_ok());
}
