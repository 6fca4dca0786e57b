//! Looking weights up by name, checking their shapes and handing them to the back end.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use tokenmill_backend::{Backend, Matrix, MatrixSource, Vector};
use tokenmill_formats::{Checkpoint, Tensor, WeightType};

use crate::config::Names;
use crate::{LoadError, LoadOptions};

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
    layer: Option<usize>,
}

impl<'a> Weights<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        backend: &'a dyn Backend,
        options: &LoadOptions,
        tally: &'a RefCell<Tally>,
    ) -> Self {
        Self { checkpoint, backend, tally, quantize: options.quantize, layer: None }
    }

    /// Names are then looked up within this layer.
    pub fn layer(self, index: usize) -> Self {
        Self { layer: Some(index), ..self }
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
        Ok(self.find(names, "weight")?.shape().first().copied().unwrap_or(0).max(1))
    }

    pub fn matrix(&self, names: Names, rows: usize, columns: usize) -> Result<Matrix, LoadError> {
        let tensor = self.take(names, "weight", &[rows, columns])?;
        let stored = tensor.weight_type();
        let shrinks = |target: &WeightType| {
            columns.is_multiple_of(target.block_len())
                && target.row_bytes(columns) < stored.row_bytes(columns)
        };
        let weight_type = self.quantize.filter(shrinks).unwrap_or(stored);
        self.count(weight_type, rows, columns);
        Ok(self.backend.matrix(&MatrixSource { tensor, weight_type })?)
    }

    pub fn vector(&self, names: Names, suffix: &str, len: usize) -> Result<Vector, LoadError> {
        self.count(WeightType::F32, 1, len);
        Ok(self.backend.vector(self.floats(names, suffix, len)?))
    }

    pub fn floats(&self, names: Names, suffix: &str, len: usize) -> Result<Vec<f32>, LoadError> {
        Ok(self.take(names, suffix, &[len])?.read_f32()?)
    }

    fn name(&self, [folder_name, gguf_name]: Names, suffix: &str) -> String {
        match (self.checkpoint, self.layer) {
            (Checkpoint::Folder(_), None) => format!("{folder_name}.{suffix}"),
            (Checkpoint::Folder(_), Some(n)) => format!("model.layers.{n}.{folder_name}.{suffix}"),
            (Checkpoint::Gguf(_), None) => format!("{gguf_name}.{suffix}"),
            (Checkpoint::Gguf(_), Some(n)) => format!("blk.{n}.{gguf_name}.{suffix}"),
        }
    }

    fn find(&self, names: Names, suffix: &str) -> Result<Tensor, LoadError> {
        let name = self.name(names, suffix);
        self.checkpoint.tensor(&name)?.ok_or(LoadError::MissingTensor(name))
    }

    fn take(&self, names: Names, suffix: &str, shape: &[usize]) -> Result<Tensor, LoadError> {
        let tensor = self.find(names, suffix)?;
        let name = tensor.name().to_owned();
        if tensor.shape() != shape {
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
