//! The draft model's scores for a reply.

use fastrand::Rng;
use tokenmill_engine::{DraftSource, Drafting, EngineOptions, Job, Layout, Scheduler};

use crate::support::{Client, HashCore, Refrain, expected, text};

const CONTEXT: usize = 1024;

fn serve(draft: Option<HashCore>, jobs: &[Job]) -> Client {
    let source = draft.map(|core| DraftSource::Model(Box::new(core)));
    let drafting = source.map(|source| Drafting { source, fixed_tokens: Some(3) });
    let mut scheduler = Scheduler::new(
        HashCore::new(64),
        EngineOptions { context: CONTEXT, drafting, ..Default::default() },
    );
    let mut client = Client::submit(&mut scheduler, jobs);
    while !client.read() {
        // A grammar's work may be away on another thread.
        if !scheduler.step() {
            std::thread::yield_now();
        }
    }
    client
}

fn job() -> Job {
    let prompt = text(&mut Rng::with_seed(1), 700);
    Job { max_tokens: 40, logprobs: Some(3), draft_logprobs: true, ..Job::new(prompt) }
}

#[test]
fn every_token_gets_the_draft_models_own_scores() {
    let jobs = [job(), Job { choice: 1, ..job() }, Job { draft_logprobs: false, ..job() }];
    for (draft, always_agrees) in [(HashCore::new(64), true), (HashCore::sloppy(64), false)] {
        let client = serve(Some(draft), &jobs);
        for (index, job) in jobs[..2].iter().enumerate() {
            assert_eq!(client.outcomes[index], expected(job, CONTEXT));
            let own: Vec<_> = client.outcomes[index]
                .tokens
                .iter()
                .flat_map(|(_, scores)| scores.clone())
                .collect();
            assert_eq!(client.draft_scores[index].len(), 40);
            assert_eq!(client.draft_scores[index] == own, always_agrees);
        }
        assert_eq!(client.draft_scores[2], []);
    }
}

#[test]
fn they_take_the_draft_models_only_state_from_a_reply_that_drafts() {
    let draft = HashCore::with_layout(Layout { window: None, is_recurrent: true }, [64, 0, 1]);
    let drafting = Job { max_tokens: 300, ..Job::new([1, 2, 3]) };
    let source = DraftSource::Model(Box::new(draft));
    let options = EngineOptions {
        context: CONTEXT,
        drafting: Some(Drafting { source, fixed_tokens: Some(3) }),
        ..Default::default()
    };
    let mut scheduler = Scheduler::new(HashCore::new(64), options);
    let mut first = Client::submit(&mut scheduler, std::slice::from_ref(&drafting));
    (0..5).for_each(|_| assert!(scheduler.step()));
    let mut second = Client::submit(&mut scheduler, &[job()]);
    while !(first.read() & second.read()) {
        scheduler.step();
    }
    assert_eq!(first.outcomes, [expected(&drafting, CONTEXT)]);
    assert_eq!(second.outcomes, [expected(&job(), CONTEXT)]);
    assert_eq!(second.draft_scores[0].len(), 40);
}

#[test]
fn they_come_after_the_grammars_mask() {
    let job = Job { constraint: Refrain::with(|_| Ok(())), ..job() };
    let client = serve(Some(HashCore::new(64)), std::slice::from_ref(&job));
    let own = expected(&job, CONTEXT).tokens.into_iter().flat_map(|(_, scores)| scores);
    assert_eq!(client.draft_scores[0], Vec::from_iter(own));
    assert_eq!(client.draft_scores[0][3].chosen.logprob, 0.0);
}

#[test]
fn there_are_none_without_a_draft_model_and_a_draft_model_that_fails_says_so() {
    let client = serve(None, &[job()]);
    assert_eq!((client.outcomes[0].tokens.len(), client.draft_scores[0].len()), (40, 0));
    let client = serve(Some(HashCore::new(2)), &[job()]);
    assert_eq!(
        client.outcomes[0].finish,
        Some(Err("the draft model could not score the reply".into()))
    );
}
