//! Constrained replies.

use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::time::Duration;

use futures::executor::block_on_stream;
use tokenmill_engine::{Engine, EngineOptions, Event, Job, Scheduler};
use tokenmill_sampling::SamplingParams;

use crate::support::{Client, HashCore, Refrain, VOCAB, expected};

const CONTEXT: usize = 256;

fn options() -> EngineOptions {
    EngineOptions { context: CONTEXT, ..EngineOptions::default() }
}

fn run(scheduler: &mut Scheduler<HashCore>, client: &mut Client) {
    while !client.read() {
        if !scheduler.step() {
            std::thread::park_timeout(Duration::from_millis(10));
        }
    }
}

#[test]
fn a_forced_run_takes_one_step_and_changes_nothing() {
    let job = [Job {
        max_tokens: 70,
        logprobs: Some(2),
        constraint: Refrain::with(|_| Ok(())),
        ..Job::new([5])
    }];
    let mut scheduler = Scheduler::new(HashCore::new(8), options());
    let mut client = Client::submit(&mut scheduler, &job);
    run(&mut scheduler, &mut client);
    assert_eq!(client.outcomes, [expected(&job[0], CONTEXT)]);
    for (index, (token, scores)) in
        client.outcomes[0].tokens.iter().enumerate().filter(|(index, _)| index % 7 >= 3)
    {
        assert_eq!(
            (*token as usize, scores.as_ref().unwrap().chosen.logprob),
            (index % 7 - 2, 0.0)
        );
    }
    assert!(scheduler.core().steps.contains(&5));
    assert!(scheduler.core().steps.len() < 60);
}

#[test]
fn a_slow_grammar_holds_up_only_its_own_reply() {
    let (release, released) = channel::<()>();
    let released = Mutex::new(released);
    let constraint = Refrain::with(move |position| {
        match position {
            1 => std::thread::sleep(Duration::from_millis(20)),
            2 => _ = released.lock().unwrap().recv(),
            _ => {}
        }
        Ok(())
    });
    let job = [Job { max_tokens: 30, constraint, ..Job::new([5]) }];
    let mut scheduler = Scheduler::new(HashCore::new(8), options());
    let mut slow = Client::submit(&mut scheduler, &job);
    let mut other = Client::submit(&mut scheduler, &[Job { max_tokens: 50, ..Job::new([6]) }]);
    run(&mut scheduler, &mut other);
    assert!(!slow.read());
    assert_eq!(slow.outcomes[0].tokens.len(), 2);
    drop(release);
    run(&mut scheduler, &mut slow);
    assert_eq!(slow.outcomes, [expected(&job[0], CONTEXT)]);
}

#[test]
fn a_dead_end_is_the_jobs_own_fault() {
    let engine = Engine::start(HashCore::new(8), options()).unwrap();
    let last = |job| block_on_stream(engine.submit(vec![job]).unwrap()).last().unwrap().1;
    let banning = |tokens: std::ops::Range<u32>| SamplingParams {
        bad_words: tokens.map(|token| vec![token]).collect(),
        ..SamplingParams::default()
    };
    let job = || Job { constraint: Refrain::with(|_| Ok(())), ..Job::new([5]) };
    for job in [
        Job { sampling: banning(0..VOCAB as u32), ..Job::new([5]) },
        Job { sampling: banning(3..4), ..job() },
        Job { constraint: Refrain::with(|_| Err("too complex".into())), ..job() },
        Job { constraint: Refrain::with(|_| panic!("broken")), ..job() },
    ] {
        assert!(matches!(last(job), Event::Unsatisfiable(_)));
    }
}
