//! The input of one step: rows of several sequences, prefill and decode alike.

use std::ops::Range;

use crate::SequenceId;

/// Consecutive rows that continue one sequence.
#[derive(Clone, Debug)]
pub struct BatchSpan {
    pub sequence: SequenceId,
    pub rows: Range<usize>,
}

#[derive(Default)]
pub struct Batch {
    tokens: Vec<u32>,
    positions: Vec<u32>,
    spans: Vec<BatchSpan>,
    logit_rows: Vec<u32>,
}

impl Batch {
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.positions.clear();
        self.spans.clear();
        self.logit_rows.clear();
    }

    /// Continues `sequence` with `tokens` from `position` on, asking for the logits of the last
    /// `logits` of them. A batch takes each sequence once.
    pub fn push<'a>(
        &mut self,
        sequence: SequenceId,
        position: usize,
        tokens: impl IntoIterator<Item = &'a u32>,
        logits: usize,
    ) {
        let first = self.tokens.len();
        self.tokens.extend(tokens);
        let rows = first..self.tokens.len();
        self.positions.extend((position as u32..).take(rows.len()));
        self.logit_rows.extend((rows.end - logits.min(rows.len())) as u32..rows.end as u32);
        self.spans.push(BatchSpan { sequence, rows });
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// What each row is rotated by, which need not be its slot in the cache.
    pub fn positions(&self) -> &[u32] {
        &self.positions
    }

    pub fn spans(&self) -> &[BatchSpan] {
        &self.spans
    }

    /// The rows whose logits are wanted, ascending.
    pub fn logit_rows(&self) -> &[u32] {
        &self.logit_rows
    }
}
