//! Moving a context's pages: to other pages, out, and back in.

use tokenmill_backend::{BackendError, Page};

use super::Context;
use crate::{LayerState, PageKind};

impl Context {
    /// What one page takes, over all the layers of its kind.
    pub fn page_bytes(&self, kind: PageKind) -> usize {
        self.footprint.page_bytes[kind as usize]
    }

    /// A page's contents in every layer, for a context with the same [`Self::fingerprint`].
    pub fn save_page(&mut self, kind: PageKind, page: Page) -> Result<Vec<u8>, BackendError> {
        self.make_copies();
        let mut bytes = vec![0; self.footprint.page_bytes[kind as usize]];
        let mut rest = &mut bytes[..];
        let caches = self.workspace.caches.iter().zip(&self.layers);
        for (cache, state) in caches.filter(|(_, state)| state.kind() == kind) {
            let layer;
            (layer, rest) = rest.split_at_mut(state.bytes(self.cache_type));
            self.workspace.executor.read_page(cache, page, layer);
        }
        self.health().map(|()| bytes)
    }

    /// Fills a page with what [`Self::save_page`] gave. False if the length is wrong.
    pub fn restore_page(&mut self, kind: PageKind, page: Page, mut bytes: &[u8]) -> bool {
        if bytes.len() != self.footprint.page_bytes[kind as usize] {
            return false;
        }
        self.make_copies();
        let caches = self.workspace.caches.iter_mut().zip(&self.layers);
        for (cache, state) in caches.filter(|(_, state)| state.kind() == kind) {
            let layer;
            (layer, bytes) = bytes.split_at(state.bytes(self.cache_type));
            self.workspace.executor.write_page(cache, page, layer);
        }
        true
    }

    /// What was copied out of a device that has failed means nothing.
    pub(crate) fn health(&self) -> Result<(), BackendError> {
        self.workspace.executor.health()
    }

    pub(crate) fn layers(&self) -> &[LayerState] {
        &self.layers
    }

    pub(crate) fn export_rows(&mut self, layer: usize, page: Page, rows: usize, out: &mut [u8]) {
        self.make_copies();
        self.workspace.executor.export_rows(&self.workspace.caches[layer], page, rows, out);
    }

    pub(crate) fn import_rows(&mut self, layer: usize, page: Page, rows: usize, bytes: &[u8]) {
        self.make_copies();
        self.workspace.executor.import_rows(&mut self.workspace.caches[layer], page, rows, bytes);
    }

    pub(crate) fn make_copies(&mut self) {
        for (kind, from, to) in self.memory.take_copies() {
            let caches = self.workspace.caches.iter_mut().zip(&self.layers);
            for (cache, _) in caches.filter(|(_, state)| state.kind() == kind) {
                self.workspace.executor.copy_page(cache, from, to);
            }
        }
    }
}
