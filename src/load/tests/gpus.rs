//! The test machine's GPU, posing as cards of any kind and number.

use tokenmill_devices::Gpus;
use tokenmill_engine::PAGE_TOKENS;
use tokenmill_gpu::AdapterKind::{self, Discrete, Integrated, Software};
use tokenmill_gpu::{Adapter, adapter_for_tests};

use super::*;
use crate::{Message, Request};

const LORA: &str = "--lora=tests/fixtures/adapters/plain/peft";
const PLENTY: usize = 200 << 20;
/// Of a token's logprob.
const TOLERANCE: f32 = 0.02;

/// `None` if the test is skipped.
fn machine(cards: &[(AdapterKind, usize)]) -> Option<Processor> {
    let real = adapter_for_tests()?;
    let posing = |&(kind, bytes)| {
        let mut adapter = Adapter::clone(real);
        (adapter.kind, adapter.free_bytes) = (kind, Some(bytes));
        adapter
    };
    let gpus = Box::leak(Box::new(Gpus::of(cards.iter().map(posing).collect())));
    Some(Processor { gpus, replicas: None, ..processor(&[0]) })
}

fn greedy(job: Job) -> Job {
    let mut job = Job { max_tokens: 12, logprobs: Some(0), ..job };
    job.sampling.temperature = 0.0;
    job
}

fn scored(events: impl Iterator<Item = (usize, Event)>) -> Vec<(u32, f32)> {
    let tokens = events.filter_map(|(_, event)| match event {
        Event::Token { token, scores, .. } => Some((token, scores.unwrap().plain_logprob)),
        Event::Failed(cause) => panic!("{cause}"),
        _ => None,
    });
    tokens.collect()
}

/// A model's engine, with the adapter that its jobs name.
struct Serving(Generator);

impl Serving {
    fn job(&self, replica: usize) -> Job {
        greedy(Job { adapter: self.0.adapter(None), ..on(replica) })
    }

    fn reply(&self, replica: usize) -> Vec<(u32, f32)> {
        scored(block_on_stream(self.0.engine().submit(vec![self.job(replica)]).unwrap()))
    }
}

fn on_cpu() -> Vec<(u32, f32)> {
    Serving(load(&processor(&[0]), &[LORA], None).start().unwrap()).reply(0)
}

#[track_caller]
fn assert_close(found: &[(u32, f32)], wanted: &[(u32, f32)]) {
    let is_close =
        |(a, b): (&(u32, f32), &(u32, f32))| a.0 == b.0 && (a.1 - b.1).abs() <= TOLERANCE;
    let are_close = found.len() == 12 && found.iter().zip(wanted).all(is_close);
    assert!(are_close, "{found:?} is not {wanted:?}");
}

#[test]
fn each_gpu_is_a_replica_with_its_own_adapters_and_comes_back_after_a_loss() {
    let Some(machine) = machine(&[(Discrete, PLENTY), (Discrete, PLENTY), (Integrated, PLENTY)])
    else {
        return;
    };
    let loaded = load(&machine, &["--device=gpu", LORA, "--draft", TOY], None);
    let plan = loaded.plan().join("\n");
    assert!(plan.contains("Replica 1: gpu:1") && !plan.contains("gpu:2"), "{plan}");
    assert!(loaded.bytes() < 1000, "{}", loaded.bytes());
    let (gpu, home) = (loaded.sites[1].shares[0].gpu.clone(), loaded.replicas[1].home.clone());
    let (serving, expected) = (Serving(loaded.start().unwrap()), on_cpu());
    (0..2).for_each(|replica| assert_close(&serving.reply(replica), &expected));

    gpu.close();
    assert_close(&serving.reply(1), &expected);
    let status = || serving.0.engine().replicas()[1];
    let is_back = |_| {
        thread::sleep(Duration::from_millis(5));
        status().restarts == 1 && status().takes_work
    };
    assert!((0..20_000).any(is_back));
    let before = status().stats.generated_tokens;
    assert_close(&serving.reply(1), &expected);
    assert_eq!(status().stats.generated_tokens, before + 12);
    assert!(home.weights().unwrap().place.site.is_some());
}

#[test]
fn with_auto_the_cpu_takes_over_from_a_lost_gpu_and_stores_none_of_its_own_pages() {
    let Some(machine) = machine(&[(Integrated, PLENTY)]) else { return };
    let folder = tempfile::tempdir().unwrap();
    let disk_cache = format!("--disk-cache={}", folder.path().display());
    let loaded = load(&machine, &["--device=auto", LORA, &disk_cache], None);
    let gpu = loaded.sites[0].shares[0].gpu.clone();
    let (serving, expected) = (Serving(loaded.start().unwrap()), on_cpu());
    let long = Job { max_tokens: 1500, ..serving.job(0) };
    let mut events = block_on_stream(serving.0.engine().submit(vec![long]).unwrap());
    let mut tokens = scored(events.by_ref().take(3));
    gpu.close();
    tokens.extend(scored(events));
    assert_eq!(tokens.len(), 1500);
    assert_close(&tokens[..12], &expected);

    let job = Job { cache_salt: Some("cold".into()), ..serving.job(0) };
    assert_eq!(scored(block_on_stream(serving.0.engine().submit(vec![job]).unwrap())), expected);
    assert_eq!(serving.0.engine().replicas()[0].restarts, 1);
    drop(serving);
    let entries = glob::glob(&format!("{}/**/*", folder.path().display())).unwrap();
    let entries = entries.filter(|path| path.as_ref().unwrap().is_file()).count();
    assert!(entries < 1500 / PAGE_TOKENS / 2, "{entries}");
}

#[test]
fn a_gpu_with_less_memory_than_it_said_is_an_error_or_leaves_the_work_to_the_cpu() {
    let Some(machine) = machine(&[(Discrete, PLENTY)]) else { return };
    let start = |device, spare: usize| {
        let ((args, extras), source) = (parse(&[device, LORA]), Source::named(TOY));
        let mut files = Files::open(&source, &args, &extras)?;
        files.place(&machine)?;
        let gpu = files.sites()[0].shares[0].gpu.clone();
        let limit = gpu.allocated_bytes() + spare;
        gpu.with_memory_limit(limit);
        files.load(&machine, None)?.start()
    };
    // Too little for the weights, and then for the cache.
    for spare in [1000, 4 << 20] {
        assert_eq!(Serving(start("--device=auto", spare).unwrap()).reply(0), on_cpu());
        let error = format!("{:#}", start("--device=gpu", spare).err().unwrap());
        assert!(error.contains("cannot allocate"), "{error}");
    }
}

#[test]
fn with_auto_the_cpu_takes_over_from_a_gpu_that_runs_out_of_memory_in_a_step() {
    let Some(machine) = machine(&[(Discrete, PLENTY)]) else { return };
    let loaded = load(&machine, &["--device=auto", LORA], None);
    let gpu = loaded.sites[0].shares[0].gpu.clone();
    let serving = Serving(loaded.start().unwrap());
    // A restart would find room for the cache again, but never for this step.
    let limit = gpu.allocated_bytes() + (64 << 10);
    gpu.with_memory_limit(limit);
    assert_eq!(serving.reply(0), on_cpu());
}

#[test]
fn with_auto_a_lost_gpu_is_opened_again_if_the_cpu_cannot_hold_the_weights() {
    let Some(machine) = machine(&[(Discrete, 1 << 60)]) else { return };
    let ((args, extras), source) = (parse(&["--device=auto"]), Source::named(TOY));
    let mut files = Files::open(&source, &args, &extras).unwrap();
    files.place(&machine).unwrap();
    files.sites.as_mut().unwrap()[0].shares[0].weight_bytes = 1 << 58;
    let loaded = files.load(&machine, None).unwrap();
    loaded.sites[0].shares[0].gpu.close();
    let weights = loaded.replicas[0].home.weights().unwrap();
    weights.place.site.as_ref().unwrap().health().unwrap();
}

#[test]
fn a_gpu_with_room_for_only_some_replicas_is_an_error_or_leaves_the_work_to_the_cpu() {
    let Some(machine) = machine(&[(Discrete, 30 << 20)]) else { return };
    let machine = Processor { replicas: Some(200), ..machine };
    let loaded = load(&machine, &["--device=auto", "--ctx=512"], None);
    assert_eq!((loaded.sites.len(), loaded.replicas.len()), (0, 200));
    let error = try_load(TOY, &machine, &["--device=gpu", "--ctx=512"], None).err().unwrap();
    assert_eq!(error.to_string(), "gpu:0 is too small");
}

#[test]
fn a_tower_outlasts_its_gpu() {
    let Some(machine) = machine(&[(Discrete, PLENTY)]) else { return };
    let ask = |device, is_lost| {
        let loaded = try_load("tests/fixtures/idefics3/hf", &machine, &[device], None).unwrap();
        let sites = loaded.sites.clone();
        let model = crate::Model::start(loaded, Arc::new(processor(&[0]))).unwrap();
        if is_lost {
            sites[0].shares[0].gpu.close();
        }
        let picture = std::fs::read("tests/fixtures/vision-media/wide.png").unwrap();
        let request = Request::new([Message::user("hi").image(picture)]);
        model.chat(request.temperature(0.0).max_tokens(6)).unwrap().tokens
    };
    assert_eq!(ask("--device=auto", true), ask("--device=cpu", false));
}

#[test]
fn auto_takes_only_real_gpus_that_hold_the_model_and_spreads_it_if_need_be() {
    let place = |cards: &[_], device| {
        let loaded = try_load(TOY, &machine(cards)?, &[device, LORA], None);
        Some(loaded.map_err(|error| format!("{error:#}")))
    };
    let Some(software) = place(&[(Software, PLENTY)], "--device=auto") else { return };
    assert!(software.unwrap().sites.is_empty());
    assert!(place(&[(Discrete, 1000)], "--device=auto").unwrap().unwrap().sites.is_empty());
    let refusal = place(&[(Discrete, 1000), (Software, PLENTY)], "--device=gpu").unwrap();
    assert!(refusal.err().unwrap().contains("and may use 950 B on gpu:0"));

    let options = tokenmill_model::LoadOptions::default();
    let checkpoint = tokenmill_formats::Checkpoint::open(TOY.as_ref()).unwrap();
    let outline = tokenmill_model::Outline::read(&checkpoint, &options).unwrap();
    let needs = tokenmill_devices::Needs::of(&outline, CacheType::F16, None);
    let cache_bytes: u64 = needs.footprint.bytes(needs.tokens, 0).iter().sum();
    let model_bytes = outline.info.weight_bytes + cache_bytes as usize;
    let small = (Discrete, (needs.working_bytes as usize + model_bytes * 9 / 10) / 19 * 20);
    let spread = place(&[small, small], "--device=auto").unwrap().unwrap();
    assert!(spread.kernels.starts_with("layer 0 on gpu:1"), "{}", spread.kernels);
    assert_eq!((spread.replicas.len(), spread.budget.context), (1, needs.tokens));
    assert_close(&Serving(spread.start().unwrap()).reply(0), &on_cpu());
}

#[test]
fn models_keep_within_a_gpu_together_and_give_it_back() {
    let Some(machine) = machine(&[(Discrete, 30 << 20)]) else { return };
    let load = || try_load(TOY, &machine, &["--device=gpu", "--cache-memory=1GB"], None);
    let first = load().unwrap();
    let gpu = first.sites[0].shares[0].gpu.clone();
    let serving = Serving(first.start().unwrap());
    let long = greedy(Job::new(Vec::from_iter((0..600).map(|it| it % 100))));
    assert_eq!(scored(block_on_stream(serving.0.engine().submit(vec![long]).unwrap())).len(), 12);
    assert!((20 << 20..30 << 20).contains(&gpu.allocated_bytes()), "{}", gpu.allocated_bytes());
    assert!(load().is_err());
    drop(serving);
    assert!(load().is_ok());
}
