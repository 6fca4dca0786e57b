//! Weights on their way from a file to a device.

use tokenmill_formats::{FormatError, WeightType};

/// Fills a buffer with whole rows from the given one on.
pub type ReadRows<'a> = dyn Fn(usize, &mut [u8]) -> Result<(), FormatError> + Sync + 'a;

/// A matrix, or a stack of `count` matrices of one shape.
pub struct MatrixSource<'a> {
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
    pub weight_type: WeightType,
    /// Rows are numbered through the stack, and one call stays within one matrix.
    pub read: &'a ReadRows<'a>,
}
