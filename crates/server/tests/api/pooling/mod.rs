//! Embeddings, reward and rerank, on the tiny checkpoints in `tests/fixtures`.

mod embeddings;
mod refusals;
mod replicas;
mod scores;
mod serving;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::{Generator, SamplingOverrides};
use tokenmill_cpu::Cpu;
use tokenmill_engine::{
    Abilities, Batch, Core, CoreError, Engine, EngineOptions, Memory, Page, PageKind, Pooler,
    Pooling,
};
use tokenmill_formats::{Checkpoint, SentenceFiles};
use tokenmill_model::{CacheType, Context, LoadOptions, Model};
use tokenmill_server::Settings;
use tokenmill_tokenizer::Tokenizer;

use crate::client::{Client, list};

const EMBEDDINGS: &str = "/v1/embeddings";
const REWARD: &str = "/v1/reward";
const RERANK: &str = "/v1/rerank";

pub struct Fixture {
    name: &'static str,
    settings: Settings,
    /// Changes what the model's sentence-transformers files say.
    edit: fn(&mut SentenceFiles),
    /// Runs before each step, to delay or fail it.
    before_step: Box<dyn FnMut() -> Result<(), CoreError> + Send>,
    /// Changes each result.
    spoil: fn(&mut Vec<f32>),
}

impl Fixture {
    fn new(name: &'static str) -> Self {
        let (settings, before_step) = (Settings::default(), Box::new(|| Ok(())));
        Self { name, settings, edit: |_| {}, before_step, spoil: |_| {} }
    }

    fn serve(mut self) -> Client {
        let (inner, options) = context(self.name);
        let before_step = std::mem::replace(&mut self.before_step, Box::new(|| Ok(())));
        let core = Watched { inner, before_step, spoil: self.spoil };
        self.serve_over(Engine::start(core, options).unwrap())
    }

    fn serve_over(self, engine: Engine) -> Client {
        let Self { name, settings, edit, .. } = self;
        let checkpoint = checkpoint(name);
        let tokenizer = Arc::new(Tokenizer::from_checkpoint(&checkpoint).unwrap());
        let template = ChatTemplate::from_checkpoint(&checkpoint, &tokenizer).unwrap();
        let mut files = SentenceFiles::read(&checkpoint).unwrap();
        files.iter_mut().for_each(edit);
        let generator = Generator::new(engine, tokenizer, template, SamplingOverrides::default());
        let client = Client::without_model(settings);
        client.add_generator(name, &[], generator.with_sentence_files(files));
        client
    }
}

fn checkpoint(name: &str) -> Checkpoint {
    Checkpoint::open(&folder(name).join("hf")).unwrap()
}

fn context(name: &str) -> (Context, EngineOptions) {
    let model = Model::load(&checkpoint(name), Arc::new(Cpu::new(1)), &LoadOptions::default());
    let model = Arc::new(model.unwrap());
    let context = model.info().trained_context.min(256);
    let options = EngineOptions { context, ..EngineOptions::default() };
    (Context::new(model, 4096, CacheType::F16).unwrap(), options)
}

pub fn serve(name: &'static str) -> Client {
    Fixture::new(name).serve()
}

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// What transformers or sentence-transformers gave.
fn expected(name: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(folder(name).join("expected.json")).unwrap()).unwrap()
}

fn numbers(value: &Value) -> Vec<f64> {
    list(value).iter().map(|number| number.as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_close(ours: &[f64], theirs: &[f64], tolerance: f64) {
    let is_close = ours.iter().zip(theirs).all(|(one, other)| (one - other).abs() <= tolerance);
    assert!(is_close && ours.len() == theirs.len(), "{ours:?} is not {theirs:?}");
}

#[track_caller]
fn assert_refused(
    client: &Client,
    path: &str,
    body: &Value,
    (status, param): (u16, &str),
    says: &str,
) {
    let (got, reply) = client.post(path, body);
    assert_eq!((got, reply["error"]["param"].as_str()), (status, Some(param)), "{reply}");
    assert!(reply["error"]["message"].as_str().unwrap().contains(says), "{reply}");
}

struct Watched {
    inner: Context,
    before_step: Box<dyn FnMut() -> Result<(), CoreError> + Send>,
    spoil: fn(&mut Vec<f32>),
}

impl Core for Watched {
    fn vocab_size(&self) -> usize {
        self.inner.vocab_size()
    }

    fn memory(&mut self) -> &mut Memory {
        self.inner.memory()
    }

    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError> {
        (self.before_step)()?;
        Core::step(&mut self.inner, batch)
    }

    fn save_page(&mut self, _: PageKind, _: Page) -> Result<Vec<u8>, CoreError> {
        unreachable!("these tests have no disk cache")
    }

    fn restore_page(&mut self, _: PageKind, _: Page, _: &[u8]) -> bool {
        unreachable!("these tests have no disk cache")
    }

    fn abilities(&self) -> Abilities {
        Core::abilities(&self.inner)
    }

    fn pooler(&self, tokens: &[u32], pooling: Pooling) -> Option<Pooler> {
        Core::pooler(&self.inner, tokens, pooling)
    }

    fn states(&mut self) -> Result<&[f32], CoreError> {
        Core::states(&mut self.inner)
    }

    fn finish(&mut self, pooler: &Pooler) -> Result<Vec<f32>, CoreError> {
        let mut vector = Core::finish(&mut self.inner, pooler)?;
        (self.spoil)(&mut vector);
        Ok(vector)
    }
}
