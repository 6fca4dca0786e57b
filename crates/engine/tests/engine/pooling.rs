use fastrand::Rng;
use tokenmill_engine::{EngineOptions, Head, Job, Pooling, Scheduler, SubmitError};

use crate::support::{Client, HashCore, POISON, expected, text};

const CONTEXT: usize = 160;

fn scheduler(pages: usize, is_encoder: bool) -> Scheduler<HashCore> {
    let mut core = HashCore::new(pages);
    core.is_encoder = is_encoder;
    Scheduler::new(core, EngineOptions { context: CONTEXT, max_prefill: 48, ..Default::default() })
}

fn pooled(prompt: Vec<u32>, skipped: usize) -> Job {
    Job::pooled(prompt, Pooling { head: Head::Embedding, second_segment: None, skipped })
}

fn run(scheduler: &mut Scheduler<HashCore>, jobs: &[Job]) -> Client {
    let mut client = Client::submit(scheduler, jobs);
    while scheduler.step() {}
    assert!(client.read());
    client
}

#[test]
fn an_encoder_packs_whole_inputs_of_several_requests_and_reuses_nothing() {
    let (rng, mut scheduler) = (&mut Rng::with_seed(1), scheduler(64, true));
    let jobs = [20, CONTEXT, 10, 30, 8].map(|len| pooled(text(rng, len), 2));
    let mut clients = [&jobs[..2], &jobs[2..], &jobs[..1]]
        .map(|jobs| (jobs, Client::submit(&mut scheduler, jobs)));
    while scheduler.step() {}
    for (jobs, client) in &mut clients {
        assert!(client.read());
        assert_eq!(client.outcomes, Vec::from_iter(jobs.iter().map(|job| expected(job, CONTEXT))));
    }
    let steps = &scheduler.core().steps;
    assert_eq!(steps.iter().sum::<usize>(), 88 + CONTEXT);
    assert!(
        steps.len() <= 4 && steps.iter().all(|&rows| rows <= 48 || rows == CONTEXT),
        "{steps:?}"
    );
    assert_eq!(scheduler.stats().cache_fill, 0.0);
}

#[test]
fn a_decoder_pools_the_same_bits_through_chunks_and_preemption_beside_replies() {
    let (rng, mut scheduler) = (&mut Rng::with_seed(2), scheduler(7, false));
    let (shared, mut clients) = (text(rng, CONTEXT), Vec::new());
    for priority in (0..40).rev() {
        let prompt = shared[..rng.usize(1..CONTEXT)].to_vec();
        let job = match rng.usize(..prompt.len()) {
            skipped if priority % 3 > 0 => pooled(prompt, skipped),
            _ => Job { max_tokens: 9, ..Job::new(prompt) },
        };
        let jobs = [Job { priority, cache_salt: rng.bool().then(|| "own".into()), ..job }];
        clients.push((Client::submit(&mut scheduler, &jobs), expected(&jobs[0], CONTEXT)));
        scheduler.step();
    }
    while scheduler.step() {}
    assert!(scheduler.stats().preemptions > 0);
    for (mut client, expected) in clients {
        assert!(client.read());
        assert_eq!(client.outcomes, [expected]);
    }
}

#[test]
fn a_decoder_recomputes_only_the_rows_that_it_pools() {
    let (prompt, mut scheduler) = (text(&mut Rng::with_seed(3), 100), scheduler(64, false));
    let cached =
        [0, 99, 40].map(|from| run(&mut scheduler, &[pooled(prompt.clone(), from)]).cached);
    assert_eq!(cached, [[Some(0)], [Some(99)], [Some(40)]]);
}

#[test]
fn a_failing_input_spares_the_rest_of_its_step() {
    let jobs = [vec![1, 2], vec![POISON], vec![3]].map(|prompt| pooled(prompt, 0));
    let outcomes = run(&mut scheduler(64, true), &jobs).outcomes;
    assert!(matches!(outcomes[1].finish, Some(Err(_))));
    assert_eq!(
        [&outcomes[0], &outcomes[2]],
        [0, 2].map(|at| expected(&jobs[at], CONTEXT)).each_ref()
    );
}

#[test]
fn what_the_model_cannot_do_is_refused() {
    let scores = Pooling { head: Head::Scores, second_segment: None, skipped: 0 };
    for job in [Job::new([1]), Job::pooled([1], scores)] {
        assert_eq!(scheduler(8, true).submit(vec![job]).err(), Some(SubmitError::Unable));
    }
}
