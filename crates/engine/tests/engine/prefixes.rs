//! No prefix is computed twice.

use fastrand::Rng;
use tokenmill_engine::{Core, EngineOptions, Job, PAGE_TOKENS, PageKind, Scheduler};

use crate::support::{Client, HashCore, text};

fn scheduler(pages: usize) -> Scheduler<HashCore> {
    let options =
        EngineOptions { context: pages * PAGE_TOKENS, max_prefill: 50, ..Default::default() };
    Scheduler::new(HashCore::new(pages), options)
}

fn one_token(prompt: &[u32]) -> Job {
    Job { max_tokens: 1, ..Job::new(prompt) }
}

/// Runs the jobs to their end, and gives the rows computed and each job's cached tokens.
fn cost(scheduler: &mut Scheduler<HashCore>, jobs: &[Job]) -> (usize, Vec<usize>) {
    scheduler.core().steps.clear();
    let mut clients: Vec<_> = jobs.chunks(1).map(|job| Client::submit(scheduler, job)).collect();
    while scheduler.step() {}
    assert!(clients.iter_mut().all(Client::read));
    let cached = clients.iter().map(|client| client.cached[0].unwrap()).collect();
    (scheduler.core().steps.iter().sum(), cached)
}

#[test]
fn six_requests_that_arrive_together_compute_their_system_prompt_once() {
    let system = text(&mut Rng::with_seed(1), 203);
    let jobs: Vec<_> = (0..6).map(|user| one_token(&[&system[..], &[user; 10]].concat())).collect();
    // Too small for two copies of the system prompt.
    let (rows, mut cached) = cost(&mut scheduler(12), &jobs);
    cached.sort();
    assert_eq!((rows, cached), (203 + 6 * 10, vec![0, 203, 203, 203, 203, 203]));
}

#[test]
fn choices_share_their_prompts_pages() {
    let mut scheduler = scheduler(40);
    let job =
        Job { max_tokens: 30, ..Job::new(text(&mut Rng::with_seed(2), 10 * PAGE_TOKENS + 1)) };
    let jobs: Vec<_> = (0..8).map(|choice| Job { choice, ..job.clone() }).collect();
    let _client = Client::submit(&mut scheduler, &jobs);
    (0..15).for_each(|_| assert!(scheduler.step()));
    assert_eq!(scheduler.core().steps.last(), Some(&8));
    assert_eq!(scheduler.core().memory().pool(PageKind::Full).pages_in_use(), 10 + 8);
    let stats = scheduler.stats();
    assert_eq!((stats.prompt_tokens, stats.cached_tokens), (job.prompt.len() as u64, 0));
}

#[test]
fn a_reply_is_part_of_the_next_turns_prefix() {
    let mut scheduler = scheduler(8);
    let first = Job { max_tokens: 20, ..Job::new(text(&mut Rng::with_seed(3), 45)) };
    let mut client = Client::submit(&mut scheduler, std::slice::from_ref(&first));
    while scheduler.step() {}
    client.read();
    let reply = client.outcomes[0].tokens.iter().map(|(token, _)| *token);
    let next: Vec<_> = first.prompt.iter().copied().chain(reply).chain([1, 2]).collect();
    assert_eq!(cost(&mut scheduler, &[one_token(&next)]), (3, vec![64]));
}

#[test]
fn a_cancel_stops_work_at_once_and_leaves_what_was_computed() {
    let mut scheduler = scheduler(16);
    let job = [one_token(&text(&mut Rng::with_seed(4), 400))];
    let client = Client::submit(&mut scheduler, &job);
    (0..3).for_each(|_| assert!(scheduler.step()));
    drop(client);
    assert!(!scheduler.step());
    assert_eq!(cost(&mut scheduler, &job), (250, vec![150]));
}

#[test]
fn salts_keep_tenants_apart_even_when_they_arrive_together() {
    let mut scheduler = scheduler(32);
    let prompt = text(&mut Rng::with_seed(5), 70);
    let jobs = [None, Some(""), Some("a")]
        .map(|salt| Job { cache_salt: salt.map(Into::into), ..one_token(&prompt) });
    assert_eq!(cost(&mut scheduler, &jobs), (210, vec![0, 0, 0]));
    assert_eq!(cost(&mut scheduler, &jobs), (3, vec![69, 69, 69]));
}

#[test]
fn the_least_recently_used_prefix_goes_first_and_from_its_end() {
    let mut scheduler = scheduler(8);
    let [a, b, c] = [1, 2, 3].map(|token| [one_token(&[token; 3 * PAGE_TOKENS])]);
    for job in [&a, &b, &a, &c] {
        cost(&mut scheduler, job);
    }
    assert_eq!(cost(&mut scheduler, &[b[0].clone()]).1, [2 * PAGE_TOKENS]);
    assert_eq!(cost(&mut scheduler, &[c[0].clone()]).1, [3 * PAGE_TOKENS - 1]);
}

#[test]
fn prompt_scores_are_recomputed_on_a_warm_cache() {
    let mut scheduler = scheduler(8);
    let job = [Job { prompt_logprobs: Some(1), ..one_token(&text(&mut Rng::with_seed(6), 90)) }];
    assert_eq!(cost(&mut scheduler, &job), (90, vec![0]));
    assert_eq!(cost(&mut scheduler, &job), (90, vec![0]));
}
