//! Drafting with a model's own next-token head, on real kernels.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokenmill_cpu::Cpu;
use tokenmill_engine::{
    DiskCache, DraftSource, Drafting, EngineOptions, Job, MediaSpan, Scheduler, Stats,
};
use tokenmill_formats::Checkpoint;
use tokenmill_model::{Batch, CacheType, Context, LoadOptions, Model};
use tokenmill_sampling::SamplingParams;

use crate::support::{Client, Outcome, Refrain, picture};

const CONTEXT: usize = 256;
const DRAFT: usize = 4;

/// The start of the text that the fixture and its head have partly learnt.
const OPENING: [u32; 6] = [291, 307, 14, 266, 277, 306];

fn checkpoint() -> Checkpoint {
    let path = "../../tests/fixtures/qwen3_5-trained/model.gguf";
    Checkpoint::open(&PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), path])).unwrap()
}

fn context(next_token_head: bool, cache_tokens: usize) -> Context {
    let options = LoadOptions { next_token_head, ..Default::default() };
    let model = Model::load(&checkpoint(), Arc::new(Cpu::new(1)), &options).unwrap();
    Context::new(Arc::new(model), cache_tokens, CacheType::F16).unwrap()
}

fn plain() -> Scheduler<Context> {
    Scheduler::new(context(false, 4096), EngineOptions { context: CONTEXT, ..Default::default() })
}

fn drafting(fixed: Option<usize>, cache_tokens: usize, disk: Option<&Path>) -> Scheduler<Context> {
    let context = context(true, cache_tokens);
    let fingerprint = context.fingerprint(&checkpoint()).unwrap();
    let options = EngineOptions {
        context: CONTEXT,
        drafting: Some(Drafting { source: DraftSource::Head, fixed_tokens: fixed }),
        disk_cache: disk.map(|folder| DiskCache::open(folder, u64::MAX, fingerprint).unwrap()),
        ..Default::default()
    };
    Scheduler::new(context, options)
}

fn job(prompt: &[u32], seed: u64, temperature: f32) -> Job {
    let sampling = SamplingParams { temperature, seed, ..Default::default() };
    Job { max_tokens: 120, logprobs: Some(3), sampling, ..Job::new(prompt) }
}

fn serve(scheduler: &mut Scheduler<Context>, jobs: &[Job]) -> (Vec<Outcome>, Stats) {
    let mut client = Client::submit(scheduler, jobs);
    while !client.read() {
        if !scheduler.step() {
            std::thread::park_timeout(Duration::from_millis(10));
        }
    }
    (client.outcomes, scheduler.stats())
}

fn whole_text(prompt: &[u32], outcome: &Outcome) -> Vec<u32> {
    prompt.iter().copied().chain(outcome.tokens.iter().map(|&(token, _)| token)).collect()
}

/// The drafts that a greedy reply accepts if each is made in a sequence without a history.
fn accepted_afresh(Job { prompt, media, .. }: &Job, outcome: &Outcome) -> u64 {
    let tokens = whole_text(prompt, outcome);
    let mut context = context(true, CONTEXT);
    let (mut newest, mut accepted, mut batch) = (prompt.len(), 0, Batch::default());
    while newest + 1 < tokens.len() {
        let sequence = context.memory().create(&[], 0);
        batch.clear();
        batch.push(sequence, 0, &tokens[..newest], 1);
        batch.add_media(media);
        context.step(&batch).unwrap();
        for ahead in 0..DRAFT.min(tokens.len() - newest - 2) {
            let state = context.logit_states().unwrap().to_vec();
            batch.clear();
            batch.push(sequence, newest, [&tokens[newest]], 1);
            batch.add_media(media);
            let logits = context.step_head(&batch, &state, ahead).unwrap();
            if logits.iter().any(|&logit| logit > logits[tokens[newest + 1] as usize]) {
                break;
            }
            (newest, accepted) = (newest + 1, accepted + 1);
        }
        newest += 1;
        context.memory().remove(sequence);
    }
    accepted
}

#[test]
fn drafts_are_the_heads_own_whatever_the_cache_has_been_through() {
    // More than a page of text that the model knows, so that some of the head's entries are cached.
    let (start, _) = serve(&mut plain(), &[Job { max_tokens: 30, ..job(&OPENING, 0, 0.0) }]);
    let prompt = whole_text(&OPENING, &start[0]);
    let jobs = [job(&prompt, 0, 0.0)];
    let (wanted, _) = serve(&mut plain(), &jobs);
    let accepted = accepted_afresh(&jobs[0], &wanted[0]);

    let folder = tempfile::tempdir().unwrap();
    let mut scheduler = drafting(Some(DRAFT), 4096, Some(folder.path()));
    let (outcomes, cold) = serve(&mut scheduler, &jobs);
    assert!(outcomes == wanted);
    assert_eq!(cold.accepted_tokens, accepted);
    assert!(accepted > 40 && cold.drafted_tokens > accepted + 10, "{cold:?}");

    let (outcomes, warm) = serve(&mut scheduler, &jobs);
    assert!(outcomes == wanted && warm.cached_tokens > 0);
    assert_eq!(warm.accepted_tokens, 2 * accepted);

    scheduler.shut_down();
    let (outcomes, stats) = serve(&mut drafting(Some(DRAFT), 4096, Some(folder.path())), &jobs);
    assert!(outcomes == wanted && stats.restored_tokens > 0);
    assert_eq!(stats.accepted_tokens, accepted);
}

#[test]
fn the_head_goes_on_from_a_pictures_longest_side() {
    let width = context(false, CONTEXT).model().info().hidden_size;
    let media = [MediaSpan { grid: Some([7, 8]), ..picture(1, 0, 56, width) }].into();
    let jobs = [Job { media, ..job(&[&[5; 56], &OPENING[..]].concat(), 0, 0.0) }];
    let (wanted, _) = serve(&mut plain(), &jobs);
    let (outcomes, stats) = serve(&mut drafting(Some(DRAFT), 4096, None), &jobs);
    assert!(outcomes == wanted && stats.accepted_tokens > 0);
    assert_eq!(stats.accepted_tokens, accepted_afresh(&jobs[0], &wanted[0]));
}

#[test]
fn replies_in_one_batch_each_get_their_own_drafts() {
    let job = |len| Job { max_tokens: 30 * len, ..job(&OPENING[..len], 0, 0.0) };
    let jobs = [2, 3, 4].map(|len| Job { cache_salt: Some(len.to_string().into()), ..job(len) });
    let (wanted, _) = serve(&mut plain(), &jobs);
    let (outcomes, stats) = serve(&mut drafting(Some(DRAFT), 4096, None), &jobs);
    assert!(outcomes == wanted);
    let each = jobs.iter().zip(&wanted).map(|(job, outcome)| accepted_afresh(job, outcome));
    assert_eq!(stats.accepted_tokens, each.sum::<u64>());
}

#[test]
fn a_prompt_that_takes_several_steps_runs_beside_a_reply() {
    let long = Job { message_ends: [30, 60].into(), ..job(&OPENING.repeat(15), 0, 0.0) };
    let jobs = [job(&OPENING[1..], 0, 0.0), long];
    let (wanted, _) = serve(&mut plain(), &jobs);
    assert!(serve(&mut drafting(Some(DRAFT), 4096, None), &jobs).0 == wanted);
}

#[test]
fn sampling_grammars_and_preemption_change_no_bit() {
    let mut jobs = Vec::from_iter((0..4).map(|seed| job(&OPENING, seed, 0.4 * seed as f32)));
    jobs.push(Job { constraint: Refrain::with(|_| Ok(())), ..job(&OPENING, 9, 1.0) });
    let (wanted, _) = serve(&mut plain(), &jobs);
    for (fixed, cache_tokens) in [(None, 4096), (Some(15), 4096), (Some(3), CONTEXT)] {
        let (outcomes, stats) = serve(&mut drafting(fixed, cache_tokens, None), &jobs);
        assert!(outcomes == wanted, "{fixed:?}");
        assert!(fixed.is_none() || stats.accepted_tokens > 150, "{stats:?}");
        assert_eq!(stats.preemptions > 0, cache_tokens == CONTEXT);
    }
}
