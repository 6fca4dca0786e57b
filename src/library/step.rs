//! The input and the output of one step.

use std::fmt;
use std::ops::Range;
use std::slice::ChunksExact;

use crate::Sequence;

/// The input of [`Context::step`](crate::Context::step): any number of tokens for each of any
/// number of sequences.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(super) tokens: Vec<u32>,
    pub(super) spans: Vec<Span>,
}

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub sequence: Sequence,
    pub tokens: Range<usize>,
    pub logit_rows: usize,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Continues `sequence` with `tokens`, and asks for the logits after each of the last
    /// `logit_rows` of them: 1 to choose the next token, or all to score a text. A batch takes
    /// each sequence once.
    pub fn push(&mut self, sequence: Sequence, tokens: &[u32], logit_rows: usize) -> &mut Self {
        let start = self.tokens.len();
        self.tokens.extend(tokens);
        self.spans.push(Span { sequence, tokens: start..self.tokens.len(), logit_rows });
        self
    }

    /// Empties the batch, and keeps its memory.
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.spans.clear();
    }
}

/// The output of a step. Each row has one logit for every token id.
#[derive(Clone, Copy)]
pub struct Logits<'a> {
    pub(super) values: &'a [f32],
    pub(super) spans: &'a [Span],
    pub(super) vocab_size: usize,
}

impl<'a> Logits<'a> {
    /// The row for the token that comes next in `sequence`, if the batch asked for any.
    pub fn last(&self, sequence: Sequence) -> Option<&'a [f32]> {
        self.chunks(sequence).next_back()
    }

    /// All the rows that the batch asked for in `sequence`, in order.
    pub fn rows(&self, sequence: Sequence) -> impl ExactSizeIterator<Item = &'a [f32]> + use<'a> {
        self.chunks(sequence)
    }

    fn chunks(&self, sequence: Sequence) -> ChunksExact<'a, f32> {
        let mut rest = self.values;
        let own = self.spans.iter().find_map(|span| {
            let own = rest.split_off(..span.logit_rows * self.vocab_size);
            own.filter(|_| span.sequence == sequence)
        });
        own.unwrap_or_default().chunks_exact(self.vocab_size)
    }
}

impl fmt::Debug for Logits<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rows = self.values.len() / self.vocab_size;
        f.debug_struct("Logits").field("rows", &rows).finish_non_exhaustive()
    }
}
