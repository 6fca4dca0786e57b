//! Pictures, video and sound, on the tiny checkpoints in `tests/fixtures`.

mod prompts;
mod refusals;
mod routes;
mod serving;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use tokenmill_backend::{Backend, BackendError, Executor, Matrix, MatrixSource, Vector};
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::{Generator, SamplingOverrides};
use tokenmill_cpu::Cpu;
use tokenmill_engine::{Engine, EngineOptions};
use tokenmill_formats::Checkpoint;
use tokenmill_media::{Encoder, Limits, Processor};
use tokenmill_model::{CacheType, Context, LoadOptions, Model, Tower};
use tokenmill_server::Settings;
use tokenmill_tokenizer::Tokenizer;

use crate::client::{CHAT, Client, list};

const ENCODED: &str = "tokenmill_media_encoded_tokens_total";
const CONTEXT: usize = 1024;

/// A CPU on which the encoder's thread cannot begin until the sender is dropped.
struct Held(Cpu, Mutex<mpsc::Receiver<()>>);

impl Backend for Held {
    fn identity(&self) -> String {
        self.0.identity()
    }

    fn matrix(&self, source: &MatrixSource) -> Result<Matrix, BackendError> {
        self.0.matrix(source)
    }

    fn vector(&self, values: Vec<f32>) -> Vector {
        self.0.vector(values)
    }

    fn executor(&self) -> Box<dyn Executor> {
        if std::thread::current().name() == Some("media-encoder") {
            _ = self.1.lock().unwrap().recv();
        }
        self.0.executor()
    }
}

/// Nothing is encoded until the second result is dropped. Bind the two in this order.
fn serve_held(name: &str, settings: Settings, cache_bytes: usize) -> (Client, mpsc::Sender<()>) {
    let checkpoint = Checkpoint::open(&fixture(name).join("hf")).unwrap();
    let ((hold, release), options) = (mpsc::channel(), LoadOptions::default());
    let backend = Arc::new(Held(Cpu::new(1), release.into()));
    let model = Arc::new(Model::load(&checkpoint, backend.clone(), &options).unwrap());
    let tower = Tower::load(&checkpoint, backend, &options).unwrap().unwrap();
    let core = Context::new(model, 8 * CONTEXT, CacheType::F16).unwrap();
    let engine = Engine::start(core, EngineOptions { context: CONTEXT, ..Default::default() });
    let tokenizer = Arc::new(Tokenizer::from_checkpoint(&checkpoint).unwrap());
    let template = ChatTemplate::from_checkpoint(&checkpoint, &tokenizer).unwrap();
    let processor = Processor::new(&checkpoint, tower.info(), &tokenizer).unwrap();
    let (info, tower) = (tower.info().clone(), Arc::new(tower));
    let source = move || Ok(Arc::clone(&tower));
    let encoder = Encoder::new(processor, &info, source, Limits::default(), cache_bytes);
    let generator =
        Generator::new(engine.unwrap(), tokenizer, template, SamplingOverrides::default());
    let client = Client::without_model(settings);
    client.add_generator(name, &[], generator.with_media(encoder));
    (client, hold)
}

fn serve(name: &str) -> Client {
    serve_held(name, Settings::default(), 1 << 24).0
}

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(path)
}

fn picture(name: &str) -> Vec<u8> {
    fs::read(fixture("vision-media").join(name)).unwrap()
}

fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn url(bytes: &[u8]) -> String {
    format!("data:image/png;base64,{}", base64(bytes))
}

fn image_of(bytes: &[u8]) -> Value {
    json!({"type": "image_url", "image_url": {"url": url(bytes)}})
}

fn image(name: &str) -> Value {
    image_of(&picture(name))
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// A greedy chat request that asks for its ids and their scores.
fn ask(parts: impl IntoIterator<Item = Value>) -> Value {
    json!({"messages": [{"role": "user", "content": Value::from_iter(parts)}], "temperature": 0,
           "max_tokens": 8, "ignore_eos": true, "return_token_ids": true, "logprobs": true})
}

fn prompt_ids(reply: &Value) -> &[Value] {
    list(&reply["choices"][0]["message"]["prompt_token_ids"])
}

/// The templated prompt, with each run of the idefics3 fixture's image tokens as one `#`.
fn prompt_text(client: &Client, body: &Value) -> String {
    let reply = client.ok(CHAT, body);
    let text = reply["choices"][0]["message"]["prompt_tokens"].as_str().unwrap();
    let mut characters = Vec::from_iter(text.replace("<image>", "#").chars());
    characters.dedup_by(|one, other| (*one, *other) == ('#', '#'));
    String::from_iter(characters)
}

fn detail(reply: &Value, name: &str) -> f64 {
    reply["usage"]["prompt_tokens_details"][name].as_f64().unwrap()
}
