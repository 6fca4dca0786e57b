//! Random arrivals, cancels, slow readers and memory pressure must change no output and leak no page.

use fastrand::Rng;
use tokenmill_engine::{
    Core, DiskCache, DraftSource, Drafting, EngineOptions, Job, Layout, MediaSpan, PAGE_TOKENS,
    Scheduler, Stats,
};
use tokenmill_sampling::{Mirostat, MirostatVersion, SamplingParams};

use crate::support::{Client, HashCore, POISON, Refrain, VOCAB, expected, picture, text};

pub const CONTEXT: usize = 6 * PAGE_TOKENS;
const ARRIVAL_STEPS: usize = 300;

/// Media follows from the tokens, so prompts share it, but now and then the picture is another.
fn random_media(rng: &mut Rng, prompt: &[u32], max_rows: usize) -> Vec<MediaSpan> {
    let mut media = Vec::<MediaSpan>::new();
    for (start, pair) in prompt.windows(2).enumerate().filter(|(_, pair)| pair[0] < 2) {
        let [rows, columns] = [[1, 1], [3, 2], [2, 9], [6, 7]][pair[1] as usize % 4];
        let (len, free) = (rows * columns, media.last().map_or(0, |span| span.range().end));
        if free <= start && start + len <= prompt.len() {
            media.push(MediaSpan {
                grid: (rng.usize(..8) > 0).then_some([rows, columns]),
                is_causal: len > max_rows || (pair[0] == 0) == (rng.usize(..8) > 0),
                ..picture((rng.usize(..6) == 0).into(), start, len, 1)
            });
        }
    }
    media
}

/// Prompts branch off earlier prompts and replies at any offset, so that pages are shared in part.
pub fn random_jobs(rng: &mut Rng, history: &mut Vec<Vec<u32>>, max_rows: usize) -> Vec<Job> {
    let mut prompt = history[rng.usize(..history.len())].clone();
    prompt.truncate(if rng.bool() { CONTEXT } else { rng.usize(..CONTEXT) });
    let more = rng.usize(usize::from(prompt.is_empty())..50);
    prompt.extend(text(rng, more));
    prompt.truncate(CONTEXT - 1);
    if rng.usize(..40) == 0 {
        *prompt.last_mut().unwrap() = POISON;
    }
    let every = [3, 25, 60, CONTEXT][rng.usize(..4)];
    let has_media = rng.usize(..3) == 0;
    let job = Job {
        media: if has_media { random_media(rng, &prompt, max_rows).into() } else { [].into() },
        message_ends: (1..=prompt.len()).step_by(every).collect(),
        max_tokens: [0, 1, 5, 40, usize::MAX][rng.usize(..5)],
        sampling: SamplingParams {
            temperature: [0.0, 1.0][rng.usize(..2)],
            frequency_penalty: [0.0, 0.1][rng.usize(..2)],
            seed: rng.u64(..3),
            min_tokens: [0, 20][rng.usize(..2)],
            mirostat: (rng.usize(..6) == 0).then_some(Mirostat {
                version: MirostatVersion::Two,
                tau: 3.0,
                eta: 0.2,
            }),
            ..SamplingParams::default()
        },
        stop_tokens: text(rng, 1).repeat(rng.usize(..2)),
        logprobs: [None, Some(VOCAB)][rng.usize(..2)],
        prompt_logprobs: (rng.usize(..5) == 0).then_some(VOCAB),
        constraint: Refrain::with(|_| Ok(())).filter(|_| rng.usize(..4) == 0),
        priority: rng.i64(-1..=1),
        cache_salt: (rng.usize(..8) == 0).then(|| "tenant".into()),
        ..Job::new(prompt)
    };
    if !job.prompt.contains(&POISON) {
        let reply = expected(&job, CONTEXT).tokens.into_iter().map(|(token, _)| token);
        history.push(job.prompt.iter().copied().chain(reply).collect());
    }
    (0..[1, 1, 2, 3, 5][rng.usize(..5)]).map(|choice| Job { choice, ..job.clone() }).collect()
}

pub fn check(jobs: &[Job], client: &Client, complete: bool) {
    for (job, outcome) in jobs.iter().zip(&client.outcomes) {
        let expected = expected(job, CONTEXT);
        assert!(expected.prompt_scores.starts_with(&outcome.prompt_scores));
        assert!(expected.tokens.starts_with(&outcome.tokens));
        if complete && job.prompt.contains(&POISON) {
            assert_eq!(outcome.finish, Some(Err("internal error: poisoned".into())));
        } else if complete {
            assert_eq!(*outcome, expected);
        }
    }
}

/// Pools go down to the least that holds a context.
pub fn random_core(rng: &mut Rng, layout: Layout, pages: usize) -> HashCore {
    let window = layout.window.map_or(0, |window| (window + 16).div_ceil(PAGE_TOKENS) + 1);
    let windows = (window + [0, 1, 4, 30][rng.usize(..4)]).min(pages);
    HashCore::with_layout(layout, [pages, windows, [1, 2, 4, 30][rng.usize(..4)]])
}

pub fn random_layout(rng: &mut Rng, has_window: bool, is_recurrent: bool) -> Layout {
    Layout { window: has_window.then(|| [1, 5, 32, 33, 70, 500][rng.usize(..6)]), is_recurrent }
}

fn simulate(seed: u64, has_window: bool, is_recurrent: bool) -> Stats {
    let rng = &mut Rng::with_seed(seed);
    let pages = [6, 7, 10, 40][rng.usize(..4)];
    let source = match rng.usize(..3) {
        0 => None,
        1 => Some(DraftSource::PromptLookup),
        _ => {
            let (has_window, is_recurrent, pages) =
                (rng.bool(), rng.bool(), [3, 20][rng.usize(..2)]);
            let layout = random_layout(rng, has_window, is_recurrent);
            Some(DraftSource::Model(Box::new(random_core(rng, layout, pages).with_mistakes())))
        }
    };
    let folder = tempfile::tempdir().unwrap();
    let disk_bytes = [None, Some(10_000), Some(1 << 20)][rng.usize(..3)];
    let options = EngineOptions {
        drafting: source.map(|source| Drafting {
            source,
            fixed_tokens: [None, Some(1), Some(6), Some(15)][rng.usize(..4)],
        }),
        disk_cache: disk_bytes.map(|bytes| DiskCache::open(folder.path(), bytes, [0; 32]).unwrap()),
        context: CONTEXT,
        max_running: [1, 3, 64][rng.usize(..3)],
        max_prefill: [7, 16, 100][rng.usize(..3)],
        ..EngineOptions::default()
    };
    let layout = random_layout(rng, has_window, is_recurrent);
    let mut scheduler = Scheduler::new(random_core(rng, layout, pages), options);
    let (mut history, mut clients) = (vec![Vec::new()], Vec::new());
    for step in 0.. {
        if step < ARRIVAL_STEPS && rng.usize(..10) == 0 {
            let jobs = random_jobs(rng, &mut history, scheduler.core().memory().max_rows());
            let read_every = [1, 1, 200][rng.usize(..3)];
            clients.push((Client::submit(&mut scheduler, &jobs), jobs, read_every));
        }
        if step < ARRIVAL_STEPS && !clients.is_empty() && rng.usize(..50) == 0 {
            let (client, jobs, _) = clients.swap_remove(rng.usize(..clients.len()));
            check(&jobs, &client, false);
        }
        if !scheduler.step() {
            // A grammar may be on its own thread.
            std::thread::yield_now();
        }
        clients.retain_mut(|(client, jobs, read_every)| {
            let ended = step % *read_every == 0 && client.read();
            if ended {
                check(jobs, client, true);
            }
            !ended
        });
        if step >= ARRIVAL_STEPS && clients.is_empty() {
            break;
        }
        assert!(step < 20_000, "{} submissions never end", clients.len());
    }
    assert!(!scheduler.step());
    let stats = scheduler.stats();
    assert_eq!((stats.waiting, stats.running, stats.cache_usage), (0, 0, 0.0));
    scheduler.clear_cache();
    assert!(scheduler.core().memory().pools().all(|pool| pool.free_pages() == pool.capacity()));
    scheduler.shut_down();
    stats
}

fn simulate_many(has_window: bool, is_recurrent: bool) {
    let seeds = (0..if has_window || is_recurrent { 50 } else { 100 })
        .inspect(|seed| println!("seed {seed}"));
    let runs: Vec<_> = seeds.map(|seed| simulate(seed, has_window, is_recurrent)).collect();
    let happened = |count: fn(&Stats) -> u64| runs.iter().map(count).sum::<u64>() > 100;
    assert!(happened(|stats| stats.preemptions));
    assert!(happened(|stats| stats.cached_tokens));
    assert!(happened(|stats| stats.restored_tokens));
    assert!(happened(|stats| stats.accepted_tokens));
    assert!(happened(|stats| stats.drafted_tokens - stats.accepted_tokens));
}

#[test]
fn no_output_changes_no_page_leaks_and_every_job_ends() {
    simulate_many(false, false);
}

#[test]
fn nor_with_windows() {
    simulate_many(true, false);
}

#[test]
fn nor_with_recurrent_states() {
    simulate_many(false, true);
}

#[test]
fn nor_with_both() {
    simulate_many(true, true);
}
