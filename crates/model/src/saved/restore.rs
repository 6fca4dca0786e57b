//! Turning a checked state into sequences.

use std::collections::{BTreeMap, BTreeSet};

use tokenmill_backend::{PAGE_TOKENS, Page};

use super::{Saved, Scope, StateError};
use crate::{Context, PageKind, Prefix, SequenceId};

/// A page of the state: the sequence that has its rows, and its index there.
type Source = (usize, usize);

impl Context {
    /// Gives a new sequence for each one in `saved`, and empties `replaced`, whose room it may use.
    /// A partial state takes its full pages from the first of those. An error changes nothing.
    pub fn restore(
        &mut self,
        saved: &Saved,
        replaced: &[SequenceId],
    ) -> Result<Vec<SequenceId>, StateError> {
        let has_full_layers = self.layers().iter().any(|layer| layer.kind() == PageKind::Full);
        let mut sources = PageKind::ALL.map(|kind| self.sources(saved, kind));
        let mut inherited = Vec::new();
        if saved.scope == Scope::Partial && has_full_layers {
            let (memory, len) = (self.memory(), saved.sequences[0].positions.len());
            let base = replaced.first().filter(|&&id| memory.len(id) >= len);
            let base = *base.ok_or(StateError::NoPrefix(len))?;
            inherited.extend(&memory.page_table(base)[..len.div_ceil(PAGE_TOKENS)]);
            sources[PageKind::Full as usize][0].clear();
        }
        let distinct = sources.each_ref().map(|it| BTreeSet::from_iter(it.concat()));
        let memory = self.memory();
        let lacks =
            |kind: PageKind| distinct[kind as usize].len() > memory.free_without(kind, replaced);
        if PageKind::ALL.into_iter().any(lacks) {
            return Err(StateError::NoRoom);
        }

        // Every new page is kept until a sequence holds it.
        let full = memory.pool_mut(PageKind::Full);
        let borrowed: Vec<Page> =
            inherited.iter().copied().filter(|&it| !full.is_kept(it)).collect();
        borrowed.iter().for_each(|&page| full.keep(page));
        replaced.iter().for_each(|&id| memory.clear(id));
        let written = PageKind::ALL.map(|kind| {
            let sources = distinct[kind as usize].iter();
            BTreeMap::from_iter(sources.map(|&source| (source, self.fill(saved, kind, source))))
        });
        let memory = self.memory();
        let ids = saved.sequences.iter().enumerate().map(|(index, sequence)| {
            let mut pages = [0, 1, 2].map(|kind| {
                Vec::from_iter(sources[kind][index].iter().map(|source| written[kind][source]))
            });
            pages[PageKind::Full as usize].extend(&inherited);
            let len = sequence.positions.len();
            let settled = if memory.layout().is_recurrent { len - sequence.revocable } else { 0 };
            memory.resume(Prefix { len, pages, settled })
        });
        let ids = ids.collect();
        borrowed.into_iter().for_each(|page| memory.pool_mut(PageKind::Full).discard(page));
        for (kind, pages) in PageKind::ALL.into_iter().zip(written) {
            pages.into_values().for_each(|page| memory.pool_mut(kind).discard(page));
        }
        Ok(ids)
    }

    /// The pages of a kind that each saved sequence gets.
    fn sources(&mut self, saved: &Saved, kind: PageKind) -> Vec<Vec<Source>> {
        let (layout, keeps_windows) = (self.memory().layout(), self.memory().keeps_windows());
        let owner = |mut owner: usize, index: usize| {
            while let Some(run) = saved.sequences[owner].runs.get(kind as usize)
                && (run.first..run.own).contains(&(index * PAGE_TOKENS))
            {
                owner = run.parent;
            }
            (owner, index)
        };
        let sequences = saved.sequences.iter().enumerate().map(|(own, sequence)| {
            let (len, [_, window]) = (sequence.positions.len(), sequence.runs);
            let (first, end) = (window.first / PAGE_TOKENS, len.div_ceil(PAGE_TOKENS));
            let indices = match kind {
                _ if !layout.has(kind) => 0..0,
                PageKind::Full => 0..end,
                PageKind::Window if keeps_windows => first..end,
                PageKind::Window => first.max(layout.first_kept_page(len))..end,
                PageKind::State => 0..len.min(1),
            };
            indices.map(|index| owner(own, index)).collect()
        });
        sequences.collect()
    }

    /// A new, kept page with the saved contents.
    fn fill(&mut self, saved: &Saved, kind: PageKind, (owner, index): Source) -> Page {
        let (sequence, slot) = (&saved.sequences[owner], index * PAGE_TOKENS);
        let slots = PAGE_TOKENS.min(sequence.positions.len() - slot);
        let page = self.memory().pool_mut(kind).keep_new(slots).expect("the room was counted");
        for (layer, bytes) in sequence.layers.iter().enumerate() {
            let state = self.layers()[layer];
            if state.kind() == kind && kind == PageKind::State {
                self.import_rows(layer, page, sequence.revocable, bytes);
            } else if state.kind() == kind {
                let [start, len] = [slot - sequence.runs[kind as usize].own, slots]
                    .map(|rows| state.saved_bytes(self.cache_type, rows));
                self.import_rows(layer, page, slots, &bytes[start..][..len]);
            }
        }
        page
    }
}
