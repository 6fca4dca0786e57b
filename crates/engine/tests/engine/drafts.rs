//! What drafting may cost.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use tokenmill_engine::{DraftSource, Drafting, EngineOptions, Job, Scheduler};

use crate::support::{Client, HashCore, expected, text};

const CONTEXT: usize = 1024;

fn serve(draft: HashCore, draft_tokens: usize, job: &Job, choices: u32) -> Scheduler<HashCore> {
    let source = DraftSource::Model(Box::new(draft));
    let drafting = Some(Drafting { source, fixed_tokens: Some(draft_tokens) });
    let options = EngineOptions { context: CONTEXT, drafting, ..Default::default() };
    let mut scheduler = Scheduler::new(HashCore::new(256), options);
    let jobs = Vec::from_iter((0..choices).map(|choice| Job { choice, ..job.clone() }));
    let mut client = Client::submit(&mut scheduler, &jobs);
    while !client.read() {
        assert!(scheduler.step());
    }
    assert_eq!(client.outcomes, Vec::from_iter(jobs.iter().map(|job| expected(job, CONTEXT))));
    scheduler
}

#[test]
fn the_draft_model_computes_the_prompt_of_many_choices_once() {
    for draft_logprobs in [false, true] {
        let prompt = text(&mut Rng::with_seed(1), 700);
        let job = Job { max_tokens: 60, draft_logprobs, ..Job::new(prompt) };
        let draft = HashCore::new(256);
        let rows = draft.rows.clone();
        let stats = serve(draft, 3, &job, 4).stats();
        assert!((700..=700 + 4 * 60).contains(&rows.load(Relaxed)), "{rows:?}");
        assert_eq!(stats.accepted_tokens, stats.drafted_tokens);
        assert!(draft_logprobs || stats.accepted_tokens > 4 * 30);
    }
}

#[test]
fn drafts_add_a_bounded_number_of_logit_rows_to_a_step() {
    let job = Job { max_tokens: 60, ..Job::new([1, 2, 3]) };
    assert_eq!(serve(HashCore::new(256), 15, &job, 20).core().most_logit_rows, 20 + 64);
}
