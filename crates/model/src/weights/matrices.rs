//! Matrices and stacks of them, on their way from their tensors to the back end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use tokenmill_backend::{Matrix, MatrixSource};
use tokenmill_formats::{FormatError, Tensor, WeightType, dequantize, quantize};

use super::{View, Weights};
use crate::LoadError;
use crate::config::Names;

impl Weights<'_> {
    pub fn matrix(&self, names: Names, rows: usize, columns: usize) -> Result<Matrix, LoadError> {
        let view = self.view(rows);
        let tensor = self.take(names, "weight", &[view.total, columns])?;
        let read = &|first, out: &mut [u8]| read_view(&tensor, view, 0, first, out);
        let weight_type = tensor.weight_type();
        self.upload(&MatrixSource { count: 1, rows, columns, weight_type, read })
    }

    pub fn matrix_of(&self, values: &[f32], shape: [usize; 2]) -> Result<Matrix, LoadError> {
        let ([rows, columns], weight_type) = (shape, WeightType::F32);
        let read = &|first: usize, out: &mut [u8]| {
            let pairs = out.as_chunks_mut().0.iter_mut().zip(&values[first * columns..]);
            pairs.for_each(|(bytes, value)| *bytes = value.to_le_bytes());
            Ok(())
        };
        self.upload(&MatrixSource { count: 1, rows, columns, weight_type, read })
    }

    /// From one tensor of three dimensions, whose name may lack a suffix.
    pub fn stack(&self, names: Names, shape: [usize; 3]) -> Result<Matrix, LoadError> {
        let [count, rows, columns] = shape;
        let view = self.view(rows);
        let tensor = self.take(names, "weight|", &[count, view.total, columns])?;
        let read =
            &|first, out: &mut [u8]| read_view(&tensor, view, first / rows, first % rows, out);
        let weight_type = tensor.weight_type();
        self.upload(&MatrixSource { count, rows, columns, weight_type, read })
    }

    /// Whether [`Self::stack`] finds the shape that it expects.
    pub fn fits(
        &self,
        names: Names,
        [count, rows, columns]: [usize; 3],
    ) -> Result<bool, LoadError> {
        let tensor = self.find(self.name_of(names, "weight|"))?;
        Ok(tensor.shape() == [count, self.view(rows).total, columns])
    }

    /// As [`Self::stack`], where the tensor's last two dimensions are swapped.
    pub fn transposed_stack(&self, names: Names, shape: [usize; 3]) -> Result<Matrix, LoadError> {
        let [count, rows, columns] = shape;
        let view = self.view(rows);
        let tensor = self.take(names, "weight|", &[count, columns, view.total])?;
        let weight_type = tensor.weight_type();
        if weight_type.block_len() > 1 {
            return Err(wrong_type(&tensor, WeightType::BF16));
        }
        let (size, len) = (weight_type.block_bytes(), tensor.byte_len() / count);
        // Any row needs its whole matrix, so each thread keeps the one that it is working on.
        let held = Mutex::new(HashMap::<ThreadId, (usize, Arc<Vec<u8>>)>::new());
        let held = || held.lock().unwrap_or_else(PoisonError::into_inner);
        let read = &|first: usize, out: &mut [u8]| {
            let (index, thread) = (first / rows, thread::current().id());
            let kept = held().get(&thread).filter(|kept| kept.0 == index).cloned();
            let bytes = match kept {
                Some((_, bytes)) => bytes,
                None => {
                    let mut bytes = vec![0; len];
                    tensor.read_at(index * len, &mut bytes)?;
                    Arc::new(bytes)
                }
            };
            held().insert(thread, (index, bytes.clone()));
            for (row, out) in (first % rows..).zip(out.chunks_mut(columns * size)) {
                let stored = bytes[view.row(row) * size..].chunks(view.total * size);
                out.chunks_mut(size).zip(stored).for_each(|(to, from)| {
                    to.copy_from_slice(&from[..size]);
                });
            }
            Ok(())
        };
        self.upload(&MatrixSource { count, rows, columns, weight_type, read })
    }

    /// From a folder's tensors `{list}.0.{name}.weight` and so on.
    pub fn stack_of(&self, list: &str, name: &str, shape: [usize; 3]) -> Result<Matrix, LoadError> {
        let [count, rows, columns] = shape;
        let take = |index| {
            let name = self.name_of([&format!("{list}.{index}.{name}"), ""], "weight");
            self.take_named(name, &[rows, columns])
        };
        let tensors: Vec<_> = (0..count).map(take).collect::<Result<_, _>>()?;
        let weight_type = tensors[0].weight_type();
        if let Some(odd) = tensors.iter().find(|tensor| tensor.weight_type() != weight_type) {
            return Err(wrong_type(odd, weight_type));
        }
        let row_bytes = weight_type.row_bytes(columns);
        let read = &|first: usize, out: &mut [u8]| {
            tensors[first / rows].read_at(first % rows * row_bytes, out)
        };
        self.upload(&MatrixSource { count, rows, columns, weight_type, read })
    }

    /// Hands rows to the back end, quantised if that was asked for and makes them smaller.
    fn upload(&self, source: &MatrixSource) -> Result<Matrix, LoadError> {
        let (stored, columns) = (source.weight_type, source.columns);
        let shrinks = |target: &WeightType| {
            columns.is_multiple_of(target.block_len())
                && target.row_bytes(columns) < stored.row_bytes(columns)
        };
        let weight_type = self.quantize.filter(shrinks).unwrap_or(stored);
        self.count(weight_type, source.count * source.rows, columns);
        if weight_type == stored {
            return Ok(self.devices.matrix(self.owner, source)?);
        }
        let (stored_row, row) = (stored.row_bytes(columns), weight_type.row_bytes(columns));
        let read = &|first, out: &mut [u8]| {
            let mut bytes = vec![0; out.len() / row * stored_row];
            (source.read)(first, &mut bytes)?;
            let mut values = vec![0.0; columns];
            for (from, to) in bytes.chunks(stored_row).zip(out.chunks_mut(row)) {
                dequantize(stored, from, &mut values);
                quantize(weight_type, &values, to)?;
            }
            Ok(())
        };
        Ok(self.devices.matrix(self.owner, &MatrixSource { weight_type, read, ..*source })?)
    }
}

fn wrong_type(tensor: &Tensor, expected: WeightType) -> LoadError {
    LoadError::Type { name: tensor.name().into(), found: tensor.weight_type(), expected }
}

/// Fills `out` with a view's rows from `row` on, in the tensor's matrix at `index`.
fn read_view(
    tensor: &Tensor,
    view: View,
    index: usize,
    mut row: usize,
    mut out: &mut [u8],
) -> Result<(), FormatError> {
    let row_bytes = tensor.weight_type().row_bytes(tensor.shape().last().copied().unwrap_or(1));
    while !out.is_empty() {
        let (run, rows) = (out.len().min(view.run_from(row) * row_bytes), view.run_from(row));
        let piece;
        (piece, out) = out.split_at_mut(run);
        tensor.read_at((index * view.total + view.row(row)) * row_bytes, piece)?;
        row += rows;
    }
    Ok(())
}
