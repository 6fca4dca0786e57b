//! Opening a model's files, and reading them.

use std::sync::Arc;
use std::{iter, panic, thread};

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::SamplingOverrides;
use tokenmill_engine::{EngineOptions, ReplicaOptions};
use tokenmill_formats::{Checkpoint, SentenceFiles, WeightType};
use tokenmill_hub::Resolved;
use tokenmill_model::{LoadOptions, Model, ModelInfo, Outline, is_encoder};
use tokenmill_tokenizer::Tokenizer;

use super::processor::Device;
use super::replica::Weights;
use super::{Extras, LoadArgs, Loaded, Processor, weights};
use crate::adapters::{self, AdapterFiles};
use crate::budget::{Allowance, Budget, Demand, Room};
use crate::disk::{self, Folder};
use crate::source::Source;
use crate::template::TemplateArgs;
use crate::terminal::{note, warn};

/// A model whose files are open, and whose weights are still to be read.
pub struct Files<'a> {
    source: &'a Source,
    name: String,
    checkpoint: Checkpoint,
    draft: Option<Checkpoint>,
    pub mmproj: Option<Checkpoint>,
    pub adapters: Vec<AdapterFiles<'a>>,
    /// Whether pages may go to other workers, or come from them.
    pub transfers_pages: bool,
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
        Ok(Self {
            source,
            name,
            checkpoint,
            draft,
            mmproj,
            adapters,
            transfers_pages: false,
            folder,
            args,
            extras,
        })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// What the weights will take, with their copies, the draft model, the adapters and the encoder.
    pub fn weight_bytes(&self, processor: &Processor, allowance: Allowance) -> u64 {
        self.bytes_with(None, self.homes(processor, Some(allowance.total)).len())
    }

    /// The same for so many `copies`, if `--quant` were `instead`.
    fn bytes_with(&self, instead: Option<WeightType>, copies: usize) -> u64 {
        let options = self.options();
        let options = LoadOptions { quantize: instead.or(options.quantize), ..options };
        let models = iter::once(&self.checkpoint).chain(&self.draft);
        let models = models.map(|checkpoint| weights::size(checkpoint, &options)).sum::<u64>();
        let adapters = self.adapters.iter().map(AdapterFiles::bytes).sum::<u64>();
        let tower = self.extras.media.weight_bytes(self.tower_files(), &options);
        models * copies as u64 + adapters + tower
    }

    /// The devices that get a copy of the weights. Copies are only for speed, so they must leave
    /// the cache what it asks for, or else half of the `memory`.
    fn homes<'p>(&self, processor: &'p Processor, memory: Option<u64>) -> Vec<&'p Device> {
        let mut homes = processor.homes();
        if let Some(memory) = memory.filter(|_| homes.len() > 1) {
            let left = memory.saturating_sub(self.cache_bytes().unwrap_or(memory / 2));
            if self.bytes_with(None, homes.len()) > left {
                homes.truncate(1);
            }
        }
        homes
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
        free.map_or(Ok(()), |free| weights::ensure_fit(|instead| self.bytes_with(instead, 1), free))
    }

    /// The cache's size, where it is settled already.
    pub fn cache_bytes(&self) -> Option<u64> {
        if is_encoder(&self.checkpoint) { Some(0) } else { self.args.cache_memory }
    }

    pub fn load(self, processor: &Processor, allowance: Option<Allowance>) -> Result<Loaded> {
        let Self { source, args, extras, ref checkpoint, .. } = self;
        let options = self.options();
        // An allowance has been held against the weights already.
        let free = tokenmill_platform::available_memory().filter(|_| allowance.is_none());
        let memory = allowance.map(|allowance| allowance.total).or(free);
        let homes = self.homes(processor, memory);
        let first = homes[0];
        let (model, TextParts { tokenizer, template, sampling, sentence_files }) =
            (self.check(free).and_then(|()| read(checkpoint, &extras.template, first, &options)))
                .with_context(|| format!("cannot load {source}"))?;
        let draft = if model.info().abilities.generates {
            first.near(|it| extras.draft.load(self.draft.as_ref(), &tokenizer, it, &options))?
        } else {
            extras.refuse_draft().map(|()| None)?
        };
        let (adapters, media) = first.near(|backend| -> Result<_> {
            let (adapters, served) =
                (adapters::load(&self.adapters, &model)?, (model.info(), &tokenizer));
            Ok((adapters, extras.media.load(self.tower_files(), served, backend, &options)?))
        })?;

        let mut copies = vec![Weights { home: first.clone(), model, draft }];
        for home in &homes[1..] {
            let copy = copies[0].load_copy(home, checkpoint, self.draft.as_ref());
            copies.push(copy.with_context(|| format!("cannot load a copy of {source}"))?);
        }
        if let Some(memory) = memory.filter(|_| copies.len() < processor.homes().len()) {
            warn(format_args!(
                "all replicas read the first NUMA node's weights, which is slower, since a copy \
                 for each node would leave the cache too little of {}",
                HumanBytes(memory)
            ));
        }

        let cache_type = args.cache_type.into();
        let weight_bytes = copies.iter().map(Weights::bytes).sum::<u64>()
            + adapters::weight_bytes(&adapters)
            + media.as_ref().map_or(0, |media| media.tower.info().weight_bytes as u64);
        let footprints = copies[0].footprints(cache_type);
        let ModelInfo { trained_context, max_context, .. } = *copies[0].model.info();
        let demand = Demand {
            context: args.context(max_context),
            cache_bytes: args.cache_memory,
            trained_context,
            max_context,
            footprints,
            has_media: media.is_some(),
            replicas: processor.devices.len(),
        };
        let budget = settle(demand, weight_bytes, allowance)?;

        let replicas = Weights::hand_out(copies, &processor.devices, budget.context);
        let model = Arc::clone(&replicas[0].model);
        let transfers_pages = self.transfers_pages && model.info().abilities.generates;
        self.folder.iter().try_for_each(|folder| folder.check(footprints[0]))?;
        let fingerprint = (transfers_pages || self.folder.is_some())
            .then(|| disk::fingerprint(&model, checkpoint, self.mmproj.as_ref(), cache_type))
            .transpose()?;
        let disk_cache = self.folder.zip(fingerprint).map(|(folder, it)| folder.open(it));
        let EngineOptions { max_running, max_waiting, .. } = EngineOptions::default();
        Ok(Loaded {
            name: self.name,
            model,
            threads: processor.threads,
            kernels: processor.description(),
            budget,
            cache_type,
            max_running,
            max_waiting,
            supervision: ReplicaOptions::default(),
            sampling,
            sentence_files,
            weight_bytes,
            footprints,
            replicas,
            copies: homes.len(),
            disk_cache: disk_cache.transpose()?,
            fingerprint: fingerprint.filter(|_| transfers_pages),
            adapters,
            media,
            tokenizer,
            template,
            template_settings: extras.template.settings(),
        })
    }
}

/// The budget, once the weights are in memory.
fn settle(demand: Demand, weight_bytes: u64, allowance: Option<Allowance>) -> Result<Budget> {
    let room = match allowance {
        Some(allowance) => Room::shared(allowance, weight_bytes, demand)?,
        None => Room::alone(tokenmill_platform::available_memory()),
    };
    let budget = Budget::new(demand, room)?;
    if demand.context.is_none() && budget.context < demand.trained_context {
        let caches = match demand.replicas {
            1 => "the cache fits".into(),
            replicas => format!("the caches of {replicas} replicas fit"),
        };
        note(format_args!(
            "note: the context is {} tokens, not the model's {}, so that {caches} in {}",
            budget.context, demand.trained_context, budget.source,
        ));
    }
    Ok(budget)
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
    device: &Device,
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
        let model = device.near(|backend| Model::load(checkpoint, backend, options));
        (model, text.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    });
    Ok((model?, text?))
}
