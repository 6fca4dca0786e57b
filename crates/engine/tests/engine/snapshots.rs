//! What models with windows or recurrent states can reuse.

use std::path::Path;

use fastrand::Rng;
use tokenmill_engine::{
    Core, DiskCache, EngineOptions, Head, Job, Layout, PAGE_TOKENS, PageKind, Pooling, Scheduler,
};

use crate::support::{Client, HashCore, POISON, expected, text};

const CONTEXT: usize = 40 * PAGE_TOKENS;
const WINDOWED: Layout = Layout { window: Some(40), is_recurrent: false };
const RECURRENT: Layout = Layout { window: None, is_recurrent: true };
const LAYOUTS: [Layout; 3] = [WINDOWED, RECURRENT, Layout { is_recurrent: true, ..WINDOWED }];

/// The window pool is too small for all of a long prompt.
fn start(layout: Layout, folder: Option<&Path>) -> Scheduler<HashCore> {
    let disk_cache = folder.map(|folder| DiskCache::open(folder, u64::MAX, [0; 32]).unwrap());
    let options =
        EngineOptions { context: CONTEXT, max_prefill: 100, disk_cache, ..Default::default() };
    Scheduler::new(HashCore::with_layout(layout, [200, 28, 12]), options)
}

fn words(seed: u64, len: usize) -> Vec<u32> {
    text(&mut Rng::with_seed(seed), len)
}

/// Each message is a seed and a length. A header of three tokens follows the last.
fn chat(messages: &[(u64, usize)]) -> Job {
    let (mut prompt, mut ends) = (Vec::new(), Vec::new());
    for &(seed, len) in messages {
        prompt.extend([seed as u32].into_iter().chain(words(seed, len - 1)));
        ends.push(prompt.len());
    }
    prompt.extend([20, 21, 22]);
    Job { max_tokens: 20, logprobs: Some(2), message_ends: ends.into(), ..Job::new(prompt) }
}

fn raw(parts: &[(u64, usize)]) -> Job {
    Job { max_tokens: 1, message_ends: [].into(), ..chat(parts) }
}

/// Runs the jobs together, checks their output, and gives their cached tokens.
fn cached(scheduler: &mut Scheduler<HashCore>, jobs: &[Job]) -> Vec<usize> {
    scheduler.core().steps.clear();
    let mut client = Client::submit(scheduler, jobs);
    while scheduler.step() {}
    assert!(client.read());
    assert!(jobs.iter().zip(&client.outcomes).all(|(job, got)| *got == expected(job, CONTEXT)));
    client.cached.into_iter().flatten().collect()
}

const LONG: [(u64, usize); 6] = [(1, 150), (2, 300), (3, 200), (4, 50), (5, 90), (6, 310)];

#[test]
fn an_edited_chat_is_reused_up_to_its_last_unchanged_message_also_after_a_restart() {
    for (layout, restarts) in LAYOUTS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let folder = tempfile::tempdir().unwrap();
        let folder = restarts.then_some(folder.path());
        let mut scheduler = start(layout, folder);
        let edited = [&LONG[..5], &[(7, 40)]].concat();
        // The template has dropped the reply's reasoning, so even the header differs.
        let next_turn = [&edited[..], &[(8, 30), (9, 30)]].concat();
        let new_chat = [LONG[0], (10, 30)];
        let turns =
            [(&LONG[..], 0), (&LONG, 1102), (&edited, 790), (&next_turn, 830), (&new_chat, 150)];
        for (messages, reused) in turns {
            assert_eq!(
                cached(&mut scheduler, &[chat(messages)]),
                [reused],
                "{layout:?} {restarts}"
            );
            if restarts {
                scheduler.shut_down();
                scheduler = start(layout, folder);
            }
        }
    }
}

#[test]
fn a_reply_is_part_of_the_next_turns_prefix() {
    for layout in LAYOUTS {
        let (mut scheduler, first) = (start(layout, None), chat(&LONG[..2]));
        cached(&mut scheduler, std::slice::from_ref(&first));
        let reply = expected(&first, CONTEXT).tokens.into_iter().map(|(token, _)| token);
        let prompt = first.prompt.iter().copied().chain(reply).chain([1, 2]).collect();
        assert_eq!(cached(&mut scheduler, &[Job { prompt, ..first }]), [453 + 19]);
    }
}

#[test]
fn choices_and_requests_that_arrive_together_compute_what_they_share_once() {
    for layout in LAYOUTS {
        let mut scheduler = start(layout, None);
        let choices = Vec::from_iter((0..4).map(|choice| Job { choice, ..raw(&[(1, 450)]) }));
        assert_eq!(cached(&mut scheduler, &choices).len(), 4);
        assert_eq!(scheduler.core().steps.iter().sum::<usize>(), 453 + 3, "{layout:?}");

        let jobs = Vec::from_iter((10..14).map(|user| raw(&[(2, 333), (user, 20)])));
        cached(&mut scheduler, &jobs);
        let rows = scheduler.core().steps.iter().sum::<usize>();
        assert_eq!(rows, 333 + 4 * 23, "{layout:?}");
    }
}

#[test]
fn prompts_that_share_only_a_token_do_not_wait_for_each_other() {
    let mut scheduler = start(RECURRENT, None);
    cached(&mut scheduler, &Vec::from_iter((10..14).map(|user| raw(&[(1, 1), (user, 20)]))));
    assert_eq!(scheduler.core().steps, [4 * 24]);
}

#[test]
fn raw_prompts_reuse_a_shared_beginning_from_the_third_on() {
    let mut scheduler = start(RECURRENT, None);
    let reused =
        [10, 11, 12].map(|user| cached(&mut scheduler, &[raw(&[(1, 333), (user, 50)])])[0]);
    assert_eq!(reused, [0, 0, 333]);
}

#[test]
fn a_pooled_job_reuses_only_what_it_does_not_pool() {
    for layout in LAYOUTS {
        let (mut scheduler, earlier) = (start(layout, None), chat(&LONG[..2]));
        let pooling = Pooling { head: Head::Embedding, second_segment: None, skipped: 152 };
        let job = [Job::pooled(earlier.prompt.clone(), pooling)];
        cached(&mut scheduler, &[earlier]);
        assert_eq!(cached(&mut scheduler, &job), [152]);
    }
}

#[test]
fn a_cancel_leaves_what_was_computed() {
    for layout in LAYOUTS {
        let (mut scheduler, job) = (start(layout, None), [raw(&[(1, 1000)])]);
        let client = Client::submit(&mut scheduler, &job);
        (0..3).for_each(|_| assert!(scheduler.step()));
        drop(client);
        assert!(!scheduler.step());
        assert_eq!(cached(&mut scheduler, &job), [300]);
    }
}

#[test]
fn a_long_prompt_holds_only_its_window_and_leaves_other_snapshots_alone() {
    let (mut scheduler, earlier) = (start(WINDOWED, None), [raw(&[(1, 200)])]);
    cached(&mut scheduler, &earlier);
    let _client = Client::submit(&mut scheduler, &[chat(&[(2, 1200)])]);
    while scheduler.step() {
        assert!(scheduler.core().memory().pool(PageKind::Window).pages_in_use() <= 3);
    }
    assert_eq!(cached(&mut scheduler, &earlier), [202]);
}

#[test]
fn prompts_that_share_a_small_window_pool_take_turns_and_preempt_nobody() {
    for windows in 8..16 {
        let core = HashCore::with_layout(WINDOWED, [200, windows, 0]);
        let options = EngineOptions { context: CONTEXT, max_prefill: 400, ..Default::default() };
        let mut scheduler = Scheduler::new(core, options);
        let jobs = [(1, 20), (2, 1200), (3, 1100), (4, 1000)].map(|message| chat(&[message]));
        cached(&mut scheduler, &jobs);
        assert_eq!(scheduler.stats().preemptions, 0, "{windows}");
    }
}

#[test]
fn many_messages_take_few_more_steps() {
    let mut scheduler = start(RECURRENT, None);
    let messages = Vec::from_iter((0..100).map(|message| (message % 20, 12)));
    cached(&mut scheduler, &[Job { max_tokens: 1, ..chat(&messages) }]);
    assert!(scheduler.core().steps.len() <= 13 + 5, "{:?}", scheduler.core().steps);
}

#[test]
fn a_step_that_fails_halfway_spoils_no_other_reply() {
    let (mut scheduler, sound) = (start(RECURRENT, None), chat(&LONG[..1]));
    let mut client = Client::submit(&mut scheduler, std::slice::from_ref(&sound));
    (0..10).for_each(|_| assert!(scheduler.step()));
    let mut poisoner = Client::submit(&mut scheduler, &[Job::new([1, POISON])]);
    while scheduler.step() {}
    assert!(client.read() && poisoner.read());
    assert_eq!(client.outcomes, [expected(&sound, CONTEXT)]);
    assert_eq!(poisoner.outcomes[0].finish, Some(Err("internal error: poisoned".into())));
}
