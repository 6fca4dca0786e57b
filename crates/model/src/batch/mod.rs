//! The input of one step: rows of several sequences, prefill and decode alike.

mod embedded;

use std::ops::Range;
use std::sync::Arc;

use crate::adapter::Adapted;
use crate::{Adapter, SequenceId};
pub use embedded::Embedded;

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
    axes: Vec<[u32; 3]>,
    embedded: Embedded,
    segments: Vec<u32>,
    spans: Vec<BatchSpan>,
    logit_rows: Vec<u32>,
    state_rows: Vec<u32>,
    wanted_rows: Vec<u32>,
    adapted: Vec<Adapted>,
    problem: Option<&'static str>,
}

impl Batch {
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.positions.clear();
        self.axes.clear();
        self.embedded.clear();
        self.segments.clear();
        self.spans.clear();
        self.logit_rows.clear();
        self.state_rows.clear();
        self.wanted_rows.clear();
        self.adapted.clear();
        self.problem = None;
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
        let wanted = self.extend(sequence, position, tokens, logits, None);
        self.logit_rows.extend(wanted);
    }

    /// Like [`Self::push`], but asks for the final hidden states of the last `states` rows and no
    /// logits. Token type 1 starts at position `second_segment`. An encoder takes a whole input.
    pub fn push_pooled<'a>(
        &mut self,
        sequence: SequenceId,
        position: usize,
        tokens: impl IntoIterator<Item = &'a u32>,
        states: usize,
        second_segment: Option<usize>,
    ) {
        let wanted = self.extend(sequence, position, tokens, states, second_segment);
        self.state_rows.extend(wanted);
    }

    /// Asks for the logits of one row of the latest span, or else for its final state. Calls go in
    /// the order of the rows, on a span that was pushed with nothing wanted.
    pub fn want(&mut self, offset: usize, logits: bool) {
        let span = self.latest_rows();
        let row = span.start.saturating_add(offset);
        if row >= span.end || self.wanted_rows.last().is_some_and(|&last| last as usize >= row) {
            self.problem = Some("wanted rows must lie within their span, in order");
            return;
        }
        self.wanted_rows.push(row as u32);
        if logits { &mut self.logit_rows } else { &mut self.state_rows }.push(row as u32);
    }

    /// Adds `adapter` times `scale` to the latest span's rows from position `start` on. A span may
    /// have several adapters, each once.
    pub fn adapt(&mut self, adapter: &Arc<Adapter>, scale: f32, start: usize) {
        // A row's terms are summed in this order, which must not depend on the other spans.
        let order =
            |it: &Arc<Adapter>, scale: f32| (*it.digest(), scale.to_bits(), Arc::as_ptr(it));
        let own = order(adapter, scale);
        let found = self.adapted.binary_search_by_key(&own, |it| order(&it.adapter, it.scale));
        let place = found.unwrap_or_else(|place| {
            self.adapted.insert(place, Adapted { adapter: adapter.clone(), scale, rows: vec![] });
            place
        });
        let rows = self.latest_rows().filter(|&row| self.positions[row] as usize >= start);
        self.adapted[place].rows.extend(rows.map(|row| row as u32));
    }

    /// What was wrong with a call that built it, which the step then reports.
    pub fn problem(&self) -> Option<&'static str> {
        self.problem
    }

    pub(crate) fn adapted(&self) -> &[Adapted] {
        &self.adapted
    }

    fn latest_rows(&self) -> Range<usize> {
        self.spans.last().map(|span| span.rows.clone()).unwrap_or_default()
    }

    fn extend<'a>(
        &mut self,
        sequence: SequenceId,
        position: usize,
        tokens: impl IntoIterator<Item = &'a u32>,
        wanted: usize,
        second_segment: Option<usize>,
    ) -> Range<u32> {
        let first = self.tokens.len();
        self.tokens.extend(tokens);
        let rows = first..self.tokens.len();
        self.positions.extend((position as u32..).take(rows.len()));
        self.axes.extend(self.positions[first..].iter().map(|&position| [position; 3]));
        let segment = |position| u32::from(second_segment.is_some_and(|start| position >= start));
        self.segments.extend((position..).take(rows.len()).map(segment));
        let wanted = (rows.end - wanted.min(rows.len())) as u32..rows.end as u32;
        self.wanted_rows.extend(wanted.clone());
        self.spans.push(BatchSpan { sequence, rows });
        wanted
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Where each row was pushed, which need not be its slot in the cache.
    pub fn positions(&self) -> &[u32] {
        &self.positions
    }

    /// Each row's token type: 1 in the second text of a pair, and otherwise 0.
    pub fn segments(&self) -> &[u32] {
        &self.segments
    }

    pub fn spans(&self) -> &[BatchSpan] {
        &self.spans
    }

    /// The rows whose logits are wanted, ascending.
    pub fn logit_rows(&self) -> &[u32] {
        &self.logit_rows
    }

    /// The rows whose final hidden states are wanted, ascending.
    pub fn state_rows(&self) -> &[u32] {
        &self.state_rows
    }

    /// The rows of either kind, ascending.
    pub(crate) fn wanted_rows(&self) -> &[u32] {
        &self.wanted_rows
    }
}
