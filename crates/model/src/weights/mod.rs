//! Looking weights up by name, checking their shapes and handing them to the back end.

mod matrices;
mod scope;
mod view;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use tokenmill_backend::Vector;
use tokenmill_formats::{Checkpoint, Tensor, WeightType};

use crate::config::Names;
use crate::{Devices, LoadError, LoadOptions, Part};
use view::Cut;
pub(crate) use view::View;

/// What a folder's tensor names start with when more than the base model is saved.
pub(crate) const BASE_PREFIXES: [&str; 9] = [
    "model.language_model.model.",
    "model.text_model.",
    "model.language_model.",
    "language_model.model.",
    "language_model.",
    "model.",
    "bert.",
    "roberta.",
    "nomic_bert.",
];

/// The parts of a multimodal folder that text does not pass through.
pub(crate) const TOWERS: [&str; 9] = [
    "connector.",
    "vision_tower.",
    "vision_model.",
    "vision_embedder.",
    "visual.",
    "embed_vision.",
    "audio_tower.",
    "embed_audio.",
    "multi_modal_projector.",
];

/// Where a projection came from, which is how adapters name it.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub names: Names,
    /// What a folder calls the list of layers, and the index in it.
    pub layer: Option<(&'static str, usize)>,
    /// Its names in files that do not fuse it with others, as this one does.
    pub unfused: Option<Names>,
    pub shape: [usize; 2],
    pub view: View,
    pub owner: Part,
}

/// What has been loaded so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub used: HashSet<String>,
    pub parameters: HashMap<WeightType, usize>,
    pub bytes: BTreeMap<Part, usize>,
    pub origins: Vec<Origin>,
}

#[derive(Clone, Copy)]
pub(crate) struct Weights<'a> {
    checkpoint: &'a Checkpoint,
    devices: &'a Devices,
    /// The part of the model that these belong to, which decides their device.
    owner: Part,
    tally: &'a RefCell<Tally>,
    quantize: Option<WeightType>,
    /// Whether the next-token head is to be loaded.
    pub wants_head: bool,
    prefix: &'static str,
    /// What a folder calls the list of layers, and the index in it.
    layer: Option<(&'static str, usize)>,
    /// What GGUF calls that list.
    gguf_list: &'static str,
    cut: Cut,
    unfused: Option<Names>,
}

impl<'a> Weights<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        devices: &'a Devices,
        options: &LoadOptions,
        tally: &'a RefCell<Tally>,
    ) -> Self {
        let is_used =
            |prefix: &&str| checkpoint.tensor_names().any(|name| name.starts_with(prefix));
        let prefix = BASE_PREFIXES.into_iter().find(is_used).unwrap_or_default();
        let LoadOptions { quantize, next_token_head: wants_head, .. } = *options;
        let (layer, gguf_list, cut, unfused) = (None, "blk", Cut::WHOLE, None);
        Self {
            checkpoint,
            devices,
            owner: Part::Output,
            tally,
            quantize,
            wants_head,
            prefix,
            layer,
            gguf_list,
            cut,
            unfused,
        }
    }

    /// Whether the base model was saved without a head around it.
    pub fn is_bare(&self) -> bool {
        matches!(self.checkpoint, Checkpoint::Folder(_))
            && ["", "language_model."].contains(&self.prefix)
    }

    /// Lets tensors whose names start like this go unused.
    pub fn ignore(&self, starts: &[&str]) {
        let matches = |name: &&str| {
            let name = name.strip_prefix(self.prefix).unwrap_or(name);
            starts.iter().any(|start| name.starts_with(start))
        };
        let names = self.checkpoint.tensor_names().filter(matches);
        self.tally.borrow_mut().used.extend(names.map(String::from));
    }

    /// Lets a tensor go unused, if it is there.
    pub fn skip(&self, names: Names, suffix: &str) {
        self.tally.borrow_mut().used.insert(self.name_of(names, suffix));
    }

    pub fn ignore_towers(&self) {
        ["", "model."].into_iter().for_each(|prefix| Self { prefix, ..*self }.ignore(&TOWERS));
    }

    pub fn has(&self, names: Names, suffix: &str) -> Result<bool, LoadError> {
        Ok(self.checkpoint.tensor(&self.name_of(names, suffix))?.is_some())
    }

    /// The rows of a matrix whose height the settings need not give.
    pub fn rows(&self, names: Names) -> Result<usize, LoadError> {
        Ok(match self.find(self.name_of(names, "weight"))?.shape() {
            &[rows, _] => rows.max(1),
            _ => 1,
        })
    }

    fn view(&self, rows: usize) -> View {
        self.cut.of(rows)
    }

    /// Notes a projection that adapters may change, and gives its number.
    pub fn site(&self, names: Names, shape: [usize; 2]) -> usize {
        let (Self { layer, unfused, owner, .. }, view) = (*self, self.view(shape[0]));
        let origins = &mut self.tally.borrow_mut().origins;
        origins.push(Origin { names, layer, unfused, shape, view, owner });
        origins.len() - 1
    }

    pub fn vector(&self, names: Names, suffix: &str, len: usize) -> Result<Vector, LoadError> {
        Ok(self.keep(self.floats(names, suffix, &[len])?))
    }

    /// Hands values to the back end.
    pub fn keep(&self, values: Vec<f32>) -> Vector {
        self.count(WeightType::F32, 1, values.len());
        self.devices.vector(self.owner, values)
    }

    /// A small tensor's values. Of a fused tensor, the last dimension is the one that is cut.
    pub fn floats(
        &self,
        names: Names,
        suffix: &str,
        shape: &[usize],
    ) -> Result<Vec<f32>, LoadError> {
        let (&len, outer) = shape.split_last().unwrap_or((&1, &[]));
        let view = self.view(len);
        let values = self.take(names, suffix, &[outer, &[view.total]].concat())?.read_f32()?;
        let rows = values.chunks(view.total);
        Ok(rows.flat_map(|row| (0..len).map(|index| row[view.row(index)])).collect())
    }

    /// The first of the alternatives that the checkpoint has, or else the very first.
    fn name_of(&self, [folder_names, gguf_name]: [&str; 2], suffixes: &str) -> String {
        let prefix = self.prefix;
        let (scopes, names): (Vec<_>, _) = match (self.checkpoint, self.layer) {
            (Checkpoint::Folder(_), None) => (vec![prefix.into()], folder_names),
            (Checkpoint::Folder(_), Some((lists, n))) => (
                lists.split('|').map(|list| format!("{prefix}{list}.{n}.")).collect(),
                folder_names,
            ),
            (Checkpoint::Gguf(_), None) => (vec![prefix.into()], gguf_name),
            (Checkpoint::Gguf(_), Some((_, n))) => {
                (vec![format!("{prefix}{}.{n}.", self.gguf_list)], gguf_name)
            }
        };
        let mut choices = scopes.iter().flat_map(|scope| {
            names.split('|').flat_map(move |name| {
                suffixes.split('|').map(move |suffix| match suffix {
                    "" => format!("{scope}{name}"),
                    _ => format!("{scope}{name}.{suffix}"),
                })
            })
        });
        let is_there = |name: &String| !matches!(self.checkpoint.tensor(name), Ok(None));
        choices.clone().find(is_there).or(choices.next()).unwrap_or_default()
    }

    fn find(&self, name: String) -> Result<Tensor, LoadError> {
        self.checkpoint.tensor(&name)?.ok_or(LoadError::MissingTensor(name))
    }

    /// Checks a tensor's shape and counts it as used. An empty suffix is none.
    fn take(&self, names: Names, suffix: &str, shape: &[usize]) -> Result<Tensor, LoadError> {
        self.take_named(self.name_of(names, suffix), shape)
    }

    fn take_named(&self, name: String, shape: &[usize]) -> Result<Tensor, LoadError> {
        let tensor = self.find(name.clone())?;
        if !has_shape(&tensor, shape) {
            return Err(LoadError::Shape {
                name,
                found: tensor.shape().into(),
                expected: shape.into(),
            });
        }
        self.tally.borrow_mut().used.insert(name);
        Ok(tensor)
    }

    fn count(&self, weight_type: WeightType, rows: usize, columns: usize) {
        let mut tally = self.tally.borrow_mut();
        *tally.parameters.entry(weight_type).or_default() += rows * columns;
        *tally.bytes.entry(self.owner).or_default() += rows * weight_type.row_bytes(columns);
    }
}

/// llama.cpp's tools write a matrix of one row as a vector.
pub(crate) fn has_shape(tensor: &Tensor, shape: &[usize]) -> bool {
    tensor.shape() == shape || shape.strip_prefix(&[1]) == Some(tensor.shape())
}
