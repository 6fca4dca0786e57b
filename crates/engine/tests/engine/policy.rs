//! Who is served when.

use std::time::Duration;

use fastrand::Rng;
use tokenmill_engine::{EngineOptions, Job, PAGE_TOKENS, Scheduler};

use crate::support::{Client, HashCore, expected, text};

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
fn endless_prompts_of_better_priority_do_not_starve_one_that_has_started() {
    let mut scheduler = scheduler(64);
    let mut patient = Client::submit(&mut scheduler, &[Job { priority: 9, ..job(0, 300, 1) }]);
    scheduler.step();
    let mut others = Vec::new();
    let waited = (1..200).find(|&seed| {
        others.push(Client::submit(&mut scheduler, &[job(seed, 300, 1)]));
        scheduler.step();
        patient.read()
    });
    assert!(waited.is_some_and(|steps| steps > 10), "{waited:?}");
}

#[test]
fn a_start_out_of_turn_does_not_put_later_requests_behind_a_large_one() {
    let mut scheduler = scheduler(2);
    let many: Vec<_> = (0..100).map(|seed| job(seed, if seed == 99 { 2 } else { 8 }, 1)).collect();
    let mut large = Client::submit(&mut scheduler, &many);
    scheduler.step();
    large.read();
    assert!(large.outcomes[99].finish.is_some());
    let mut small = Client::submit(&mut scheduler, &[job(100, 20, 1)]);
    assert!(steps_until_done(&mut scheduler, &mut small) <= 3);
}

#[test]
fn choices_that_take_every_place_or_page_make_way_and_are_unchanged() {
    for (max_running, count, steps) in [(4, 4, 5), (4, 9, 5), (64, 16, 300)] {
        let mut scheduler = scheduler(max_running);
        let many: Vec<_> = (0..count).map(|choice| Job { choice, ..job(1, 8, 500) }).collect();
        let mut large = Client::submit(&mut scheduler, &many);
        for _ in 0..steps {
            scheduler.step();
            large.read();
        }
        let mut small = Client::submit(&mut scheduler, &[job(2, 160, 4)]);
        assert!(steps_until_done(&mut scheduler, &mut small) <= 16);
        steps_until_done(&mut scheduler, &mut large);
        assert_eq!(large.outcomes, Vec::from_iter(many.iter().map(|job| expected(job, CONTEXT))));
    }
}

#[test]
fn single_requests_of_one_priority_never_preempt_each_other_for_a_place() {
    let mut scheduler = scheduler(2);
    let _clients = [1, 2, 3, 4].map(|seed| Client::submit(&mut scheduler, &[job(seed, 8, 20)]));
    while scheduler.step() {}
    assert_eq!(scheduler.stats().preemptions, 0);
}
