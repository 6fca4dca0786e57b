//! Encoded media in a prompt.

use std::ops::Range;
use std::sync::Arc;

/// Consecutive rows of a prompt that have embeddings. Their tokens are only placeholders.
#[derive(Clone, Debug)]
pub struct MediaSpan {
    /// The index of its first row in the prompt.
    pub start: usize,
    pub len: usize,
    /// Each is an embedding, and then one as wide to add after each of the first few layers.
    pub rows: Arc<[f32]>,
    /// How many rows and columns of a picture they are, for a model with M-RoPE.
    pub grid: Option<[usize; 2]>,
    /// If not, its rows all see each other, and so are computed in one step.
    pub is_causal: bool,
    /// Differs between any two spans whose `rows` could. Caches go by it alone.
    pub digest: [u8; 32],
}

impl MediaSpan {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// How far it moves the position on: a grid, by its longest side.
    pub fn advance(&self) -> usize {
        self.grid.map_or(self.len, |[rows, columns]| rows.max(columns))
    }

    /// Time, height and width of one of its rows, if it starts at position `first`.
    pub fn position(&self, first: usize, row: usize) -> [u32; 3] {
        let offsets = self.grid.map_or([row; 3], |[_, columns]| [0, row / columns, row % columns]);
        offsets.map(|offset| (first + offset) as u32)
    }

    /// What is wrong with these spans, for a prompt of `len` tokens.
    pub fn check(spans: &[Self], len: usize) -> Result<(), &'static str> {
        let mut free = 0;
        for span in spans {
            if span.start < free || span.len > len.saturating_sub(span.start) {
                return Err("media must lie within the prompt, in order and apart");
            }
            if span.rows.is_empty() || !span.rows.len().is_multiple_of(span.len) {
                return Err("media must have one embedding for each of its rows");
            }
            if span.grid.is_some_and(|[rows, columns]| rows.checked_mul(columns) != Some(span.len))
            {
                return Err("a grid must have one cell for each row of its media");
            }
            free = span.range().end;
        }
        Ok(())
    }
}
