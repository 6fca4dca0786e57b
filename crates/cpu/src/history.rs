//! The input rows that a recurrent state keeps: a few settled ones, and then the revocable ones.

use bytemuck::{cast_slice, cast_slice_mut};
use tokenmill_backend::{MAX_REVOCABLE, StateSpan};

use crate::rows::Rows;
use crate::slots::Slots;

pub(crate) struct History<'a> {
    pub input: &'a Rows,
    /// Settled rows that are kept.
    pub lead: usize,
    /// Where it lies in a slot, in floats.
    pub start: usize,
}

impl History<'_> {
    pub fn end(&self) -> usize {
        self.start + (self.lead + MAX_REVOCABLE) * self.input.width()
    }

    /// Counts through the settled rows, the kept revocable ones and then the span's own.
    pub fn row<'a>(&'a self, states: &'a Slots, span: &StateSpan, index: usize) -> &'a [f32] {
        let width = self.input.width();
        match index.checked_sub(self.lead + span.kept) {
            Some(own) => self.input.row(span.rows.start + own),
            None => &cast_slice(states.get(span.slot))[self.start + index * width..][..width],
        }
    }

    pub fn advance(&self, states: &mut Slots, span: &StateSpan) {
        let width = self.input.width();
        let stored = &mut cast_slice_mut(states.get_mut(span.slot))[self.start..self.end()];
        let first = span.kept + span.rows.len() - span.revocable;
        for (to, from) in (0..self.lead + span.revocable).zip(first..) {
            match from.checked_sub(self.lead + span.kept) {
                Some(own) => stored[to * width..][..width]
                    .copy_from_slice(self.input.row(span.rows.start + own)),
                None => stored.copy_within(from * width..(from + 1) * width, to * width),
            }
        }
    }
}

/// Checks the spans, and empties the states of new sequences.
pub(crate) fn begin(states: &mut Slots, spans: &[StateSpan]) {
    StateSpan::check(spans);
    spans.iter().filter(|span| span.is_new).for_each(|span| states.get_mut(span.slot).fill(0));
}

pub(crate) fn delay(input: &Rows, states: &mut Slots, spans: &[StateSpan], out: &mut Rows) {
    begin(states, spans);
    out.reshape(input.count(), input.width());
    let history = History { input, lead: 1, start: 0 };
    for span in spans {
        for (index, row) in (span.kept..).zip(span.rows.clone()) {
            out.row_mut(row).copy_from_slice(history.row(states, span, index));
        }
        history.advance(states, span);
    }
}
