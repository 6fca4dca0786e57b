//! Opening a model's files, and reading them.

use std::sync::Arc;
use std::{iter, panic, thread};

use anyhow::{Context, Result};
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::SamplingOverrides;
use tokenmill_cpu::Cpu;
use tokenmill_engine::EngineOptions;
use tokenmill_formats::{Checkpoint, SentenceFiles, WeightType};
use tokenmill_hub::Resolved;
use tokenmill_model::{LoadOptions, Model, ModelInfo, Outline, is_encoder};
use tokenmill_tokenizer::Tokenizer;

use super::{Extras, LoadArgs, Loaded, weights};
use crate::adapters::{self, AdapterFiles};
use crate::budget::{Allowance, Budget, Demand, Room};
use crate::disk::Folder;
use crate::source::Source;
use crate::template::TemplateArgs;
use crate::terminal::{note, warn};

/// The threads that run the kernels.
pub struct Processor {
    cpu: Cpu,
    pub threads: usize,
}

impl Processor {
    pub fn new(requested: Option<usize>) -> Self {
        let threads = Self::threads_for(requested);
        Self { cpu: Cpu::new(threads), threads }
    }

    pub fn threads_for(requested: Option<usize>) -> usize {
        // Threads that cannot all run at once wait for each other, and are many times slower.
        let most = tokenmill_platform::max_threads();
        let threads = requested.unwrap_or_else(tokenmill_platform::default_threads);
        if threads > most {
            warn(format_args!(
                "--threads {threads} is lowered to {most}, the CPUs that this process may use"
            ));
        }
        threads.min(most)
    }
}

/// A model whose files are open, and whose weights are still to be read.
pub struct Files<'a> {
    source: &'a Source,
    name: String,
    checkpoint: Checkpoint,
    draft: Option<Checkpoint>,
    pub mmproj: Option<Checkpoint>,
    pub adapters: Vec<AdapterFiles<'a>>,
    folder: Option<Folder<'a>>,
    args: &'a LoadArgs,
    extras: &'a Extras,
}

impl<'a> Files<'a> {
    pub fn open(source: &'a Source, args: &'a LoadArgs, extras: &'a Extras) -> Result<Self> {
        let folder = extras.disk.make_folder()?;
        let Resolved { path, name } = source.resolve()?;
        let checkpoint =
            Checkpoint::open(&path).with_context(|| format!("cannot load {source}"))?;
        extras.check_kind(&checkpoint)?;
        let (draft, folder) =
            if is_encoder(&checkpoint) { (None, None) } else { (extras.draft.open()?, folder) };
        let adapters = extras.adapters.open()?;
        adapters::check(&adapters, &checkpoint)?;
        let mmproj = extras.media.open()?;
        Ok(Self { source, name, checkpoint, draft, mmproj, adapters, folder, args, extras })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// What the weights will take, with those of the draft model, the adapters and the encoder.
    pub fn weight_bytes(&self) -> u64 {
        self.bytes_with(None)
    }

    /// The same, if `--quant` were `instead`.
    fn bytes_with(&self, instead: Option<WeightType>) -> u64 {
        let options = self.options();
        let options = LoadOptions { quantize: instead.or(options.quantize), ..options };
        let models = iter::once(&self.checkpoint).chain(&self.draft);
        let adapters = self.adapters.iter().map(AdapterFiles::bytes);
        let tower = self.extras.media.weight_bytes(self.tower_files(), &options);
        tower
            + models
                .map(|checkpoint| weights::size(checkpoint, &options))
                .chain(adapters)
                .sum::<u64>()
    }

    fn tower_files(&self) -> &Checkpoint {
        self.mmproj.as_ref().unwrap_or(&self.checkpoint)
    }

    fn options(&self) -> LoadOptions {
        let next_token_head = self.extras.draft.uses_head(&self.checkpoint);
        LoadOptions { quantize: self.args.quant.map(Into::into), next_token_head }
    }

    /// Refuses all that can be refused without reading the weights.
    fn check(&self, free: Option<u64>) -> Result<()> {
        let Outline { info, unknown_settings, .. } =
            Outline::read(&self.checkpoint, &self.options())?;
        if !unknown_settings.is_empty() {
            warn(format_args!(
                "ignoring settings that are unknown for {}: {}",
                info.architecture,
                unknown_settings.join(", ")
            ));
        }
        free.map_or(Ok(()), |free| weights::ensure_fit(|instead| self.bytes_with(instead), free))
    }

    /// The cache's size, where it is settled already.
    pub fn cache_bytes(&self) -> Option<u64> {
        if is_encoder(&self.checkpoint) { Some(0) } else { self.args.cache_memory }
    }

    pub fn load(self, processor: &Processor, allowance: Option<Allowance>) -> Result<Loaded> {
        let Self { source, args, extras, ref checkpoint, .. } = self;
        let cpu = &processor.cpu;
        let options = self.options();
        // An allowance has been held against the weights already.
        let free = tokenmill_platform::available_memory().filter(|_| allowance.is_none());
        let (mut model, TextParts { tokenizer, template, sampling, sentence_files }) =
            (self.check(free).and_then(|()| read(checkpoint, &extras.template, cpu, &options)))
                .with_context(|| format!("cannot load {source}"))?;
        let ModelInfo { abilities, trained_context, max_context, .. } = *model.info();
        let draft = if abilities.generates {
            extras.draft.load(self.draft.as_ref(), &tokenizer, cpu, &options)?
        } else {
            extras.refuse_draft().map(|()| None)?
        };

        let adapters = adapters::load(&self.adapters, &model)?;
        let media =
            extras.media.load(self.tower_files(), (model.info(), &tokenizer), cpu, &options)?;

        let cache_type = args.cache_type.into();
        let models =
            iter::once(&model).chain(draft.iter().flat_map(|draft| draft.model.as_deref()));
        let weight_bytes = models.clone().map(|each| each.info().weight_bytes as u64).sum::<u64>()
            + adapters::weight_bytes(&adapters)
            + media.as_ref().map_or(0, |media| media.tower.info().weight_bytes as u64);
        let mut footprints = models.map(|each| each.footprint(cache_type));
        let footprints = [(); 2].map(|()| footprints.next().unwrap_or_default());
        let (context, cache_bytes) = (args.context(max_context), args.cache_memory);
        let has_media = media.is_some();
        let demand =
            Demand { context, cache_bytes, trained_context, max_context, footprints, has_media };
        let room = match allowance {
            Some(allowance) => Room::shared(allowance, weight_bytes, demand)?,
            None => Room::alone(tokenmill_platform::available_memory()),
        };
        let budget = Budget::new(demand, room)?;
        if context.is_none() && budget.context < trained_context {
            note(format_args!(
                "note: the context is {} tokens, not the model's {trained_context}, so that the \
                 cache fits in {}",
                budget.context, budget.source,
            ));
        }

        model.serve(budget.context);
        let model = Arc::new(model);
        let disk_cache = self
            .folder
            .map(|folder| folder.open(&model, checkpoint, self.mmproj.as_ref(), cache_type));
        Ok(Loaded {
            name: self.name,
            model,
            threads: processor.threads,
            kernels: cpu.description(),
            budget,
            cache_type,
            engine: EngineOptions { disk_cache: disk_cache.transpose()?, ..Default::default() },
            sampling,
            sentence_files,
            weight_bytes,
            footprints,
            draft,
            adapters,
            media,
            tokenizer,
            template,
            template_settings: extras.template.settings(),
        })
    }
}

struct TextParts {
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    sampling: SamplingOverrides,
    sentence_files: Option<SentenceFiles>,
}

fn read(
    checkpoint: &Checkpoint,
    template: &TemplateArgs,
    cpu: &Cpu,
    options: &LoadOptions,
) -> Result<(Model, TextParts)> {
    let read_text = || -> Result<_> {
        let tokenizer = Tokenizer::from_checkpoint(checkpoint)?;
        let template = template.read(checkpoint, &tokenizer)?;
        let sampling = SamplingOverrides::from_checkpoint(checkpoint)?;
        let sentence_files = SentenceFiles::read(checkpoint)?;
        Ok(TextParts { tokenizer, template, sampling, sentence_files })
    };
    // A large tokenizer takes as long to build as small weights take to load.
    let (model, text) = thread::scope(|scope| {
        let text = scope.spawn(read_text);
        let model = Model::load(checkpoint, Arc::new(cpu.clone()), options);
        (model, text.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    });
    Ok((model?, text?))
}
