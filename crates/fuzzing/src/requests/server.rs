//! A server on loopback, with a tiny model of each kind. Its media come from `data:` URLs alone.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::{Format, Generator, SamplingOverrides, TemplateSettings};
use tokenmill_engine::{Engine, EngineOptions};
use tokenmill_formats::{Checkpoint, SentenceFiles};
use tokenmill_media::{Encoder, Limits, Processor};
use tokenmill_model::{CacheType, Context, LoadOptions, Model, Tower};
use tokenmill_server::{Listing, Models, Server, Settings, Unavailable};
use tokenmill_tokenizer::Tokenizer;
use tokio::net::TcpListener;

use super::super::support::{cpu, fixture};

pub const MODELS: [&str; 5] = ["llama", "idefics3", "bert", "bert-classifier", "llama-reward"];
const CONTEXT: usize = 192;

/// For the first model. It reads all that a message can have, and writes little, since a token is a byte.
const TEMPLATE: &str = "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}\
    {% for it in messages %}{{ it.role[0] }}{{ it.reasoning_content }}{{ it.content }}\
    {% for call in it.tool_calls or [] %}{{ call.function.arguments | tojson }}{% endfor %}\
    {% endfor %}{% if add_generation_prompt and enable_thinking %}<think>{% endif %}";

pub static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(|| {
    // Dozens of replies that fill the context are honest work, but would count as a hang.
    let settings = Settings { max_tokens_limit: Some(48), ..Default::default() };
    let server = Server::new(settings, Arc::new(Shelf(MODELS.map(load))));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || runtime.block_on(server.serve(listener, std::future::pending())));
    address
});

fn load(name: &str) -> Arc<Generator> {
    let checkpoint = Checkpoint::open(&fixture(name).join("hf")).unwrap();
    let options = LoadOptions::default();
    let model = Arc::new(Model::load(&checkpoint, cpu(), &options).unwrap());
    let context = CONTEXT.min(model.info().trained_context);
    let core = Context::new(model, 16 * CONTEXT, CacheType::F16).unwrap();
    let engine = Engine::start(core, EngineOptions { context, ..Default::default() }).unwrap();
    let tokenizer = Arc::new(Tokenizer::from_checkpoint(&checkpoint).unwrap());
    let template = match name == MODELS[0] {
        true => Some(ChatTemplate::new(TEMPLATE, &tokenizer).unwrap()),
        false => ChatTemplate::from_checkpoint(&checkpoint, &tokenizer).unwrap(),
    };
    let settings = TemplateSettings { tool_format: Format::named("hermes"), ..Default::default() };
    let mut generator =
        Generator::new(engine, Arc::clone(&tokenizer), template, SamplingOverrides::default())
            .with_template_settings(settings)
            .with_sentence_files(SentenceFiles::read(&checkpoint).unwrap())
            .with_default_max_tokens(Some(3));
    if let Some(tower) = Tower::load(&checkpoint, cpu(), &options).unwrap().map(Arc::new) {
        let processor = Processor::new(&checkpoint, tower.info(), &tokenizer).unwrap();
        let info = tower.info().clone();
        let source = move || Ok(Arc::clone(&tower));
        generator = generator.with_media(Encoder::new(
            processor,
            &info,
            source,
            Limits::default(),
            1 << 20,
        ));
    }
    Arc::new(generator)
}

struct Shelf([Arc<Generator>; MODELS.len()]);

impl Models for Shelf {
    fn list(&self) -> Vec<Listing> {
        let listing = |(id, generator): (&str, &Arc<Generator>)| Listing {
            id: id.into(),
            aliases: Vec::new(),
            adapters: Vec::new(),
            context: Some(generator.engine().context()),
        };
        MODELS.into_iter().zip(&self.0).map(listing).collect()
    }

    fn loaded(&self, id: &str) -> Option<Arc<Generator>> {
        Some(Arc::clone(&self.0[MODELS.iter().position(|name| *name == id)?]))
    }

    fn acquire(&self, id: &str) -> Result<Arc<Generator>, Unavailable> {
        Ok(self.loaded(id).expect("it is listed"))
    }

    fn is_initializing(&self) -> bool {
        false
    }
}
