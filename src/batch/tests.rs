//! What no command line can bring about.

use std::fs;
use std::future::pending;
use std::path::Path;

use tokenmill_chat::reply::{Generator, SamplingOverrides};
use tokenmill_cpu::Cpu;
use tokenmill_engine::{Batch, Core, CoreError, Engine, EngineOptions, Memory, Page, PageKind};
use tokenmill_formats::Checkpoint;
use tokenmill_model::{CacheType, Context, LoadOptions, Model};
use tokenmill_tokenizer::Tokenizer;

use super::model::OneModel;
use super::row::ModelDigest;
use super::*;

/// Takes the engine's thread down after its first step.
struct Dying {
    inner: Context,
    has_stepped: bool,
}

impl Core for Dying {
    fn vocab_size(&self) -> usize {
        self.inner.vocab_size()
    }

    fn memory(&mut self) -> &mut Memory {
        assert!(!self.has_stepped, "the engine dies here");
        self.inner.memory()
    }

    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError> {
        self.has_stepped = true;
        Core::step(&mut self.inner, batch)
    }

    fn save_page(&mut self, _: PageKind, _: Page) -> Result<Vec<u8>, CoreError> {
        unreachable!("there is no disk cache")
    }

    fn restore_page(&mut self, _: PageKind, _: Page, _: &[u8]) -> bool {
        unreachable!("there is no disk cache")
    }
}

fn dying_model() -> Result<OneModel> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llama/model.gguf");
    let checkpoint = Checkpoint::open(&path)?;
    let model = Model::load(&checkpoint, Arc::new(Cpu::new(1)), &LoadOptions::default())?;
    let inner = Context::new(Arc::new(model), 256, CacheType::F16)?;
    let options = EngineOptions { context: 64, ..EngineOptions::default() };
    let engine = Engine::start(Dying { inner, has_stepped: false }, options)?;
    let tokenizer = Arc::new(Tokenizer::from_checkpoint(&checkpoint)?);
    let generator = Generator::new(engine, tokenizer, None, SamplingOverrides::default());
    Ok(OneModel { id: "dying".into(), adapters: Vec::new(), generator: Arc::new(generator) })
}

#[test]
fn an_engine_that_dies_leaves_its_rows_for_the_next_run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [input, written] = ["in", "out"].map(|name| folder.path().join(name));
    let body = serde_json::json!({"prompt": "a", "ignore_eos": true});
    let line =
        format!(r#"{{"custom_id":"a","method":"POST","url":"/v1/completions","body":{body}}}"#);
    fs::write(&input, format!("broken\n{line}\nbroken\n"))?;
    let mut entries = Input::open(&input)?.entries(ModelDigest(0))?;
    let entries = window::read_ahead(entries.next()?.unwrap(), entries)?;
    let routes = Server::new(Settings::default(), Arc::new(dying_model()?)).in_process();
    let mut output = Output::open(&written, None)?;
    let mut progress = Progress::new(Tally::default(), None, false);

    let running = window::run(routes, 8, entries, &mut output, &mut progress, pending::<()>());
    let error = runtime()?.block_on(running).err().unwrap();
    assert_eq!(error.to_string(), "the engine stopped before it answered line 2");
    assert_eq!(fs::read_to_string(&written)?.lines().count(), 1);
    Ok(())
}
