//! Readers that fall behind, and readers that only seem to.

use tokenmill_engine::{Core, EngineOptions, Finish, Job, Scheduler};

use crate::support::{Client, HashCore, VOCAB, expected};

const CONTEXT: usize = 1024;

fn scheduler(max_running: usize) -> Scheduler<HashCore> {
    let options =
        EngineOptions { context: CONTEXT, max_running, max_waiting: 0, ..Default::default() };
    Scheduler::new(HashCore::new(1024), options)
}

fn wordy() -> Job {
    Job { logprobs: Some(VOCAB), ..Job::new([1, 2, 3]) }
}

fn finish(scheduler: &mut Scheduler<HashCore>, client: &mut Client) {
    while !client.read() {
        assert!(scheduler.step());
    }
}

#[test]
fn a_reader_that_stops_holds_no_pages_and_little_output_and_can_go_on() {
    let mut scheduler = scheduler(1);
    let mut stalled = Client::submit(&mut scheduler, &[wordy()]);
    while scheduler.step() {}
    assert!(scheduler.core().steps.len() < 200);
    assert!(scheduler.core().memory().pools().all(|pool| pool.pages_in_use() == 0));

    scheduler.core().steps.clear();
    let mut other = Client::submit(&mut scheduler, &[Job { max_tokens: 5, ..Job::new([4]) }]);
    finish(&mut scheduler, &mut other);
    assert_eq!(scheduler.core().steps, [1; 5]);
    finish(&mut scheduler, &mut stalled);
    assert_eq!(stalled.outcomes, [expected(&wordy(), CONTEXT)]);
}

#[test]
fn a_reader_has_one_step_to_read_the_step_before_however_large() {
    let mut scheduler = scheduler(200);
    let mut client = Client::submit(&mut scheduler, &vec![wordy(); 200]);
    for _ in 0..20 {
        scheduler.step();
        client.read();
    }
    let running = [(); 3].map(|()| {
        scheduler.step();
        scheduler.stats().running
    });
    assert_eq!(running, [200, 200, 0]);
}

#[test]
fn of_too_many_readers_that_stop_the_first_loses_its_reply() {
    let mut scheduler = scheduler(1);
    let clients = [(); 3].map(|()| {
        let client = Client::submit(&mut scheduler, &[wordy()]);
        while scheduler.step() {}
        client
    });
    let endings = clients.map(|mut client| {
        finish(&mut scheduler, &mut client);
        client.outcomes.remove(0).finish.unwrap()
    });
    let failure = Err("the client stopped reading the reply".into());
    assert_eq!(endings, [failure, Ok(Finish::Length), Ok(Finish::Length)]);
}
