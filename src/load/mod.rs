//! From a model's name to a running engine, for every command and the library.

mod args;
mod assemble;
mod files;
mod home;
mod memory;
mod placing;
mod processor;
mod replica;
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
use tokenmill_model::{Adapter, CacheType, Model};
use tokenmill_tokenizer::Tokenizer;

use crate::budget::{Budget, Demand};
use crate::media::Media;
use crate::source::Source;
use crate::terminal::warn;
pub use args::{Extras, LoadArgs, MODEL_HELP, Quant, at_least_one};
pub use files::Files;
use memory::OnHost;
pub use processor::Processor;
use replica::{PageSharing, Replica, Settings};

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
    host: OnHost,
    demand: Demand,
    replicas: Vec<Replica>,
    /// How many times the weights are in memory.
    copies: usize,
    draft_bytes: Option<u64>,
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
        let cache_bytes: u64 = self.budget.bytes(self.host.footprints).iter().sum();
        self.host.weight_bytes + cache_bytes + self.budget.media_bytes
    }

    pub fn cache_bytes(&self) -> u64 {
        self.budget.bytes(self.demand.footprints).iter().sum()
    }

    /// Lines on where each replica computes if there are several, and on where the memory goes.
    pub fn plan(&self) -> Vec<String> {
        let line =
            |(index, replica): (_, &Replica)| format!("Replica {index}: {}", replica.description);
        let replicas = self.replicas.iter().enumerate().filter(|_| self.replicas.len() > 1);
        let gpus = memory::describe(&self.sites, self.budget);
        replicas.map(line).chain([self.memory_plan()]).chain(gpus).collect()
    }

    /// On all devices together.
    fn memory_plan(&self) -> String {
        let weights = |bytes: u64| match (HumanBytes(bytes), self.copies) {
            (bytes, 1) => bytes.to_string(),
            (bytes, copies) => format!("{copies} x {bytes}"),
        };
        let own = weights(self.model.info().weight_bytes as u64);
        let adapters = match self.adapters.iter().map(|(_, it)| it.weight_bytes() as u64).sum() {
            0 => String::new(),
            bytes => format!(", {} of adapters", weights(bytes)),
        };
        if self.model.info().abilities.is_encoder {
            return format!("Memory: {own} of weights{adapters}; an encoder has no cache");
        }
        let draft = self.draft_bytes.map(|bytes| format!(", {} of draft weights", weights(bytes)));
        let tokens = match (self.budget.cache_tokens, self.budget.replicas) {
            (tokens, 1) => tokens.to_string(),
            (tokens, replicas) => format!("{replicas} x {tokens}"),
        };
        let [_, windows, states] = self.budget.bytes(self.demand.footprints);
        let [states_of_own, drafts] =
            self.demand.footprints.map(|footprint| self.budget.capacity(footprint)[2]);
        let count = states_of_own.max(drafts) * self.budget.replicas;
        let pools = [(windows, "windows".into()), (states, format!("{count} recurrent states"))];
        let pools = pools.iter().filter(|(bytes, _)| *bytes > 0);
        let pools: Vec<_> =
            pools.map(|(bytes, name)| format!("{} for {name}", HumanBytes(*bytes))).collect();
        let pools = if pools.is_empty() {
            String::new()
        } else {
            format!(", including {}", pools.join(" and "))
        };
        let media = self.media.as_ref().map_or(String::new(), |media| {
            let weights = HumanBytes(media.info.weight_bytes as u64);
            format!(
                "; for media, {weights} of weights, up to {} of cache and up to {} to work in",
                HumanBytes(self.budget.media_bytes),
                HumanBytes(media.working_bytes()),
            )
        });
        format!(
            "Memory: {own} of weights{adapters}{}, and up to {} of {} cache for {tokens} tokens ({}){pools}{media}",
            draft.unwrap_or_default(),
            HumanBytes(self.cache_bytes()),
            format!("{:?}", self.cache_type).to_lowercase(),
            self.budget.source,
        )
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
        let Self { budget, demand, cache_type, max_waiting, .. } = *self;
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
