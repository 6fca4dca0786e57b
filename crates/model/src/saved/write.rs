//! Writing a state, straight into the caller's buffer.

use std::cmp::Reverse;

use tokenmill_backend::PAGE_TOKENS;

use super::{MAGIC, Run, Scope, Selection, StateError, VERSION};
use crate::{Context, PageKind, SequenceId};

/// Without a buffer it only counts.
struct Writer<'a> {
    out: Option<&'a mut [u8]>,
    len: usize,
}

impl Writer<'_> {
    fn next(&mut self, len: usize) -> Option<&mut [u8]> {
        self.len += len;
        Some(&mut self.out.as_mut()?[self.len - len..self.len])
    }

    fn bytes(&mut self, bytes: &[u8]) {
        if let Some(out) = self.next(bytes.len()) {
            out.copy_from_slice(bytes);
        }
    }

    fn number(&mut self, number: usize) {
        self.bytes(&(number as u32).to_le_bytes());
    }

    fn list(&mut self, items: &[i32]) {
        self.number(items.len());
        items.iter().for_each(|item| self.bytes(&item.to_le_bytes()));
    }
}

impl Context {
    /// Exactly what [`Self::save`] writes.
    pub fn saved_len(&mut self, selection: &Selection) -> Result<usize, StateError> {
        let mut counter = Writer { out: None, len: 0 };
        self.write(selection, &[0; 32], 0, &mut counter)?;
        Ok(counter.len + blake3::OUT_LEN)
    }

    /// Writes a state to the start of `out`, and gives its length. `model` is this one's
    /// [`super::model_identity`].
    pub fn save(
        &mut self,
        selection: &Selection,
        model: &[u8; 32],
        out: &mut [u8],
    ) -> Result<usize, StateError> {
        let len = self.saved_len(selection)?;
        let out = out.get_mut(..len).ok_or(StateError::Buffer(len))?;
        let (body, checksum) = out.split_at_mut(len - blake3::OUT_LEN);
        self.write(selection, model, len as u64, &mut Writer { out: Some(body), len: 0 })?;
        self.health()?;
        checksum.copy_from_slice(blake3::hash(body).as_bytes());
        Ok(len)
    }

    fn write(
        &mut self,
        selection: &Selection,
        model: &[u8; 32],
        len: u64,
        out: &mut Writer,
    ) -> Result<(), StateError> {
        out.bytes(MAGIC);
        out.bytes(&VERSION.to_le_bytes());
        out.bytes(&len.to_le_bytes());
        out.bytes(&(!len).to_le_bytes());
        out.bytes(model);
        out.list(&self.setup());
        out.number(selection.scope as usize);
        out.list(selection.tokens);
        out.number(selection.sequences.len());

        // The longest first, so that a parent has all that others share of its pages.
        let mut sequences = selection.sequences.clone();
        sequences.sort_by_key(|(_, _, positions)| Reverse(positions.len()));
        let ids: Vec<_> = sequences.iter().map(|&(_, id, _)| id).collect();
        for (index, (label, id, positions)) in sequences.into_iter().enumerate() {
            assert_eq!(positions.len(), self.memory().len(id), "each slot has a position");
            if self.memory().is_torn(id) {
                return Err(StateError::Torn);
            }
            let state = self.memory().state(id);
            let revocable = state.map_or(0, |(_, settled)| positions.len() - settled);
            let runs = [PageKind::Full, PageKind::Window]
                .map(|kind| self.run(kind, id, &ids[..index], selection.scope));
            out.bytes(&label.to_le_bytes());
            out.list(positions);
            out.number(revocable);
            for run in runs {
                [run.first, run.own, run.parent].into_iter().for_each(|it| out.number(it));
            }
            for layer in 0..self.layers().len() {
                match (self.layers()[layer].kind(), state) {
                    (PageKind::State, None) => {}
                    (PageKind::State, Some((page, _))) => self.export(layer, page, revocable, out),
                    (kind, _) => {
                        for slot in (runs[kind as usize].own..positions.len()).step_by(PAGE_TOKENS)
                        {
                            let (dropped, pages) = self.memory().pages(kind, id);
                            let page = pages[slot / PAGE_TOKENS - dropped];
                            self.export(layer, page, PAGE_TOKENS.min(positions.len() - slot), out);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn run(&mut self, kind: PageKind, id: SequenceId, earlier: &[SequenceId], scope: Scope) -> Run {
        let memory = &*self.memory();
        let (len, (dropped, pages)) = (memory.len(id), memory.pages(kind, id));
        let first = match (scope, kind) {
            _ if !memory.layout().has(kind) => len,
            (Scope::Partial, PageKind::Full) => len,
            (Scope::Partial, _) => dropped.max(memory.layout().first_kept_page(len)) * PAGE_TOKENS,
            _ => dropped * PAGE_TOKENS,
        };
        let shared = earlier.iter().enumerate().map(|(parent, &other)| {
            let (their_dropped, theirs) = memory.pages(kind, other);
            let theirs = dropped.checked_sub(their_dropped).and_then(|skip| theirs.get(skip..));
            let common = pages.iter().zip(theirs.unwrap_or(&[])).take_while(|(a, b)| a == b);
            Run { first, own: len.min(first + common.count() * PAGE_TOKENS), parent }
        });
        shared.max_by_key(|run| run.own).unwrap_or(Run { first, own: first, parent: 0 })
    }

    fn export(&mut self, layer: usize, page: crate::Page, rows: usize, out: &mut Writer) {
        if let Some(out) = out.next(self.layers()[layer].saved_bytes(self.cache_type, rows)) {
            self.export_rows(layer, page, rows, out);
        }
    }
}
