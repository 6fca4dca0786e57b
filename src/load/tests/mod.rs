//! Replicas of the toy model, on NUMA nodes that are made up.

mod gpus;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Duration;

use clap::{Args, FromArgMatches};
use futures::executor::block_on_stream;
use tokenmill_backend::MatrixSource;
use tokenmill_engine::{Engine, Event, Job};
use tokenmill_formats::WeightType;
use tokenmill_model::Batch;
use tokenmill_platform::CoreGroup;

use super::*;
use crate::budget::Sharing;

const TOY: &str = "tests/fixtures/llama/model.gguf";

fn processor(nodes: &[usize]) -> Processor {
    let group = |&node| CoreGroup { nodes: vec![node], cpus: Vec::new(), threads: 2 };
    Processor::on(nodes.iter().map(group).collect())
}

fn parse(flags: &[&str]) -> (LoadArgs, Extras) {
    let command = Extras::augment_args(LoadArgs::augment_args(clap::Command::new("test")));
    let command = command.no_binary_name(true).args_override_self(true);
    let matches = command.get_matches_from(["--device=cpu"].iter().chain(flags));
    (LoadArgs::from_arg_matches(&matches).unwrap(), Extras::from_arg_matches(&matches).unwrap())
}

fn try_load(
    model: &str,
    processor: &Processor,
    flags: &[&str],
    limit: Option<u64>,
) -> Result<Loaded> {
    let ((args, extras), source) = (parse(flags), Source::named(model));
    // `limit` is the models' part, and a quarter of the whole is the program's.
    let limit = limit.map(|bytes| bytes + bytes / 3);
    Files::open(&source, &args, &extras)?
        .load(processor, Sharing { models: 1, limit, transfer_bytes: 0 }.allowance())
}

fn load(processor: &Processor, flags: &[&str], limit: Option<u64>) -> Loaded {
    try_load(TOY, processor, flags, limit).unwrap()
}

/// The tokens of a seeded reply with their scores, and the replica that ended it.
fn reply(engine: &Engine, job: Job) -> (Vec<String>, usize) {
    let mut job = Job { max_tokens: 12, logprobs: Some(2), ..job };
    job.sampling.seed = 1;
    let mut events = block_on_stream(engine.submit(vec![job]).unwrap());
    let tokens = events.by_ref().filter_map(|(_, event)| match event {
        Event::Token { token, scores, .. } => Some(format!("{token} {scores:?}")),
        Event::Failed(cause) => panic!("{cause}"),
        _ => None,
    });
    let tokens = Vec::from_iter(tokens);
    assert_eq!(tokens.len(), 12);
    (tokens, events.into_inner().replica())
}

fn on(replica: usize) -> Job {
    Job { replica: Some(replica), ..Job::new(Vec::from_iter(10..60)) }
}

#[test]
fn each_node_has_one_copy_of_the_weights_and_all_give_the_same_bits() {
    let flags = ["--draft", TOY, "--lora=tests/fixtures/adapters/plain/peft", "--cache-memory=8MB"];
    let loaded = load(&processor(&[0, 0, 1, 1]), &flags, None);
    let weights = Vec::from_iter(loaded.replicas.iter().map(|replica| {
        let weights = replica.home.weights().unwrap();
        [&weights.model, weights.draft.as_ref().unwrap().model.as_ref().unwrap()].map(Arc::as_ptr)
    }));
    assert_eq!([weights[0], weights[2]], [weights[1], weights[3]]);
    assert!(weights[0].iter().all(|model| !weights[2].contains(model)));
    let once = loaded.model.info().weight_bytes as u64;
    assert_eq!(
        loaded.plan.host.weight_bytes,
        4 * once + 2 * loaded.adapters[0].1.weight_bytes() as u64
    );
    assert!(loaded.plan()[4].starts_with("Memory: 2 x "), "{:?}", loaded.plan());

    let adapter = Some(Arc::clone(&loaded.adapters[0].1));
    let generator = loaded.start().unwrap();
    let adapted =
        |replica| reply(generator.engine(), Job { adapter: adapter.clone(), ..on(replica) });
    let (first, _) = adapted(0);
    assert_ne!(reply(generator.engine(), on(0)).0, first);
    (1..4).for_each(|replica| assert_eq!(adapted(replica), (first.clone(), replica)));
}

#[test]
fn copies_of_the_weights_never_take_the_room_of_the_cache() {
    let processor = processor(&[0, 1]);
    let once = load(&processor, &[], None).model.info().weight_bytes as u64;
    let cache = ["--cache-memory=100000"];
    for (flags, limit, copies) in [
        (&[][..], 4 * once, 2),
        (&[], 4 * once - 2, 1),
        (&cache, 2 * once + 100_000, 2),
        (&cache, 2 * once + 99_999, 1),
    ] {
        let loaded = load(&processor, flags, Some(limit));
        assert_eq!(loaded.plan.host.weight_bytes, copies * once, "{flags:?} {limit}");
        assert!(loaded.bytes() <= limit);
    }
}

#[test]
fn a_replica_whose_threads_are_stuck_gets_new_ones() {
    let processor = processor(&[0, 0]);
    let mut loaded = load(&processor, &[], None);
    loaded.supervision.hang_timeout = Some(Duration::from_secs(1));
    let generator = loaded.start().unwrap();
    let engine = generator.engine();

    let (gate, (stuck, is_stuck)) = (RwLock::new(()), channel());
    let read = |_: usize, _: &mut [u8]| {
        stuck.send(()).unwrap();
        drop(gate.read());
        Ok(())
    };
    let weight_type = WeightType::F32;
    thread::scope(|scope| {
        let _closed = gate.write().unwrap();
        // Weights are read on the threads that run the kernels.
        scope.spawn(|| {
            let source = MatrixSource { count: 2, rows: 16, columns: 32, weight_type, read: &read };
            processor.groups[0].near(|backend| drop(backend.matrix(&source)));
        });
        is_stuck.recv().unwrap();

        let (expected, _) = reply(engine, on(1));
        assert_eq!(reply(engine, on(0)).0, expected);
        let is_back = |_| {
            thread::sleep(Duration::from_millis(5));
            engine.replicas()[0].takes_work
        };
        assert!((0..10_000).any(is_back));
        assert_eq!(reply(engine, on(0)), (expected, 0));
        assert_eq!(engine.replicas()[0].restarts, 1);
    });
}

#[test]
fn a_step_shows_progress_before_it_ends_and_only_for_its_own_core() {
    let loaded = load(&processor(&[0]), &[], None);
    let start = || loaded.replicas[0].start(&loaded.settings()).unwrap();
    let ((mut core, stepped), (_, idle)) = (start(), start());
    let mut batch = Batch::default();
    batch.push(core.memory().create(&[], 0), 0, &[5, 6, 7], 0);
    core.step(&batch).unwrap();
    let beats = |options: EngineOptions| options.pulse.unwrap().load(Relaxed);
    // At least one for each half of the toy's two layers.
    assert!(beats(stepped) >= 4);
    assert_eq!(beats(idle), 0);
}
