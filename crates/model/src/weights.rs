//! Looking weights up by name, checking their shapes and handing them to the back end.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use tokenmill_backend::{Backend, Matrix, MatrixSource, Vector};
use tokenmill_formats::{Checkpoint, FormatError, Tensor, WeightType, dequantize, quantize};

use crate::config::Names;
use crate::{LoadError, LoadOptions};

/// What a folder's tensor names start with when a head is saved along with the base model.
const BASE_PREFIXES: [&str; 4] = ["model.", "bert.", "roberta.", "nomic_bert."];

/// What has been loaded so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub used: HashSet<String>,
    pub parameters: HashMap<WeightType, usize>,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Weights<'a> {
    checkpoint: &'a Checkpoint,
    backend: &'a dyn Backend,
    tally: &'a RefCell<Tally>,
    quantize: Option<WeightType>,
    prefix: &'static str,
    /// What a folder calls the list of layers, and the index in it.
    layer: Option<(&'static str, usize)>,
    /// Which of how many equal parts of a fused tensor is meant.
    part: (usize, usize),
}

impl<'a> Weights<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        backend: &'a dyn Backend,
        options: &LoadOptions,
        tally: &'a RefCell<Tally>,
    ) -> Self {
        let is_used =
            |prefix: &&str| checkpoint.tensor_names().any(|name| name.starts_with(prefix));
        let prefix = BASE_PREFIXES.into_iter().find(is_used).unwrap_or_default();
        let quantize = options.quantize;
        Self { checkpoint, backend, tally, quantize, prefix, layer: None, part: (0, 1) }
    }

    /// Names are then looked up within this layer.
    pub fn layer(self, index: usize) -> Self {
        self.layer_in("layers", index)
    }

    pub fn layer_in(self, list: &'static str, index: usize) -> Self {
        Self { layer: Some((list, index)), ..self }
    }

    /// Names are then those of heads, which lie outside the base model.
    pub fn outside(self) -> Self {
        Self { prefix: "", ..self }
    }

    /// Names are then looked up in a further checkpoint that belongs to the model.
    pub fn of(self, checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, ..self.outside() }
    }

    /// Tensors are then `count` equal ones stacked, and the one at `index` is meant.
    pub fn part(self, index: usize, count: usize) -> Self {
        Self { part: (index, count), ..self }
    }

    /// For small matrices, where quantising would cost accuracy and save nothing.
    pub fn exact(self) -> Self {
        Self { quantize: None, ..self }
    }

    /// Whether the base model was saved without a head around it.
    pub fn is_bare(&self) -> bool {
        matches!(self.checkpoint, Checkpoint::Folder(_)) && self.prefix.is_empty()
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

    /// For the embeddings and the output head, where four bits cost too much accuracy.
    pub fn sensitive(self) -> Self {
        Self { quantize: self.quantize.and(Some(WeightType::Q8_0)), ..self }
    }

    pub fn has(&self, names: Names, suffix: &str) -> Result<bool, LoadError> {
        Ok(self.checkpoint.tensor(&self.name(names, suffix))?.is_some())
    }

    /// The rows of a matrix whose height the settings need not give.
    pub fn rows(&self, names: Names) -> Result<usize, LoadError> {
        Ok(match self.find(names, "weight")?.shape() {
            &[rows, _] => rows.max(1),
            _ => 1,
        })
    }

    pub fn matrix(&self, names: Names, rows: usize, columns: usize) -> Result<Matrix, LoadError> {
        let (index, count) = self.part;
        let whole = self.take(names, "weight", &[count * rows, columns])?;
        let tensor = whole.rows(index * rows..(index + 1) * rows);
        let stored = tensor.weight_type();
        let shrinks = |target: &WeightType| {
            columns.is_multiple_of(target.block_len())
                && target.row_bytes(columns) < stored.row_bytes(columns)
        };
        let weight_type = self.quantize.filter(shrinks).unwrap_or(stored);
        self.count(weight_type, rows, columns);
        let read = &|first, out: &mut [u8]| read_rows(&tensor, columns, weight_type, first, out);
        Ok(self.backend.matrix(&MatrixSource { count: 1, rows, columns, weight_type, read })?)
    }

    pub fn vector(&self, names: Names, suffix: &str, len: usize) -> Result<Vector, LoadError> {
        self.count(WeightType::F32, 1, len);
        Ok(self.backend.vector(self.floats(names, suffix, len)?))
    }

    pub fn floats(&self, names: Names, suffix: &str, len: usize) -> Result<Vec<f32>, LoadError> {
        let (index, count) = self.part;
        Ok(self.take(names, suffix, &[count * len])?.read_f32()?[index * len..][..len].into())
    }

    /// The first of the alternatives that the checkpoint has, or else the very first.
    fn name(&self, [folder_names, gguf_name]: Names, suffixes: &str) -> String {
        let prefix = self.prefix;
        let (scopes, names): (Vec<_>, _) = match (self.checkpoint, self.layer) {
            (Checkpoint::Folder(_), None) => (vec![prefix.into()], folder_names),
            (Checkpoint::Folder(_), Some((lists, n))) => (
                lists.split('|').map(|list| format!("{prefix}{list}.{n}.")).collect(),
                folder_names,
            ),
            (Checkpoint::Gguf(_), None) => (vec![String::new()], gguf_name),
            (Checkpoint::Gguf(_), Some((_, n))) => (vec![format!("blk.{n}.")], gguf_name),
        };
        let mut choices = scopes.iter().flat_map(|scope| {
            names.split('|').flat_map(move |name| {
                suffixes.split('|').map(move |suffix| format!("{scope}{name}.{suffix}"))
            })
        });
        let is_there = |name: &String| !matches!(self.checkpoint.tensor(name), Ok(None));
        choices.clone().find(is_there).or(choices.next()).unwrap_or_default()
    }

    fn find(&self, names: Names, suffix: &str) -> Result<Tensor, LoadError> {
        let name = self.name(names, suffix);
        self.checkpoint.tensor(&name)?.ok_or(LoadError::MissingTensor(name))
    }

    fn take(&self, names: Names, suffix: &str, shape: &[usize]) -> Result<Tensor, LoadError> {
        let tensor = self.find(names, suffix)?;
        let name = tensor.name().to_owned();
        // llama.cpp's tools write a matrix of one row as a vector.
        if tensor.shape() != shape && shape.strip_prefix(&[1]) != Some(tensor.shape()) {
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
        tally.bytes += rows * weight_type.row_bytes(columns);
    }
}

/// Fills `out` with whole rows from `first` on, encoded as `weight_type`.
fn read_rows(
    tensor: &Tensor,
    columns: usize,
    weight_type: WeightType,
    first: usize,
    out: &mut [u8],
) -> Result<(), FormatError> {
    let stored_type = tensor.weight_type();
    let (stored_row, row) = (stored_type.row_bytes(columns), weight_type.row_bytes(columns));
    if stored_type == weight_type {
        return tensor.read_at(first * stored_row, out);
    }
    let mut stored = vec![0; out.len() / row * stored_row];
    tensor.read_at(first * stored_row, &mut stored)?;
    let mut values = vec![0.0; columns];
    for (from, to) in stored.chunks(stored_row).zip(out.chunks_mut(row)) {
        dequantize(stored_type, from, &mut values);
        quantize(weight_type, &values, to)?;
    }
    Ok(())
}
