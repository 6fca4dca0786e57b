//! The engine on its own thread.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::executor::block_on_stream;
use futures::{FutureExt, StreamExt};
use tokenmill_engine::{Engine, EngineOptions, Event, Finish, Job, PAGE_TOKENS, SubmitError};

use crate::support::{HashCore, POISON, Refrain, VOCAB};

const CONTEXT: usize = 16 * PAGE_TOKENS;

fn engine() -> Engine {
    let options =
        EngineOptions { context: CONTEXT, max_running: 1, max_waiting: 1, ..Default::default() };
    Engine::start(HashCore::new(16), options).unwrap()
}

fn last_event(engine: &Engine, job: Job) -> Event {
    block_on_stream(engine.submit(vec![job]).unwrap()).last().unwrap().1
}

/// A job that soon waits for its reader.
fn wordy() -> Vec<Job> {
    vec![Job { logprobs: Some(VOCAB), ..Job::new([1]) }]
}

#[test]
fn bad_jobs_are_refused() {
    let engine = engine();
    let refusal = |job| engine.submit(vec![Job::new([1]), job]).err().unwrap();
    assert_eq!(refusal(Job::new([])), SubmitError::EmptyPrompt);
    let too_long = SubmitError::TooLong { tokens: CONTEXT, context: CONTEXT };
    assert_eq!(refusal(Job::new([1; CONTEXT])), too_long);
    let unknown = SubmitError::UnknownToken { token: 99_999_999, vocab_size: VOCAB };
    assert_eq!(refusal(Job::new([99_999_999])), unknown);
    assert_eq!(refusal(Job { stop_tokens: vec![99_999_999], ..Job::new([1]) }), unknown);
    let scored = Job { max_tokens: 0, ..Job::new([1; CONTEXT]) };
    assert_eq!(last_event(&engine, scored), Event::Finished(Finish::Length));
}

#[test]
fn a_cache_smaller_than_the_context_is_refused() {
    let options = EngineOptions { context: CONTEXT + 1, ..Default::default() };
    let error = Engine::start(HashCore::new(16), options).err().unwrap();
    assert_eq!(error.to_string(), "the cache holds 512 tokens, fewer than the context of 513");
}

#[test]
fn the_queue_is_bounded_and_no_submission_fills_it_alone() {
    for size in [1, 50] {
        let (engine, gate) = (engine(), Arc::new(Mutex::new(())));
        let waits = gate.clone();
        let constraint = Refrain::with(move |_| waits.lock().map(drop).map_err(|e| e.to_string()));
        let jobs =
            || vec![Job { max_tokens: 9, constraint: constraint.clone(), ..Job::new([1]) }; size];
        let closed = gate.lock().unwrap();
        let answers = [(); 3].map(|()| engine.submit(jobs()));
        drop(closed);
        let [first, second, third] = answers;
        assert_eq!(third.err(), Some(SubmitError::QueueFull));
        for events in [first.unwrap(), second.unwrap()] {
            assert_eq!(block_on_stream(events).last().unwrap().1, Event::Finished(Finish::Length));
        }
        assert!(engine.submit(jobs()).is_ok());
    }
}

#[test]
fn readers_that_stop_do_not_fill_the_queue() {
    let engine = engine();
    let stalled = [engine.submit(wordy()).unwrap(), engine.submit(wordy()).unwrap()];
    let accepted = (0..30_000).find_map(|_| {
        std::thread::sleep(Duration::from_millis(1));
        engine.submit(wordy()).ok()
    });
    for events in stalled.into_iter().chain([accepted.unwrap()]) {
        assert_eq!(block_on_stream(events).last().unwrap().1, Event::Finished(Finish::Length));
    }
}

#[test]
fn stats_include_every_event_that_has_been_read() {
    let engine = engine();
    for count in 1..=200 {
        let mut events = engine.submit(vec![Job { max_tokens: 1, ..Job::new([1]) }]).unwrap();
        // Polling, to see an event as early as any reader could.
        while events.next().now_or_never() != Some(None) {
            std::thread::yield_now();
        }
        let stats = engine.stats();
        assert_eq!((stats.generated_tokens, stats.running, stats.waiting), (count, 0, 0));
    }
}

#[test]
fn halting_fails_present_and_future_jobs() {
    let engine = engine();
    let present = engine.submit(wordy()).unwrap();
    engine.halt("closing time");
    let failure = Event::Failed("closing time".into());
    assert_eq!(block_on_stream(present).last().unwrap().1, failure);
    assert_eq!(last_event(&engine, Job::new([1])), failure);
}

#[test]
fn a_panic_fails_its_own_job_and_the_engine_goes_on() {
    let engine = engine();
    assert_eq!(
        last_event(&engine, Job::new([POISON])),
        Event::Failed("internal error: poisoned".into())
    );
    assert_eq!(last_event(&engine, Job::new([1])), Event::Finished(Finish::Length));
    assert!(engine.replicas()[0].takes_work);
}

#[test]
fn dropping_the_engine_ends_its_streams() {
    let events = engine().submit(wordy()).unwrap();
    assert!(matches!(block_on_stream(events).last(), Some((0, Event::Failed(_)))));
}
