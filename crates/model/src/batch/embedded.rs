//! Rows that carry an embedding, or lie at a position on three axes.

use std::ops::Range;

use super::Batch;
use crate::MediaSpan;

#[derive(Default)]
pub struct Embedded {
    /// Ascending.
    pub rows: Vec<u32>,
    pub values: Vec<f32>,
    pub width: usize,
    /// Rows that all see each other. Ascending.
    pub mutual: Vec<Range<usize>>,
}

impl Embedded {
    pub(super) fn clear(&mut self) {
        self.rows.clear();
        self.values.clear();
        self.mutual.clear();
    }
}

impl Batch {
    /// Gives the latest span the embeddings and positions that follow from all the `media` of its
    /// sequence. It must have been pushed at its index there.
    pub fn add_media(&mut self, media: &[MediaSpan]) {
        let rows = self.latest_rows();
        let Some(&first) = self.positions.get(rows.start) else { return };
        let (first, end) = (first as usize, first as usize + rows.len());
        if let Err(problem) = MediaSpan::check(media, usize::MAX) {
            self.problem = Some(problem);
            return;
        }
        for span in media.iter().filter(|span| span.start < end && first < span.range().end) {
            let own = first.max(span.start) - span.start..span.len.min(end - span.start);
            if !span.is_causal && own.len() < span.len {
                self.problem = Some("rows that see each other must come in one step");
            }
            let width = span.rows.len() / span.len;
            let values = &span.rows[own.start * width..own.end * width];
            self.set_embeddings(span.start + own.start - first, values, width, span.is_causal);
        }
        let (mut spans, mut saved) = (media.iter().peekable(), 0);
        self.set_axes((first..end).map(|index| {
            while let Some(passed) = spans.next_if(|span| span.range().end <= index) {
                saved += passed.len - passed.advance();
            }
            match spans.peek().filter(|span| span.start <= index) {
                Some(span) => span.position(span.start - saved, index - span.start),
                None => [(index - saved) as u32; 3],
            }
        }));
    }

    /// Has rows of the latest span, from its row `offset` on, take `values` and not their tokens'
    /// embeddings. Calls go in the order of the rows.
    pub fn set_embeddings(&mut self, offset: usize, values: &[f32], width: usize, is_causal: bool) {
        let (span, embedded) = (self.latest_rows(), &mut self.embedded);
        let (start, count) = (span.start.saturating_add(offset), values.len() / width.max(1));
        let is_even = embedded.rows.is_empty() || embedded.width == width;
        if !is_even || count * width != values.len() {
            self.problem = Some("embeddings must all be of one width");
        } else if start.saturating_add(count) > span.end
            || embedded.rows.last().is_some_and(|&last| last as usize >= start)
        {
            self.problem = Some("embeddings must lie within their span, in order and apart");
        } else {
            embedded.width = width;
            embedded.values.extend(values);
            embedded.rows.extend(start as u32..(start + count) as u32);
            embedded.mutual.extend((!is_causal).then_some(start..start + count));
        }
    }

    /// Has all rows of the latest span see each other.
    pub fn set_mutual(&mut self) {
        let span = self.latest_rows();
        self.embedded.mutual.retain(|run| run.end <= span.start);
        self.embedded.mutual.push(span);
    }

    /// Has the latest span's rows rotate by these positions: time, height and width.
    pub fn set_axes(&mut self, positions: impl IntoIterator<Item = [u32; 3]>) {
        let rows = self.latest_rows();
        self.axes[rows].iter_mut().zip(positions).for_each(|(axes, position)| *axes = position);
    }

    pub fn embedded(&self) -> &Embedded {
        &self.embedded
    }

    /// What each row is rotated by, which need not be its slot in the cache.
    pub fn axes(&self) -> &[[u32; 3]] {
        &self.axes
    }
}
