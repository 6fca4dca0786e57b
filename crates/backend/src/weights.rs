//! Weights on their way from a file to a device.

use tokenmill_formats::{FormatError, Tensor, WeightType, dequantize, quantize};

/// A two-dimensional tensor, and the type in which the device is to hold it.
pub struct MatrixSource {
    pub tensor: Tensor,
    pub weight_type: WeightType,
}

impl MatrixSource {
    pub fn rows(&self) -> usize {
        self.tensor.shape()[0]
    }

    pub fn columns(&self) -> usize {
        self.tensor.shape()[1]
    }

    pub fn row_bytes(&self) -> usize {
        self.weight_type.row_bytes(self.columns())
    }

    /// Fills `out` with whole rows from `first` on, encoded as `weight_type`.
    pub fn read_rows(&self, first: usize, out: &mut [u8]) -> Result<(), FormatError> {
        let stored_type = self.tensor.weight_type();
        let stored_row = stored_type.row_bytes(self.columns());
        if stored_type == self.weight_type {
            return self.tensor.read_at(first * stored_row, out);
        }
        let mut stored = vec![0; out.len() / self.row_bytes() * stored_row];
        self.tensor.read_at(first * stored_row, &mut stored)?;
        let mut values = vec![0.0; self.columns()];
        for (from, to) in stored.chunks(stored_row).zip(out.chunks_mut(self.row_bytes())) {
            dequantize(stored_type, from, &mut values);
            quantize(self.weight_type, &values, to)?;
        }
        Ok(())
    }
}
