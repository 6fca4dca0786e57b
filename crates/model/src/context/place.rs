//! Telling the back end where a step's rows go in the cache.

use tokenmill_backend::Span;

use super::Context;
use crate::blocks::Workspace;
use crate::{Batch, NoRoom, PageKind};

impl Context {
    /// Finds slots for every row, or for none.
    pub(super) fn place(&mut self, batch: &Batch) -> Result<(), NoRoom> {
        let (memory, spans) = (&mut self.memory, batch.spans());
        for (index, span) in spans.iter().enumerate() {
            if let Err(error) = memory.reserve(span.sequence, span.rows.len()) {
                spans[..index].iter().for_each(|earlier| memory.unreserve(earlier.sequence));
                return Err(error);
            }
        }
        self.place_pages(batch, 0);
        let Self { memory, workspace: Workspace { state_spans, .. }, .. } = self;
        state_spans.clear();
        state_spans
            .extend(spans.iter().flat_map(|it| memory.begin_state(it.sequence, it.rows.clone())));
        Ok(())
    }

    /// Each span's rows go to reserved slots, from `ahead` past its sequence's end.
    pub(super) fn place_pages(&mut self, batch: &Batch, ahead: usize) {
        let Workspace { placement, window_placement, .. } = &mut self.workspace;
        for (kind, placement) in [(PageKind::Full, placement), (PageKind::Window, window_placement)]
        {
            placement.spans.clear();
            placement.pages.clear();
            placement.mutual.clone_from(&batch.embedded().mutual);
            for span in batch.spans() {
                let (dropped_pages, pages) = self.memory.pages(kind, span.sequence);
                let first_page = placement.pages.len();
                placement.pages.extend(pages);
                placement.spans.push(Span {
                    rows: span.rows.clone(),
                    past: self.memory.len(span.sequence) + ahead,
                    pages: first_page..placement.pages.len(),
                    dropped_pages,
                });
            }
        }
    }
}
