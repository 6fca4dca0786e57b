//! Matching an adapter's tensors with a model's projections, and reading them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tokenmill_backend::{Matrix, MatrixSource};
use tokenmill_formats::{Checkpoint, Tensor, WeightType, quantize};

use super::error::{AdapterError, tensor};
use super::order::{GgufOrder, Sources, family};
use super::pairs::{self, Pair, check_shape};
use super::settings::Settings;
use super::{Adapter, Term};
use crate::config::{Config, Names};
use crate::weights::{Origin, View};
use crate::{LoadError, Model, Part};

/// Far above the ranks in use.
const MAX_RANK: usize = 4096;

/// The projections of one model. An adapter's terms follow their order.
pub(crate) struct Sites {
    /// `None` where no adapter applies.
    origins: Vec<Option<Origin>>,
    is_gguf: bool,
}

impl Sites {
    /// A next-token head only guesses, and no adapter is trained with one.
    pub fn new(config: Config, origins: &[Origin]) -> Result<Self, LoadError> {
        let count = |name| config.number(["", name]).map(|count| count.unwrap_or(0.0) as usize);
        let first_guessing = count("block_count")?.saturating_sub(count("nextn_predict_layers")?);
        let is_main = |(list, index): (&str, usize)| match config.is_gguf() {
            true => index < first_guessing,
            false => !list.starts_with("mtp"),
        };
        let kept = |origin: &Origin| origin.layer.is_none_or(is_main).then(|| origin.clone());
        Ok(Self { origins: origins.iter().map(kept).collect(), is_gguf: config.is_gguf() })
    }
}

impl Adapter {
    /// `files` come from [`Checkpoint::open_adapter`]. Either format fits a model in either.
    pub fn load(model: &Model, files: &Checkpoint) -> Result<Self, AdapterError> {
        let (info, is_gguf) = (model.info(), matches!(files, Checkpoint::Gguf(_)));
        let (settings, ours) = (Settings::read(files, info.vocab_size)?, info.architecture);
        if let Some(theirs) = settings.architecture.clone().filter(|it| family(it) != family(ours))
        {
            return Err(AdapterError::Architecture { theirs, ours });
        }
        let order = match is_gguf == model.sites.is_gguf {
            true => Some(GgufOrder::Unchanged),
            false => GgufOrder::of(ours, &model.architecture.caches()),
        };
        let order = order.ok_or(AdapterError::OtherFormat(ours))?;
        let pairs = pairs::read(files, [info.vocab_size, info.hidden_size])?;

        let mut reader = Reader { model, hasher: blake3::Hasher::new(), weight_bytes: 0 };
        let (mut terms, mut used) = (Vec::new(), HashSet::new());
        for (site, origin) in model.sites.origins.iter().enumerate() {
            let found = origin.as_ref().and_then(|origin| find(origin, &pairs, is_gguf));
            let (Some(origin), Some((pair, view))) = (origin, found) else {
                terms.push(None);
                continue;
            };
            used.insert(&pair.module);
            let module = own_names(origin)[0];
            let sources = order.sources(module, origin.shape, model.sites.is_gguf);
            reader.hasher.update(&(site as u64).to_le_bytes());
            terms.push(Some(reader.term(origin.owner, pair, view, sources, &settings)?));
        }
        // Gemma 4's layers that read another's cache were once saved with projections of their own.
        let is_idle = |name: &str| {
            let layer = ["k_proj", "v_proj", "attn_k", "attn_v"].map(|it| name.strip_suffix(it));
            let layer = layer.into_iter().flatten().next().filter(|_| family(ours) == "gemma4");
            let mut origins = model.sites.origins.iter().flatten();
            layer.is_some_and(|layer| origins.any(|it| names(it, is_gguf)[0].0.starts_with(layer)))
        };
        let mut strays = pairs.iter().filter(|(_, pair)| !used.contains(&pair.module));
        if let Some((_, stray)) = strays.find(|(name, _)| !is_idle(name)) {
            return Err(pairs::unusable(stray.down.name()));
        }
        if used.is_empty() {
            return Err(AdapterError::Empty);
        }
        if settings.spans_all_layers {
            check_depth(&model.sites, &terms)?;
        }
        let Reader { hasher, weight_bytes, .. } = reader;
        let (sites, digest) = (Arc::clone(&model.sites), hasher.finalize().into());
        Ok(Self { sites, terms, trigger: settings.trigger, digest, weight_bytes })
    }
}

fn own_names(origin: &Origin) -> Names {
    origin.unfused.unwrap_or(origin.names)
}

/// What an adapter may call a projection, and which of the rows under that name are its own.
fn names(origin: &Origin, is_gguf: bool) -> Vec<(String, View)> {
    let scopes = match origin.layer {
        None => vec![String::new()],
        Some((_, index)) if is_gguf => vec![format!("blk.{index}.")],
        Some((lists, index)) => lists.split('|').map(|list| format!("{list}.{index}.")).collect(),
    };
    let unfused = origin.unfused.map(|names| (names, View::whole(origin.shape[0])));
    let mut all = Vec::new();
    for (names, view) in unfused.into_iter().chain([(origin.names, origin.view)]) {
        for name in names[usize::from(is_gguf)].split('|') {
            all.extend(scopes.iter().map(|scope| (format!("{scope}{name}"), view)));
        }
    }
    all
}

fn find<'a>(
    origin: &Origin,
    pairs: &'a BTreeMap<String, Pair>,
    is_gguf: bool,
) -> Option<(&'a Pair, View)> {
    names(origin, is_gguf).into_iter().find_map(|(name, view)| Some((pairs.get(&name)?, view)))
}

/// Models of one width differ only in depth, so shapes alone do not tell their adapters apart.
fn check_depth(sites: &Sites, terms: &[Option<Term>]) -> Result<(), AdapterError> {
    let all =
        || sites.origins.iter().zip(terms).filter_map(|(it, term)| Some((it.as_ref()?, term)));
    let changed = all().filter(|(_, term)| term.is_some());
    let kinds: HashSet<_> = changed.map(|(origin, _)| own_names(origin)).collect();
    match all().find(|(origin, term)| term.is_none() && kinds.contains(&own_names(origin))) {
        Some((origin, _)) => Err(AdapterError::TooShallow(names(origin, false).remove(0).0)),
        None => Ok(()),
    }
}

struct Reader<'a> {
    model: &'a Model,
    hasher: blake3::Hasher,
    weight_bytes: usize,
}

impl Reader<'_> {
    fn term(
        &mut self,
        owner: Part,
        Pair { module, down, up }: &Pair,
        view: View,
        Sources { rows, columns }: Sources,
        settings: &Settings,
    ) -> Result<Term, AdapterError> {
        let rank = up.shape().last().copied().unwrap_or(0);
        check_shape(down, [rank, columns.len()])?;
        check_shape(up, [view.total, rank])?;
        let stated = settings.rank(module).unwrap_or(rank as f64);
        if stated != rank as f64 {
            return Err(tensor(
                up.name(),
                format!("has rank {rank}, but the settings say {stated}"),
            ));
        }
        if !(1..=MAX_RANK).contains(&rank) {
            return Err(tensor(up.name(), format!("has rank {rank}, not 1 to {MAX_RANK}")));
        }
        let scale = settings.scale(module, rank);
        if !scale.is_finite() {
            return Err(tensor(up.name(), format!("would be scaled by {scale}; see its alpha")));
        }
        self.hasher.update(&scale.to_le_bytes()).update(&(rank as u64).to_le_bytes());
        let ranks = Vec::from_iter(0..rank);
        let rows = Vec::from_iter(rows.into_iter().map(|row| view.row(row)));
        let down = self.matrix(owner, down, &ranks, &columns)?;
        Ok(Term { down, up: self.matrix(owner, up, &rows, &ranks)?, scale })
    }

    /// Some rows of a tensor, with all its columns in a new order.
    fn matrix(
        &mut self,
        owner: Part,
        stored: &Tensor,
        rows: &[usize],
        columns: &[usize],
    ) -> Result<Matrix, AdapterError> {
        let values = stored.read_f32()?;
        if !values.iter().all(|value| value.is_finite()) {
            return Err(tensor(stored.name(), "has values that are not numbers"));
        }
        let is_float = |weight_type: &WeightType| weight_type.block_len() == 1;
        let weight_type = Some(stored.weight_type()).filter(is_float).unwrap_or(WeightType::F32);
        let row_bytes = weight_type.row_bytes(columns.len());
        let (mut bytes, mut line) = (vec![0; rows.len() * row_bytes], Vec::new());
        for (row, out) in rows.iter().zip(bytes.chunks_mut(row_bytes)) {
            line.clear();
            line.extend(columns.iter().map(|column| values[row * columns.len() + column]));
            quantize(weight_type, &line, out)?;
        }
        self.hasher.update(weight_type.to_string().as_bytes()).update(&bytes);
        self.weight_bytes += bytes.len();
        let read = &|first: usize, out: &mut [u8]| {
            out.copy_from_slice(&bytes[first * row_bytes..][..out.len()]);
            Ok(())
        };
        let (rows, columns) = (rows.len(), columns.len());
        let source = MatrixSource { count: 1, rows, columns, weight_type, read };
        Ok(self.model.devices.matrix(owner, &source)?)
    }
}
