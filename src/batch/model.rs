//! The one model of a run.

use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;
use tokenmill_chat::reply::Generator;
use tokenmill_engine::{EngineOptions, PAGE_TOKENS};
use tokenmill_formats::Checkpoint;
use tokenmill_server::{Listing, Models, Settings, Unavailable};

use super::row::ModelDigest;
use crate::config::RequestDefaults;
use crate::load::{Extras, Files, LoadArgs, MODEL_HELP, Processor, Quant};
use crate::terminal::note;
use crate::values::at_least_one;

#[derive(clap::Args)]
pub struct ModelArgs {
    #[arg(help = MODEL_HELP)]
    pub model: String,
    /// What replies call the model
    #[arg(long, value_name = "NAME")]
    alias: Option<String>,
    /// Most replies that are computed at once
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    #[arg(default_value_t = EngineOptions::default().max_running)]
    pub max_running: usize,
    #[command(flatten)]
    pub load: LoadArgs,
    #[command(flatten)]
    pub extras: Extras,
    #[command(flatten)]
    defaults: RequestDefaults,
}

impl ModelArgs {
    /// Part of the output's format. It covers the files' content, so they may be moved or renamed,
    /// and the flags that say what a request means. Those for speed and memory may change.
    pub fn digest(&self, files: &Files, settings: &Settings) -> Result<ModelDigest> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(match self.load.quant {
            None => b"none",
            Some(Quant::Q8_0) => b"q8_0",
            Some(Quant::Q4_0) => b"q4_0",
        });
        add_content(&mut hasher, files.checkpoint())?;
        if let Some(mmproj) = &files.mmproj {
            hasher.update(b"\nmmproj=");
            add_content(&mut hasher, mmproj)?;
        }
        for adapter in &files.adapters {
            hasher.update(format!("\nlora={}", json!(adapter.name())).as_bytes());
            add_content(&mut hasher, &adapter.checkpoint)?;
        }
        let sampling = self.defaults.sampling();
        let flags = [
            ("max_tokens", json!(self.defaults.max_tokens)),
            ("temperature", json!(sampling.temperature)),
            ("top_k", json!(sampling.top_k)),
            ("top_p", json!(sampling.top_p)),
            ("min_p", json!(sampling.min_p)),
            ("repetition_penalty", json!(sampling.repetition_penalty)),
            ("frequency_penalty", json!(sampling.frequency_penalty)),
            ("presence_penalty", json!(sampling.presence_penalty)),
            ("seed", json!(sampling.seed)),
            ("split_completions", json!(settings.split_completions.then_some(true))),
            ("cl100k_input", json!(settings.cl100k_input.then_some(true))),
        ];
        // One that is not given adds nothing, so a new flag leaves older outputs valid.
        for (name, value) in flags.into_iter().chain(self.extras.template.choices()) {
            if !value.is_null() {
                hasher.update(format!("\n{name}={value}").as_bytes());
            }
        }
        let start = *hasher.finalize().as_bytes().first_chunk().expect("a digest has 32 bytes");
        Ok(ModelDigest(u64::from_be_bytes(start)))
    }

    pub fn start(&self, files: Files) -> Result<OneModel> {
        let mut loaded = files.load(&Processor::new(self.load.threads), None)?;
        loaded.name = self.alias.clone().unwrap_or(loaded.name);
        self.extras.adapters.check_names(&[&loaded.name])?;
        loaded.max_running = self.max_running;
        // The window bounds what waits, so the engine need never turn a row away.
        loaded.accept_any_queue();
        loaded.sampling = self.defaults.sampling().or(loaded.sampling);
        // A larger cache would go on filling with finished rows for as long as the file lasts.
        let budget = &mut loaded.budget;
        let needed = budget.context.next_multiple_of(PAGE_TOKENS).saturating_mul(self.max_running);
        if self.load.cache_memory.is_none() && needed < budget.cache_tokens {
            (budget.cache_tokens, budget.source) = (needed, "--max-running full contexts");
        }
        note(format_args!("Loaded {loaded}"));
        loaded.plan().iter().for_each(note);
        let id = loaded.name.clone();
        let generator = loaded.start()?.with_default_max_tokens(self.defaults.max_tokens);
        Ok(OneModel { id, adapters: self.extras.adapters.names(), generator: Arc::new(generator) })
    }
}

fn add_content(hasher: &mut blake3::Hasher, checkpoint: &Checkpoint) -> Result<()> {
    if let Checkpoint::Folder(folder) = checkpoint {
        hasher.update(folder.config().to_string().as_bytes());
    }
    for path in checkpoint.weight_files() {
        hasher.update_reader(File::open(path)?)?;
    }
    Ok(())
}

pub struct OneModel {
    pub id: String,
    pub adapters: Vec<String>,
    pub generator: Arc<Generator>,
}

impl Models for OneModel {
    fn list(&self) -> Vec<Listing> {
        let context = Some(self.generator.engine().context());
        let (id, adapters) = (self.id.clone(), self.adapters.clone());
        vec![Listing { id, aliases: Vec::new(), adapters, context }]
    }

    fn loaded(&self, _id: &str) -> Option<Arc<Generator>> {
        Some(Arc::clone(&self.generator))
    }

    fn acquire(&self, _id: &str) -> Result<Arc<Generator>, Unavailable> {
        Ok(Arc::clone(&self.generator))
    }

    fn is_initializing(&self) -> bool {
        false
    }
}
