//! A loaded model: its weights on a device, and the facts about it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tokenmill_backend::CacheType;
use tokenmill_formats::{Checkpoint, PoolingMode, SentenceFiles, WeightType};

use crate::adapter::Sites;
use crate::architectures::{self, Architecture};
use crate::blocks::{Embeddings, longest_context};
use crate::config::{Config, setting};
use crate::readout::Readout;
use crate::weights::Weights;
use crate::{Devices, Footprint, Head, LayerState, LoadError, Outline, Part, PartSize};

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Converts each matrix that this type makes smaller. Embeddings and the output head keep
    /// at least eight bits.
    pub quantize: Option<WeightType>,
    /// Loads the model's next-token (MTP) head too, for [`crate::Context::step_head`].
    pub next_token_head: bool,
}

/// What a model can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    pub generates: bool,
    /// Every row sees its whole input, which therefore comes in one span and is never cached.
    pub is_encoder: bool,
    /// The length of its embeddings, if it gives any.
    pub embedding_size: Option<usize>,
    /// The outputs of its classification head, if it has one.
    pub labels: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct ModelInfo {
    pub architecture: &'static str,
    pub abilities: Abilities,
    pub vocab_size: usize,
    pub hidden_size: usize,
    /// The width of the rows that its own tower gives.
    pub input_size: usize,
    /// The length limit that the model's files set, those of sentence-transformers included.
    pub trained_context: usize,
    /// The most tokens that it has positions for, which may be more.
    pub max_context: usize,
    pub parameters: usize,
    pub weight_bytes: usize,
    /// The type of most parameters.
    pub weight_type: WeightType,
}

pub struct Model {
    pub(crate) devices: Devices,
    pub(crate) architecture: Box<dyn Architecture>,
    pub(crate) options: LoadOptions,
    pub(crate) sites: Arc<Sites>,
    pub(crate) unknown_settings: Vec<String>,
    embedding: Option<Readout>,
    scores: Option<Readout>,
    /// What [`Self::serve`] was told.
    pub(crate) served: Option<usize>,
    part_bytes: BTreeMap<Part, usize>,
    pub(crate) widest_row: usize,
    info: ModelInfo,
}

impl Model {
    pub fn load(
        checkpoint: &Checkpoint,
        devices: impl Into<Devices>,
        options: &LoadOptions,
    ) -> Result<Self, LoadError> {
        let (devices, asked) = (devices.into(), RefCell::default());
        let config = Config::new(checkpoint)?.recording(&asked);
        let (name, load) = architectures::find(config.architecture())?;
        if let Checkpoint::Folder(folder) = checkpoint {
            Outline::check(folder.config())?;
        }
        if options.next_token_head && !crate::has_next_token_head(checkpoint) {
            return Err(LoadError::NoNextTokenHead);
        }
        let sentence_files = SentenceFiles::read(checkpoint)?;
        let tally = RefCell::default();
        let weights = Weights::new(checkpoint, &devices, options, &tally);
        weights.ignore_towers();
        let architecture = load(config, weights)?;
        let sites = Arc::new(Sites::new(config, &tally.borrow().origins)?);
        let Embeddings { vocab_size, hidden_size, gives_logits, .. } = *architecture.embeddings();
        let is_encoder = architectures::is_encoder(checkpoint);
        let max_context = architecture.max_context().map_or_else(|| longest_context(config), Ok)?;
        let stated = config.optional_size(setting::POSITIONS)?;
        let stated = stated.filter(|_| !is_encoder);
        let limit = length_limit(checkpoint, sentence_files.as_ref(), is_encoder)?;

        let scores = Readout::scores(config, weights, hidden_size, is_encoder)?;
        // A classifier's states were trained for its head alone, so it does not embed unasked.
        let usual = if is_encoder { PoolingMode::Mean } else { PoolingMode::Last };
        let usual = scores.is_none().then_some(usual);
        let files = sentence_files.unwrap_or_default();
        let embedding = Readout::embedding(config, weights, hidden_size, &files, usual)?;
        let tally = tally.into_inner();
        let stacked = stacked_layers(config)?.min(architecture.max_stacked());

        // Older checkpoints store RoPE's frequencies, which follow from the settings.
        let is_unused = |name: &&str| !tally.used.contains(*name) && !name.ends_with(".inv_freq");
        if let Some(unused) = checkpoint.tensor_names().find(is_unused) {
            return Err(LoadError::UnusedTensor { name: unused.into(), architecture: name });
        }
        let unknown_settings =
            if is_encoder { Vec::new() } else { config.judge_unread(&asked.borrow())? };
        let most_common = WeightType::ALL.into_iter().max_by_key(|ty| tally.parameters.get(ty));
        let info = ModelInfo {
            architecture: name,
            abilities: Abilities {
                generates: gives_logits,
                is_encoder,
                embedding_size: embedding.as_ref().map(|readout| readout.size),
                labels: scores.as_ref().map(|readout| readout.size),
            },
            vocab_size,
            hidden_size,
            input_size: hidden_size * (1 + stacked),
            trained_context: limit.into_iter().chain(stated).fold(max_context, usize::min),
            max_context,
            parameters: tally.parameters.values().sum(),
            weight_bytes: tally.bytes.values().sum(),
            weight_type: most_common.unwrap_or(WeightType::F32),
        };
        let projections = tally.origins.iter().filter(|origin| origin.owner != Part::Output);
        Ok(Self {
            devices,
            widest_row: projections.flat_map(|origin| origin.shape).fold(hidden_size, usize::max),
            part_bytes: tally.bytes,
            architecture,
            options: options.clone(),
            sites,
            unknown_settings,
            embedding,
            scores,
            served: None,
            info,
        })
    }

    /// Says how many tokens a sequence may get, by which LongRoPE is chosen. Until then it is the
    /// most that the model allows.
    pub fn serve(&mut self, context: usize) {
        self.served = Some(context);
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// Whether a position's three axes may differ (M-RoPE).
    pub fn has_axes(&self) -> bool {
        self.architecture.has_axes()
    }

    /// Whether a next-token (MTP) head was loaded.
    pub fn has_head(&self) -> bool {
        self.options.next_token_head
    }

    /// How its files say to pool an embedding. Empty if they do not say.
    pub fn stated_pooling(&self) -> &[PoolingMode] {
        self.embedding.as_ref().filter(|it| it.is_stated).map_or(&[], |it| &it.modes)
    }

    pub fn footprint(&self, cache_type: CacheType) -> Footprint {
        Footprint::of(&self.architecture.caches(), cache_type)
    }

    /// The parts that it has, in the order of a step.
    pub fn parts(&self, cache_type: CacheType) -> Vec<PartSize> {
        let caches = self.caches();
        let size = |(&part, &weight_bytes)| {
            let own = Vec::from_iter(caches.iter().filter(|it| it.0 == part).map(|it| it.1));
            PartSize { part, weight_bytes, page_bytes: Footprint::of(&own, cache_type).page_bytes }
        };
        let mut parts = Vec::from_iter(self.part_bytes.iter().map(size));
        parts.sort_by_key(|size| size.part.order());
        parts
    }

    /// The architecture's caches, each with its part. Those beyond the layers are the head's.
    pub(crate) fn caches(&self) -> Vec<(Part, LayerState)> {
        let owner = |index| Some(Part::Layer(index)).filter(|it| self.part_bytes.contains_key(it));
        let owners = (0..).map(|index| owner(index).unwrap_or(Part::Output));
        owners.zip(self.architecture.caches()).collect()
    }

    pub(crate) fn readout(&self, head: Head) -> Option<&Readout> {
        match head {
            Head::Embedding => self.embedding.as_ref(),
            Head::Scores => self.scores.as_ref(),
        }
    }
}

/// After how many layers the model's tower has something to add.
fn stacked_layers(config: Config) -> Result<usize, LoadError> {
    let listed = config.value(["vision_config.deepstack_visual_indexes", ""]);
    let counted = config.token(["", "n_deepstack_layers"])?.unwrap_or(0) as usize;
    Ok(listed.and_then(|layers| layers.as_array().map(Vec::len)).unwrap_or(counted))
}

/// A chat model's tokenizer often states a limit that nothing observes, so it is left out.
fn length_limit(
    checkpoint: &Checkpoint,
    files: Option<&SentenceFiles>,
    is_encoder: bool,
) -> Result<Option<usize>, LoadError> {
    Ok(match (checkpoint, files.and_then(|files| files.max_length)) {
        (Checkpoint::Folder(folder), None) if is_encoder || files.is_some() => {
            folder.tokenizer_limit()?
        }
        (_, limit) => limit,
    })
}
