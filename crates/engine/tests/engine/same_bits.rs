//! With real kernels, a request's logprobs are the same whatever else is going on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use tokenmill_cpu::Cpu;
use tokenmill_engine::{
    DiskCache, DraftSource, Drafting, EngineOptions, Job, MediaSpan, Scheduler, Stats,
};
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{CacheType, Context, LoadOptions, Model};
use tokenmill_sampling::SamplingParams;

use crate::support::{Client, Outcome, text};

const CONTEXT: usize = 448;

pub fn fixture(name: &str) -> Checkpoint {
    let path: PathBuf = [env!("CARGO_MANIFEST_DIR"), "../../tests/fixtures", name].iter().collect();
    Checkpoint::open(&path).unwrap()
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    model: &'static str,
    quantize: Option<WeightType>,
    cache_type: CacheType,
    threads: usize,
    cache_tokens: usize,
}

pub const PLAIN: Setup = Setup {
    model: "llama/hf",
    quantize: None,
    cache_type: CacheType::F16,
    threads: 2,
    cache_tokens: 4096,
};

impl Setup {
    pub fn of(model: &'static str) -> Self {
        Self { model, ..PLAIN }
    }

    fn context(self, checkpoint: &Checkpoint, cpu: Cpu) -> Context {
        let model = Model::load(
            checkpoint,
            Arc::new(cpu),
            &LoadOptions { quantize: self.quantize, ..Default::default() },
        );
        Context::new(Arc::new(model.unwrap()), self.cache_tokens, self.cache_type).unwrap()
    }

    pub fn core(self) -> Context {
        self.context(&fixture(self.model), Cpu::new(self.threads))
    }

    pub fn scheduler(self, options: EngineOptions) -> Scheduler<Context> {
        Scheduler::new(self.core(), EngineOptions { context: CONTEXT, ..options })
    }

    fn with_disk(self, folder: &Path) -> Scheduler<Context> {
        let fingerprint = self.core().fingerprint(&fixture(self.model)).unwrap();
        let disk_cache = Some(DiskCache::open(folder, u64::MAX, fingerprint).unwrap());
        self.scheduler(EngineOptions { disk_cache, ..EngineOptions::default() })
    }
}

pub fn job(seed: u64, len: usize, temperature: f32) -> Job {
    let sampling = SamplingParams {
        temperature,
        seed,
        top_k: 40,
        frequency_penalty: 0.05,
        ..Default::default()
    };
    Job {
        max_tokens: 100,
        logprobs: Some(5),
        sampling,
        ..Job::new(text(&mut Rng::with_seed(seed), len))
    }
}

/// Serves `others` and then `job` together, and gives the outcome of `job`.
pub fn serve(scheduler: &mut Scheduler<Context>, others: &[Job], job: &Job) -> (Outcome, Stats) {
    let mut client = Client::submit(scheduler, &[others, std::slice::from_ref(job)].concat());
    while !client.read() {
        assert!(scheduler.step());
    }
    (client.outcomes.pop().unwrap(), scheduler.stats())
}

fn check(setup: Setup, temperature: f32) {
    check_with(setup, temperature, &[]);
}

/// `media` must lie apart from rows 100 and 141, where prefixes end.
pub fn check_with(setup: Setup, temperature: f32, media: &[MediaSpan]) {
    let before = |end| media.iter().filter(|span| span.start < end).cloned().collect();
    let subject = Job { media: media.into(), ..job(1, 290, temperature) };
    let (cold, _) = serve(&mut setup.scheduler(EngineOptions::default()), &[], &subject);
    assert_eq!(cold.tokens.len(), 100);
    let same = |situation: &str, scheduler: &mut Scheduler<Context>, others: &[Job]| {
        let (outcome, stats) = serve(scheduler, others, &subject);
        assert!(outcome == cold, "{situation} with {setup:?} at temperature {temperature}");
        stats
    };

    let mut scheduler = setup.scheduler(EngineOptions::default());
    serve(&mut scheduler, &[], &Job { max_tokens: 0, media: before(141), ..job(1, 141, 0.0) });
    assert_eq!(same("part warm", &mut scheduler, &[]).cached_tokens, 141);
    assert_eq!(same("warm", &mut scheduler, &[]).cached_tokens, 141 + 289);

    let scored = Job { prompt_logprobs: Some(1), ..subject.clone() };
    let scores = serve(&mut scheduler, &[], &scored).0;
    assert!(scores.prompt_scores.len() == 289 && scores.tokens == cold.tokens);

    let mut scheduler = setup.scheduler(EngineOptions::default());
    let mut unedited = [&subject.prompt[..100], &job(2, 200, 0.0).prompt].concat();
    unedited[100] = subject.prompt[100] + 1;
    serve(
        &mut scheduler,
        &[],
        &Job { message_ends: [97].into(), max_tokens: 5, media: before(100), ..Job::new(unedited) },
    );
    assert_eq!(same("edited", &mut scheduler, &[]).cached_tokens, 100);

    let sibling = Job { choice: 1, ..subject.clone() };
    let stats = same("a second choice", &mut setup.scheduler(EngineOptions::default()), &[sibling]);
    assert_eq!(stats.step_rows, 289 + 2 * 100);

    let chunked = EngineOptions { max_prefill: 13, ..EngineOptions::default() };
    same("one thread", &mut Setup { threads: 1, ..setup }.scheduler(chunked), &[]);

    let crowd: Vec<_> = (2..9).map(|seed| job(seed, 30 * seed as usize, 1.0)).collect();
    same("crowd", &mut setup.scheduler(EngineOptions::default()), &crowd);

    // Both prompts fit, both replies do not, and the later job is the one to give way.
    let mut tight = Setup { cache_tokens: CONTEXT, ..setup }.scheduler(EngineOptions::default());
    assert!(
        same("preempted", &mut tight, &[Job { max_tokens: 300, ..job(2, 20, 1.0) }]).preemptions
            > 0
    );

    let folder = tempfile::tempdir().unwrap();
    let mut first_run = setup.with_disk(folder.path());
    same("saving", &mut first_run, &[]);
    first_run.shut_down();
    assert_eq!(same("restored", &mut setup.with_disk(folder.path()), &[]).restored_tokens, 289);

    let rough_copy =
        Setup { quantize: Some(WeightType::Q4_0), cache_type: CacheType::F16, ..setup };
    for fixed_tokens in [None, Some(4)] {
        for source in [DraftSource::PromptLookup, DraftSource::Model(Box::new(rough_copy.core()))] {
            let is_model = matches!(source, DraftSource::Model(_));
            let drafting = Some(Drafting { source, fixed_tokens });
            let mut scheduler = setup.scheduler(EngineOptions { drafting, ..Default::default() });
            let stats = same("speculated", &mut scheduler, &crowd[..1]);
            if fixed_tokens.is_some() {
                assert!(stats.drafted_tokens > stats.accepted_tokens);
                assert!(!is_model || !media.is_empty() || stats.accepted_tokens > 20, "{stats:?}");
            }
        }
    }
}

#[test]
fn greedy_and_unquantised() {
    check(PLAIN, 0.0);
}

#[test]
fn sampled_with_eight_bit_weights() {
    check(Setup { quantize: Some(WeightType::Q8_0), ..PLAIN }, 1.3);
}

#[test]
fn sampled_with_four_bit_weights_and_an_int8_cache() {
    check(Setup { quantize: Some(WeightType::Q4_0), cache_type: CacheType::Int8, ..PLAIN }, 0.7);
}

#[test]
fn with_windows() {
    check(Setup { model: "gemma3/hf", ..PLAIN }, 1.3);
    check(Setup { model: "gemma4/hf", cache_type: CacheType::Int8, ..PLAIN }, 0.7);
    check(Setup { model: "gpt-oss/hf", ..PLAIN }, 1.3);
}

#[test]
fn with_nothing_but_windows() {
    check(Setup { model: "mistral-window/hf", ..PLAIN }, 1.3);
}

#[test]
fn with_recurrent_layers() {
    check(Setup { model: "qwen3_5/hf", ..PLAIN }, 1.3);
    check(Setup { model: "qwen3_5-moe/model.gguf", ..PLAIN }, 0.7);
}

#[test]
fn the_fingerprint_follows_whatever_changes_a_page_and_nothing_else() {
    let of = |setup: Setup, name, cpu| {
        let checkpoint = fixture(name);
        setup.context(&checkpoint, cpu).fingerprint(&checkpoint).unwrap()
    };
    let usual = of(PLAIN, "llama/hf", Cpu::new(2));
    assert_eq!(usual, of(Setup { cache_tokens: 64, ..PLAIN }, "llama/hf", Cpu::new(1)));
    assert_ne!(usual, of(PLAIN, "llama/model.gguf", Cpu::new(2)));
    assert_ne!(usual, of(PLAIN, "llama3/hf", Cpu::new(2)));
    assert_ne!(
        usual,
        of(Setup { quantize: Some(WeightType::Q8_0), ..PLAIN }, "llama/hf", Cpu::new(2))
    );
    assert_ne!(usual, of(Setup { cache_type: CacheType::Int8, ..PLAIN }, "llama/hf", Cpu::new(2)));
    let same_kernels = Cpu::new(2).description() == Cpu::scalar(2).description();
    assert_eq!(usual == of(PLAIN, "llama/hf", Cpu::scalar(2)), same_kernels);
}
