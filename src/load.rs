//! From a model's name to a running engine, for every command.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::{fmt, panic, thread};

use anyhow::{Context as _, Result};
use indicatif::HumanBytes;
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::{Generator, SamplingOverrides};
use tokenmill_cpu::Cpu;
use tokenmill_engine::{Engine, EngineOptions};
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{CacheType, Context, LoadOptions, Model};
use tokenmill_tokenizer::Tokenizer;

use crate::budget::Budget;
use crate::terminal::{Downloads, note};

pub const MODEL_HELP: &str = "A GGUF file, a safetensors folder, org/repo or org/repo:Q4_K_M";

#[derive(clap::Args)]
#[command(next_help_heading = "Loading")]
pub struct LoadArgs {
    /// Threads for the kernels [default: the physical cores that the process may use]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    threads: Option<usize>,
    /// Most tokens in a prompt and its reply together [default: what the model was trained for]
    #[arg(long, value_name = "TOKENS", value_parser = at_least_one)]
    ctx: Option<usize>,
    /// Quantise the weights while loading [default: keep their precision]
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    pub quant: Option<Quant>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Quant {
    #[value(name = "q8_0")]
    Q8_0,
    #[value(name = "q4_0")]
    Q4_0,
}

impl From<Quant> for WeightType {
    fn from(quant: Quant) -> Self {
        match quant {
            Quant::Q8_0 => Self::Q8_0,
            Quant::Q4_0 => Self::Q4_0,
        }
    }
}

pub fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().map(NonZeroUsize::get).map_err(|_| "give a whole number of at least 1")
}

/// A model in memory. It displays as one line about itself.
pub struct Loaded {
    pub name: String,
    pub model: Arc<Model>,
    pub threads: usize,
    /// The device, its instruction set and its threads, in words.
    pub kernels: String,
    pub budget: Budget,
    text: TextParts,
}

struct TextParts {
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    defaults: SamplingOverrides,
}

impl Loaded {
    pub fn new(name: &str, args: &LoadArgs) -> Result<Self> {
        let threads = threads(args.threads);
        let resolved = tokenmill_hub::resolve(name, &Downloads::default())?;
        let cpu = Arc::new(Cpu::new(threads));
        let kernels = cpu.description();
        let options = LoadOptions { quantize: args.quant.map(Into::into) };
        let read = || -> Result<_> {
            let checkpoint = Checkpoint::open(&resolved.path)?;
            // A large tokenizer takes as long to build as small weights take to load.
            thread::scope(|scope| {
                let text = scope.spawn(|| TextParts::read(&checkpoint));
                let model = Model::load(&checkpoint, cpu, &options);
                let text = text.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
                Ok((Arc::new(model?), text?))
            })
        };
        let (model, text) = read().with_context(|| format!("cannot load {name}"))?;

        let trained = model.info().trained_context;
        let available = tokenmill_platform::available_memory();
        let budget = Budget::new(
            args.ctx,
            trained,
            model.cache_bytes_per_token(CacheType::F16) as u64,
            available,
        )?;
        if args.ctx.is_none() && budget.context < trained {
            note(format_args!(
                "note: the context is {} tokens, not the model's {trained}, so that the cache fits \
                 in half of the free memory",
                budget.context
            ));
        }
        Ok(Self { name: resolved.name, model, threads, kernels, budget, text })
    }

    pub fn has_chat_template(&self) -> bool {
        self.text.template.is_some()
    }

    pub fn start(self) -> Result<Generator> {
        let Budget { context, cache_tokens } = self.budget;
        let core = Context::new(self.model, cache_tokens, CacheType::F16)?;
        let engine = Engine::start(core, EngineOptions { context, ..EngineOptions::default() })?;
        let TextParts { tokenizer, template, defaults } = self.text;
        Ok(Generator::new(engine, Arc::new(tokenizer), template, defaults))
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

impl TextParts {
    fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let tokenizer = Tokenizer::from_checkpoint(checkpoint)?;
        // Raw prompts work without a template, so a bad one need not stop the model.
        let template =
            ChatTemplate::from_checkpoint(checkpoint, &tokenizer).unwrap_or_else(|error| {
                note(format_args!("warning: only raw prompts will work: {error}"));
                None
            });
        Ok(Self { tokenizer, template, defaults: SamplingOverrides::from_checkpoint(checkpoint)? })
    }
}

/// Threads that cannot all run at once wait for each other at every step, and are many times slower.
fn threads(requested: Option<usize>) -> usize {
    let Some(requested) = requested else { return tokenmill_platform::default_threads() };
    let most = tokenmill_platform::max_threads();
    if requested > most {
        note(format_args!(
            "warning: --threads {requested} is lowered to {most}, the CPUs that this process may use"
        ));
    }
    requested.min(most)
}
