//! From a model's name to a running engine, for every command and the library.

mod args;
mod files;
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
use tokenmill_engine::{Engine, EngineOptions, ReplicaOptions, SharedDiskCache};
use tokenmill_formats::SentenceFiles;
use tokenmill_model::{CacheType, Footprint, Model};
use tokenmill_tokenizer::Tokenizer;

use crate::adapters::{self, Adapters};
use crate::budget::Budget;
use crate::media::Media;
use crate::source::Source;
pub use args::{Extras, LoadArgs, MODEL_HELP, Quant, at_least_one};
pub use files::Files;
pub use processor::Processor;
use replica::Replica;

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
    /// This and the next count the draft model and the adapters too.
    weight_bytes: u64,
    footprints: [Footprint; 2],
    replicas: Vec<Replica>,
    /// How many times the model's weights and the draft model's are in memory.
    copies: usize,
    disk_cache: Option<SharedDiskCache>,
    /// Set if pages may be transferred.
    fingerprint: Option<[u8; 32]>,
    adapters: Adapters,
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

    /// What it takes once its cache is full.
    pub fn bytes(&self) -> u64 {
        self.weight_bytes + self.cache_bytes() + self.budget.media_bytes
    }

    pub fn cache_bytes(&self) -> u64 {
        self.budget.bytes(self.footprints).iter().sum()
    }

    /// A line on where each replica computes, if there are several.
    pub fn replica_plan(&self) -> Vec<String> {
        let line = |(index, replica): (_, &Replica)| format!("Replica {index}: {}", replica.device);
        self.replicas.iter().enumerate().filter(|_| self.replicas.len() > 1).map(line).collect()
    }

    /// One line on where the memory goes.
    pub fn memory_plan(&self) -> String {
        let weights =
            |model: &Model| match (HumanBytes(model.info().weight_bytes as u64), self.copies) {
                (bytes, 1) => bytes.to_string(),
                (bytes, copies) => format!("{copies} x {bytes}"),
            };
        let adapters = match adapters::weight_bytes(&self.adapters) {
            0 => String::new(),
            bytes => format!(", {} of adapters", HumanBytes(bytes)),
        };
        if self.model.info().abilities.is_encoder {
            let weights = weights(&self.model);
            return format!("Memory: {weights} of weights{adapters}; an encoder has no cache");
        }
        let draft = self.replicas[0].draft.as_ref().and_then(|draft| draft.model.as_ref());
        let draft = draft.map(|model| format!(", {} of draft weights", weights(model)));
        let tokens = match (self.budget.cache_tokens, self.budget.replicas) {
            (tokens, 1) => tokens.to_string(),
            (tokens, replicas) => format!("{replicas} x {tokens}"),
        };
        let [_, windows, states] = self.budget.bytes(self.footprints);
        let [own, drafts] = self.footprints.map(|footprint| self.budget.capacity(footprint)[2]);
        let count = own.max(drafts) * self.budget.replicas;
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
            let weights = HumanBytes(media.tower.info().weight_bytes as u64);
            format!(
                "; for media, {weights} of weights and up to {} of cache",
                HumanBytes(self.budget.media_bytes)
            )
        });
        format!(
            "Memory: {} of weights{adapters}{}, and up to {} of {} cache for {tokens} tokens ({}){pools}{media}",
            weights(&self.model),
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

    pub fn start(self) -> Result<Generator> {
        let Self { budget, cache_type, max_running, max_waiting, replicas, disk_cache, .. } = self;
        // The encoder's thread stays beside the threads that it computes on.
        let start_encoder =
            |media: Media| replicas[0].device.near(|_| media.start(budget.media_bytes));
        let encoder = self.media.map(start_encoder);
        let fingerprint = self.fingerprint;
        let supervision = ReplicaOptions { count: replicas.len(), ..self.supervision };
        let engine = Engine::replicated(supervision, move |index| {
            let (core, options) = replicas[index].start(&budget, cache_type)?;
            let disk_cache = disk_cache.as_ref().map(SharedDiskCache::handle);
            Ok((
                core,
                EngineOptions { max_running, max_waiting, disk_cache, fingerprint, ..options },
            ))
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
