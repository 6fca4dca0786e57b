//! From a model's name to a running engine, for every command and the library.

mod adapters;
mod args;
mod assemble;
mod disk;
mod draft;
mod files;
mod forecast;
mod home;
mod media;
mod memory;
mod placing;
mod plan;
mod processor;
mod replica;
mod template;
#[cfg(test)]
mod tests;
mod weights;

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::{Generator, SamplingOverrides, TemplateSettings};
use tokenmill_devices::Site;
use tokenmill_engine::{Engine, EngineOptions, ReplicaOptions};
use tokenmill_formats::SentenceFiles;
use tokenmill_model::{Adapter, CacheType, Context, Model};
use tokenmill_tokenizer::Tokenizer;

use crate::budget::Budget;
use crate::source::Source;
use crate::terminal::{note, warn};
pub use args::{Extras, LoadArgs, MODEL_HELP, Quant};
pub use draft::{DraftArgs, PROMPT_LOOKUP};
pub use files::Files;
pub use forecast::Forecast;
use media::Media;
pub use media::MediaArgs;
use plan::Plan;
pub use processor::Processor;
use replica::{PageSharing, Replica, Settings};
pub use template::{TemplateArgs, report_syntax};

/// A model in memory. It displays as one line about itself.
pub struct Loaded {
    pub name: String,
    /// The first replica's.
    pub model: Arc<Model>,
    pub threads: usize,
    /// The device, its instruction set and its threads, in words.
    pub kernels: String,
    pub budget: Budget,
    pub cache_type: CacheType,
    /// This and the next are for each replica.
    pub max_running: usize,
    pub max_waiting: usize,
    /// Its count is filled in by [`Self::start`].
    pub supervision: ReplicaOptions,
    /// What requests leave out.
    pub sampling: SamplingOverrides,
    /// The GPUs of each copy of the weights. Empty on the CPU.
    pub sites: Vec<Site>,
    plan: Plan,
    replicas: Vec<Replica>,
    sharing: PageSharing,
    /// By name. The one without a name applies to requests for the model itself.
    adapters: Vec<(Option<String>, Arc<Adapter>)>,
    media: Option<Media>,
    tokenizer: Tokenizer,
    sentence_files: Option<SentenceFiles>,
    template: Option<ChatTemplate>,
    template_settings: TemplateSettings,
}

impl Loaded {
    pub fn new(name: &str, args: &LoadArgs) -> Result<Self> {
        Self::with_extras(name, args, &Extras::default())
    }

    pub fn with_extras(name: &str, args: &LoadArgs, extras: &Extras) -> Result<Self> {
        Files::open(&Source::named(name), args, extras)?.load(&Processor::new(args.threads), None)
    }

    /// What it takes of the CPU's memory once its cache is full.
    pub fn bytes(&self) -> u64 {
        let host = self.plan.host;
        let cache_bytes: u64 = self.budget.bytes(host.footprints).iter().sum();
        host.weight_bytes + cache_bytes + self.budget.media_bytes
    }

    pub fn cache_bytes(&self) -> u64 {
        self.plan.cache_bytes(self.budget)
    }

    pub fn announce(&self) {
        note(format_args!("Loaded {self}"));
        self.plan().iter().for_each(note);
    }

    /// Lines on where each replica computes if there are several, and on where the memory goes.
    pub fn plan(&self) -> Vec<String> {
        let line =
            |(index, replica): (_, &Replica)| format!("Replica {index}: {}", replica.description);
        let replicas = self.replicas.iter().enumerate().filter(|_| self.replicas.len() > 1);
        replicas.map(line).chain(self.plan.describe(self.budget, &self.sites)).collect()
    }

    /// For the commands that can do nothing else.
    pub fn ensure_generates(&self) -> Result<()> {
        let abilities = self.model.info().abilities;
        let (gives, routes) = match abilities.labels {
            Some(_) => ("scores", "/v1/rerank or /v1/reward"),
            None => ("embeddings", "/v1/embeddings"),
        };
        ensure!(
            abilities.generates,
            "{} gives {gives} and cannot generate text. Use `tokenmill serve` and {routes}",
            self.name
        );
        Ok(())
    }

    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// For a caller that steps the model itself, in place of [`Self::start`].
    pub fn core(&self) -> Result<Context> {
        Ok(self.replicas[0].start(&self.settings())?.0)
    }

    /// For callers that bound what waits by themselves.
    pub fn accept_any_queue(&mut self) {
        self.max_waiting = 1 << 30;
    }

    /// A step's logits lie in one of a GPU's buffers, whose size is limited.
    fn most_running(&self) -> usize {
        let info = self.model.info();
        let gpus = self.sites.iter().filter(|_| info.abilities.generates);
        let bytes = gpus.map(|site| site.shares[0].gpu.max_buffer_bytes()).min();
        let rows = bytes.map(|bytes| bytes / (info.vocab_size * size_of::<f32>()));
        let most = rows.map_or(usize::MAX, EngineOptions::running_within);
        if most < self.max_running {
            warn(format_args!(
                "--max-running is lowered to {most}, so that the GPU holds a step's logits"
            ));
        }
        most.min(self.max_running)
    }

    fn settings(&self) -> Settings {
        let Self { budget, plan: Plan { demand, .. }, cache_type, max_waiting, .. } = *self;
        let (max_running, sharing) = (self.most_running(), self.sharing.clone());
        Settings { budget, demand, cache_type, max_running, max_waiting, sharing }
    }

    pub fn start(self) -> Result<Generator> {
        let (settings, replicas) = (self.settings(), self.replicas);
        let Replica { cores, home, .. } = &replicas[0];
        let home = Arc::clone(home);
        let tower = move || {
            let weights = home.weights().map_err(|error| format!("{error:#}"))?;
            Ok(weights.tower.clone().expect("the first copy has the tower"))
        };
        // The encoder's thread stays beside the threads that it computes on.
        let start_encoder =
            |media: Media| cores.near(|_| media.start(self.budget.media_bytes, tower));
        let encoder = self.media.map(start_encoder);
        let supervision = ReplicaOptions { count: replicas.len(), ..self.supervision };
        let engine = Engine::replicated(supervision, move |index| {
            replicas[index].start(&settings).map_err(|error| format!("{error:#}").into())
        })?;
        let generator =
            Generator::new(engine, Arc::new(self.tokenizer), self.template, self.sampling);
        let generator = match encoder {
            Some(encoder) => generator.with_media(encoder),
            None => generator,
        };
        Ok(generator
            .with_template_settings(self.template_settings)
            .with_adapters(self.adapters)
            .with_sentence_files(self.sentence_files))
    }
}

impl fmt::Display for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, kernels, budget, .. } = self;
        let info = self.model.info();
        write!(
            f,
            "{name}: {} weights ({}), ",
            info.weight_type,
            HumanBytes(info.weight_bytes as u64)
        )?;
        write!(f, "context {}, {kernels}", budget.context)
    }
}
