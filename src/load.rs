//! From a model's name to a running engine, for every command.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, iter, panic, thread};

use anyhow::{Context as _, Result};
use indicatif::HumanBytes;
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::{Generator, SamplingOverrides};
use tokenmill_cpu::Cpu;
use tokenmill_engine::{Engine, EngineOptions};
use tokenmill_formats::{Checkpoint, WeightType};
use tokenmill_model::{CacheType, Context, LoadOptions, Model};
use tokenmill_tokenizer::Tokenizer;

use crate::budget::{Budget, Demand, size};
use crate::disk::DiskArgs;
use crate::draft::{Draft, DraftArgs};
use crate::halt::Halt;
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
    /// Most memory for keys and values, such as 24MiB or 2GB [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    cache_memory: Option<u64>,
    /// How keys and values are stored; int8 holds nearly twice the tokens, less exactly
    #[arg(long, value_name = "TYPE", ignore_case = true, default_value = "f16")]
    cache_type: CacheFormat,
}

/// Ways to spare work on real text. They would do nothing for the random prompts of `bench`.
#[derive(Default, clap::Args)]
pub struct Shortcuts {
    #[command(flatten)]
    disk: DiskArgs,
    #[command(flatten)]
    draft: DraftArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CacheFormat {
    F16,
    Int8,
}

impl From<CacheFormat> for CacheType {
    fn from(format: CacheFormat) -> Self {
        match format {
            CacheFormat::F16 => Self::F16,
            CacheFormat::Int8 => Self::Int8,
        }
    }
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
    pub cache_type: CacheType,
    /// Its context and drafting are filled in by [`Self::start`].
    pub engine: EngineOptions,
    pub halt: Halt,
    demand: Demand,
    draft: Option<Draft>,
    text: TextParts,
}

struct TextParts {
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    defaults: SamplingOverrides,
}

impl Loaded {
    pub fn new(name: &str, args: &LoadArgs) -> Result<Self> {
        Self::with_shortcuts(name, args, &Shortcuts::default())
    }

    pub fn with_shortcuts(name: &str, args: &LoadArgs, shortcuts: &Shortcuts) -> Result<Self> {
        let threads = threads(args.threads);
        let folder = shortcuts.disk.make_folder()?;
        let resolved = tokenmill_hub::resolve(name, &Downloads::default())?;
        let cpu = Cpu::new(threads);
        let kernels = cpu.description();
        let options = LoadOptions { quantize: args.quant.map(Into::into) };
        let (checkpoint, model, text) =
            read(&resolved.path, &cpu, &options).with_context(|| format!("cannot load {name}"))?;
        let draft = shortcuts.draft.load(&text.tokenizer, &cpu, &options)?;

        let cache_type = args.cache_type.into();
        let models = iter::once(&model).chain(draft.iter().flat_map(|draft| &draft.model));
        let demand = Demand {
            context: args.ctx,
            cache_bytes: args.cache_memory,
            trained_context: model.info().trained_context,
            bytes_per_token: models.map(|each| each.cache_bytes_per_token(cache_type) as u64).sum(),
        };
        let budget = Budget::new(demand, tokenmill_platform::available_memory())?;
        if args.ctx.is_none() && budget.context < demand.trained_context {
            note(format_args!(
                "note: the context is {} tokens, not the model's {}, so that the cache fits in {}",
                budget.context,
                demand.trained_context,
                demand.source(),
            ));
        }

        let disk_cache = folder.map(|folder| folder.open(&model, &checkpoint, cache_type));
        let engine = EngineOptions { disk_cache: disk_cache.transpose()?, ..Default::default() };
        let (name, halt) = (resolved.name, Halt::default());
        Ok(Self {
            name,
            model,
            threads,
            kernels,
            budget,
            cache_type,
            engine,
            halt,
            demand,
            draft,
            text,
        })
    }

    /// One line on where the memory goes.
    pub fn memory_plan(&self) -> String {
        let weights = |model: &Model| HumanBytes(model.info().weight_bytes as u64);
        let draft = self.draft.as_ref().and_then(|draft| draft.model.as_ref());
        let draft = draft.map(|model| format!(", {} of draft weights", weights(model)));
        let tokens = self.budget.cache_tokens;
        format!(
            "Memory: {} of weights{}, and up to {} of {} cache for {tokens} tokens ({})",
            weights(&self.model),
            draft.unwrap_or_default(),
            HumanBytes(tokens as u64 * self.demand.bytes_per_token),
            format!("{:?}", self.cache_type).to_lowercase(),
            self.demand.source(),
        )
    }

    pub fn has_chat_template(&self) -> bool {
        self.text.template.is_some()
    }

    pub fn start(self) -> Result<Generator> {
        let Budget { context, cache_tokens } = self.budget;
        let core = self.halt.guard(Context::new(self.model, cache_tokens, self.cache_type)?);
        let drafting =
            self.draft.map(|draft| draft.start(cache_tokens, self.cache_type)).transpose()?;
        let engine = Engine::start(core, EngineOptions { context, drafting, ..self.engine })?;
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

fn read(
    path: &Path,
    cpu: &Cpu,
    options: &LoadOptions,
) -> Result<(Checkpoint, Arc<Model>, TextParts)> {
    let checkpoint = Checkpoint::open(path)?;
    // A large tokenizer takes as long to build as small weights take to load.
    let (model, text) = thread::scope(|scope| {
        let text = scope.spawn(|| TextParts::read(&checkpoint));
        let model = Model::load(&checkpoint, Arc::new(cpu.clone()), options);
        (model, text.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    });
    Ok((checkpoint, Arc::new(model?), text?))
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
