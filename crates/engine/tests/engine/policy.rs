//! Who is served when.

use std::time::Duration;

use fastrand::Rng;
use tokenmill_engine::{Core, EngineOptions, Job, PAGE_TOKENS, Scheduler};

use crate::support::{Client, HashCore, VOCAB, expected, text};

const CONTEXT: usize = 2048;

fn scheduler(max_running: usize) -> Scheduler<HashCore> {
    let options = EngineOptions {
        context: CONTEXT,
        max_running,
        prefill_pause: Duration::ZERO,
        ..EngineOptions::default()
    };
    Scheduler::new(HashCore::new(2 * CONTEXT / PAGE_TOKENS), options)
}

fn job(seed: u64, prompt: usize, max_tokens: usize) -> Job {
    Job { max_tokens, ..Job::new(text(&mut Rng::with_seed(seed), prompt)) }
}

fn steps_until_done(scheduler: &mut Scheduler<HashCore>, client: &mut Client) -> usize {
    (1..)
        .find(|_| {
            assert!(scheduler.step());
            client.read()
        })
        .unwrap()
}

#[test]
fn a_running_reply_gets_a_token_in_every_short_step_of_a_long_prompt() {
    let mut scheduler = scheduler(8);
    let mut talker = Client::submit(&mut scheduler, &[job(1, 4, 500)]);
    scheduler.step();
    let mut long = Client::submit(&mut scheduler, &[job(2, 1600, 1)]);
    let steps = steps_until_done(&mut scheduler, &mut long);
    talker.read();
    assert_eq!(talker.outcomes[0].tokens.len(), 1 + steps);
    assert_eq!(scheduler.core().steps.iter().max(), Some(&17));
}

#[test]
fn a_short_prompt_does_not_wait_for_a_long_one() {
    let mut scheduler = scheduler(8);
    let _long = Client::submit(&mut scheduler, &[job(1, 2000, 1)]);
    scheduler.step();
    let mut short = Client::submit(&mut scheduler, &[job(2, 10, 1)]);
    assert!(steps_until_done(&mut scheduler, &mut short) <= 2);
}

#[test]
fn a_stream_of_short_prompts_does_not_shut_out_a_long_one() {
    let mut scheduler = scheduler(64);
    let mut long = Client::submit(&mut scheduler, &[job(0, 1000, 1)]);
    let mut others = Vec::new();
    for step in 1..=10 {
        let jobs: Vec<_> = (0..4).map(|n| job(4 * step + n, 100, 1)).collect();
        others.push(Client::submit(&mut scheduler, &jobs));
        scheduler.step();
    }
    assert!(long.read());
}

#[test]
fn better_priority_preempts_and_the_other_reply_is_unchanged() {
    let mut scheduler = scheduler(1);
    let slow = [job(1, 10, 50)];
    let mut first = Client::submit(&mut scheduler, &slow);
    (0..5).for_each(|_| assert!(scheduler.step()));
    let mut urgent = Client::submit(&mut scheduler, &[Job { priority: -1, ..job(2, 10, 3) }]);
    assert_eq!(steps_until_done(&mut scheduler, &mut urgent), 3);
    steps_until_done(&mut scheduler, &mut first);
    assert_eq!(first.outcomes, [expected(&slow[0], CONTEXT)]);
}

#[test]
fn endless_work_of_better_priority_does_not_starve_the_rest() {
    let mut scheduler = scheduler(1);
    let mut patient = Client::submit(&mut scheduler, &[Job { priority: 9, ..job(0, 5, 1) }]);
    let mut others = Vec::new();
    let waited = (1..200).find(|&seed| {
        others.push(Client::submit(&mut scheduler, &[job(seed, 5, 1), job(seed, 6, 1)]));
        scheduler.step();
        patient.read()
    });
    assert!(waited.is_some_and(|steps| steps > 10), "{waited:?}");
}

#[test]
fn a_small_request_takes_turns_with_a_large_one() {
    let mut scheduler = scheduler(2);
    let many: Vec<_> = (0..100).map(|seed| job(seed, 8, 4)).collect();
    let _large = Client::submit(&mut scheduler, &many);
    scheduler.step();
    let mut small = Client::submit(&mut scheduler, &[job(100, 8, 4)]);
    assert!(steps_until_done(&mut scheduler, &mut small) <= 12);
}

#[test]
fn a_reader_that_stops_holds_no_pages_and_little_output_and_can_go_on() {
    let mut scheduler = scheduler(1);
    let wordy = [Job { logprobs: Some(VOCAB), ..job(1, 4, 1000) }];
    let mut stalled = Client::submit(&mut scheduler, &wordy);
    while scheduler.step() {}
    assert!(scheduler.core().steps.len() < 200);
    assert_eq!(scheduler.core().memory().pages_in_use(), 0);

    let mut other = Client::submit(&mut scheduler, &[job(2, 4, 5)]);
    assert_eq!(steps_until_done(&mut scheduler, &mut other), 5);
    stalled.read();
    steps_until_done(&mut scheduler, &mut stalled);
    assert_eq!(stalled.outcomes, [expected(&wordy[0], CONTEXT)]);
}
