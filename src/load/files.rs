//! Opening a model's files, choosing its devices, and reading its first copy.

use std::sync::Arc;
use std::{iter, panic, thread};

use anyhow::Result;
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_chat::reply::SamplingOverrides;
use tokenmill_devices::{Needs, Site};
use tokenmill_formats::{Checkpoint, SentenceFiles, WeightType};
use tokenmill_model::{LoadOptions, Model, Outline, Tower, is_encoder};
use tokenmill_tokenizer::Tokenizer;

use super::adapters::{self, AdapterFiles};
use super::disk::Folder;
use super::home::{Place, Weights};
use super::media::Media;
use super::processor::Cores;
use super::{Extras, LoadArgs, Processor, memory, weights};
use crate::budget::Allowance;
use crate::source::Source;
use crate::terminal::warn;

/// A model whose files are open, and whose weights are still to be read.
pub struct Files<'a> {
    pub(super) source: &'a Source,
    pub(super) name: String,
    pub(super) checkpoint: Arc<Checkpoint>,
    pub(super) draft: Option<Arc<Checkpoint>>,
    pub mmproj: Option<Arc<Checkpoint>>,
    pub adapters: Vec<AdapterFiles<'a>>,
    /// Whether pages may go to other workers, or come from them.
    pub transfers_pages: bool,
    /// `None` until it is placed, and then empty if it gets no GPU.
    pub(super) sites: Option<Vec<Site>>,
    pub(super) folder: Option<Folder<'a>>,
    pub(super) args: &'a LoadArgs,
    pub(super) extras: &'a Extras,
}

impl<'a> Files<'a> {
    pub fn open(source: &'a Source, args: &'a LoadArgs, extras: &'a Extras) -> Result<Self> {
        let folder = extras.disk.make_folder()?;
        let (checkpoint, name) = source.open_model()?;
        extras.check_kind(&checkpoint)?;
        let (draft, folder) =
            if is_encoder(&checkpoint) { (None, None) } else { (extras.draft.open()?, folder) };
        let adapters = extras.adapters.open()?;
        adapters::check(&adapters, &checkpoint)?;
        let mmproj = extras.media.open()?;
        Ok(Self {
            source,
            name,
            checkpoint: Arc::new(checkpoint),
            draft: draft.map(Arc::new),
            mmproj: mmproj.map(Arc::new),
            adapters,
            transfers_pages: false,
            sites: None,
            folder,
            args,
            extras,
        })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Chooses its devices, unless that is done.
    pub fn place(&mut self, processor: &Processor) -> Result<()> {
        if self.sites.is_none() {
            let offer = (processor.gpus, processor.replicas);
            self.sites = Some(self.args.devices.place(offer, || self.needs())?);
        }
        Ok(())
    }

    /// Whether other models hold the GPU memory that it needs.
    pub fn is_crowded_out(&self, processor: &Processor) -> bool {
        self.args.devices.is_crowded_out((processor.gpus, processor.replicas), || self.needs())
    }

    fn needs(&self) -> Option<Needs> {
        let (options, cache_type) = (self.options(), self.args.cache_type.into());
        let outline = Outline::read(&self.checkpoint, &options).ok()?;
        let draft = self.draft.as_ref().and_then(|draft| Outline::read(draft, &options).ok());
        let draft_bytes = draft.as_ref().map_or(0, |draft| draft.info.weight_bytes as u64);
        Some(Needs {
            beside_bytes: draft_bytes + self.adapters.iter().map(AdapterFiles::bytes).sum::<u64>(),
            draft_footprint: draft.map(|draft| draft.footprint(cache_type)).unwrap_or_default(),
            tower_bytes: self.extras.media.weight_bytes(self.tower_files(), &options),
            ..Needs::of(&outline, cache_type, self.args.ctx)
        })
    }

    pub(super) fn sites(&self) -> &[Site] {
        self.sites.as_deref().unwrap_or_default()
    }

    /// What it will probably take of the CPU's memory, once it is placed.
    pub fn expected_bytes(&self, processor: &Processor, allowance: Allowance) -> Result<u64> {
        let copies = self.places(processor, Some(allowance.total)).len();
        let is_apart = memory::bytes_apart(self.sites()) > 0;
        allowance.expect(
            self.bytes_with(None, copies),
            if is_apart { Some(0) } else { self.cache_bytes() },
        )
    }

    /// The weights in the CPU's memory, with their `copies`, the draft model, the adapters and the
    /// encoder, if `--quant` were `instead`.
    pub(super) fn bytes_with(&self, instead: Option<WeightType>, copies: usize) -> u64 {
        let options = self.options();
        let options = LoadOptions { quantize: instead.or(options.quantize), ..options };
        let models = iter::once(&self.checkpoint).chain(&self.draft);
        let models = models.map(|checkpoint| weights::size(checkpoint, &options)).sum::<u64>();
        let adapters = self.adapters.iter().map(AdapterFiles::bytes).sum::<u64>();
        let tower = self.extras.media.weight_bytes(self.tower_files(), &options);
        ((models + adapters) * copies as u64 + tower)
            .saturating_sub(memory::bytes_apart(self.sites()))
    }

    /// Where the copies of the weights go. On the CPU they are only for speed, so they must leave
    /// the cache what it asks for, or else half of the `memory`.
    pub(super) fn places(&self, processor: &Processor, memory: Option<u64>) -> Vec<Place> {
        let place = |cores: &Cores, site: Option<&Site>| Place {
            cores: cores.clone(),
            site: site.cloned(),
        };
        if !self.sites().is_empty() {
            let sites = self.sites().iter().enumerate();
            return sites.map(|(index, site)| place(processor.cores(index), Some(site))).collect();
        }
        let mut homes = processor.homes();
        if let Some(memory) = memory.filter(|_| homes.len() > 1) {
            let left = memory.saturating_sub(self.cache_bytes().unwrap_or(memory / 2));
            if self.bytes_with(None, homes.len()) > left {
                homes.truncate(1);
            }
        }
        homes.into_iter().map(|cores| place(cores, None)).collect()
    }

    pub(super) fn tower_files(&self) -> &Checkpoint {
        self.mmproj.as_ref().unwrap_or(&self.checkpoint)
    }

    pub(super) fn options(&self) -> LoadOptions {
        let next_token_head = self.extras.draft.uses_head(&self.checkpoint);
        LoadOptions { quantize: self.args.quant.map(Into::into), next_token_head }
    }

    /// Refuses all that can be refused without reading the weights.
    pub(super) fn check(&self, free: Option<u64>) -> Result<()> {
        let Outline { info, unknown_settings, .. } =
            Outline::read(&self.checkpoint, &self.options())?;
        if !unknown_settings.is_empty() {
            warn(format_args!(
                "ignoring settings that are unknown for {}: {}",
                info.architecture,
                unknown_settings.join(", ")
            ));
        }
        let needed = |instead| self.bytes_with(instead, self.sites().len().max(1));
        free.map_or(Ok(()), |free| weights::ensure_fit(needed, free))
    }

    /// The cache's size, where it is settled already.
    fn cache_bytes(&self) -> Option<u64> {
        if is_encoder(&self.checkpoint) { Some(0) } else { self.args.cache_memory }
    }

    /// The first copy of the weights, and all that there is only one of.
    pub(super) fn read(&self, place: &Place, free: Option<u64>) -> Result<(Weights, Parts)> {
        let Self { source, extras, .. } = self;
        let options = self.options();
        let (model, mut parts) = (self.check(free).and_then(|()| self.read_model(place)))
            .map_err(|error| source.cannot_load(error))?;
        let weights = place.load(|_, whole| -> Result<_> {
            let draft = if model.info().abilities.generates {
                extras.draft.load(
                    self.draft.as_deref(),
                    &parts.tokenizer,
                    whole.clone(),
                    &options,
                )?
            } else {
                extras.refuse_draft().map(|()| None)?
            };
            let adapters = adapters::load(&self.adapters, &model)?;
            let served = (model.info(), &parts.tokenizer);
            let files = self.tower_files();
            let read = || Ok(Tower::load(files, whole.clone(), &options)?.map(Arc::new));
            let tower;
            (tower, parts.media) = extras.media.load(files, served, &options, read)?.unzip();
            Ok(Weights { place: place.clone(), model: Arc::new(model), draft, adapters, tower })
        })?;
        Ok((weights, parts))
    }

    fn read_model(&self, place: &Place) -> Result<(Model, Parts)> {
        let (checkpoint, template, options) =
            (&self.checkpoint, &self.extras.template, self.options());
        let read_text = || -> Result<_> {
            let tokenizer = Tokenizer::from_checkpoint(checkpoint)?;
            let template = template.read(checkpoint, &tokenizer)?;
            let sampling = SamplingOverrides::from_checkpoint(checkpoint)?;
            let sentence_files = SentenceFiles::read(checkpoint)?;
            Ok(Parts { tokenizer, template, sampling, sentence_files, media: None })
        };
        // A large tokenizer takes as long to build as small weights take to load.
        let (model, text) = thread::scope(|scope| {
            let text = scope.spawn(read_text);
            let model = place.load(|devices, _| Model::load(checkpoint, devices, &options));
            (model, text.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
        });
        Ok((model?, text?))
    }
}

/// What a model has besides weights.
pub(super) struct Parts {
    pub tokenizer: Tokenizer,
    pub template: Option<ChatTemplate>,
    pub sampling: SamplingOverrides,
    pub sentence_files: Option<SentenceFiles>,
    pub media: Option<Media>,
}
