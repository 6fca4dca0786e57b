use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::file::ModelFile;
use crate::split_blocks::SplitBlocks;
use crate::{WeightType, dequantize};

/// A tensor that is still in its file. Its bytes were checked to lie inside the file.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(crate) name: String,
    pub(crate) weight_type: WeightType,
    pub(crate) shape: Vec<usize>,
    pub(crate) file: Arc<ModelFile>,
    pub(crate) start: u64,
    pub(crate) byte_len: usize,
    /// Where this is set, `start` counts within the bytes that it gives.
    pub(crate) split: Option<Arc<SplitBlocks>>,
}

impl Tensor {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn weight_type(&self) -> WeightType {
        self.weight_type
    }

    /// Outermost dimension first: a matrix is `[rows, columns]`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn byte_len(&self) -> usize {
        self.byte_len
    }

    /// Some of its rows, as a matrix. A vector is one row. Panics if there are no such rows.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        let columns = self.shape.last().copied().unwrap_or(1);
        let row_bytes = self.weight_type.row_bytes(columns);
        assert!(rows.end * row_bytes <= self.byte_len, "rows lie within their tensor");
        Self {
            shape: vec![rows.len(), columns],
            start: self.start + (rows.start * row_bytes) as u64,
            byte_len: rows.len() * row_bytes,
            ..self.clone()
        }
    }

    /// Fills `out` with the stored bytes from `offset` on. Threads may call this at the same time.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if offset > self.byte_len || out.len() > self.byte_len - offset {
            return Err(self.file.invalid(format!(
                "cannot read {} bytes at {offset} from tensor `{}`, which has {}",
                out.len(),
                self.name,
                self.byte_len
            )));
        }
        match &self.split {
            Some(split) => split.read_at(self.start as usize + offset, out),
            None => self.file.read_at(self.start + offset as u64, out),
        }
    }

    /// Reads and decodes the whole tensor.
    pub fn read_f32(&self) -> Result<Vec<f32>> {
        let mut bytes = vec![0; self.byte_len];
        self.read_at(0, &mut bytes)?;
        let mut values = vec![0.0; self.shape.iter().product()];
        dequantize(self.weight_type, &bytes, &mut values);
        Ok(values)
    }
}
