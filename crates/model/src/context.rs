//! The synchronous core: a model, its cache, and one step at a time.

use std::sync::Arc;

use tokenmill_backend::{BackendError, CacheType, PAGE_TOKENS, Page, Span};

use crate::blocks::Workspace;
use crate::{Batch, Memory, Model, NoRoom, StepError};

pub struct Context {
    pub(crate) model: Arc<Model>,
    pub(crate) cache_type: CacheType,
    /// A page's size in each layer.
    page_bytes: Vec<usize>,
    memory: Memory,
    workspace: Workspace,
}

impl Context {
    /// The cache holds `cache_tokens`, rounded up to whole pages, and takes memory only as it fills.
    pub fn new(
        model: Arc<Model>,
        cache_tokens: usize,
        cache_type: CacheType,
    ) -> Result<Self, BackendError> {
        let pages = cache_tokens.div_ceil(PAGE_TOKENS).min(u32::MAX as usize);
        let mut executor = model.backend.executor();
        let shapes = model.architecture.caches();
        let caches = shapes.iter().map(|&shape| executor.cache(shape, cache_type, pages));
        let caches = caches.collect::<Result<_, _>>()?;
        Ok(Self {
            model,
            cache_type,
            page_bytes: shapes.iter().map(|shape| shape.page_bytes(cache_type)).collect(),
            memory: Memory::new(pages),
            workspace: Workspace::new(executor, caches),
        })
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    /// Appends the batch's rows to their sequences, and gives the logits of the wanted rows one
    /// after another. On an error no sequence has advanced.
    pub fn step(&mut self, batch: &Batch) -> Result<&[f32], StepError> {
        self.check(batch)?;
        self.place(batch)?;
        self.make_copies();
        self.model.architecture.forward(batch, &mut self.workspace);
        let logits = self.workspace.executor.read(&self.workspace.logits)?;
        batch.spans().iter().for_each(|span| self.memory.advance(span.sequence, span.rows.len()));
        Ok(logits)
    }

    /// A page's contents in every layer, for a context with the same [`Self::fingerprint`].
    pub fn save_page(&mut self, page: Page) -> Vec<u8> {
        self.make_copies();
        let mut bytes = vec![0; self.page_bytes.iter().sum()];
        let mut rest = &mut bytes[..];
        for (cache, &len) in self.workspace.caches.iter().zip(&self.page_bytes) {
            let layer;
            (layer, rest) = rest.split_at_mut(len);
            self.workspace.executor.read_page(cache, page, layer);
        }
        bytes
    }

    /// Fills a reserved page with what [`Self::save_page`] gave. False if the length is wrong.
    pub fn restore_page(&mut self, page: Page, mut bytes: &[u8]) -> bool {
        if bytes.len() != self.page_bytes.iter().sum::<usize>() {
            return false;
        }
        self.make_copies();
        for (cache, &len) in self.workspace.caches.iter_mut().zip(&self.page_bytes) {
            let layer;
            (layer, bytes) = bytes.split_at(len);
            self.workspace.executor.write_page(cache, page, layer);
        }
        true
    }

    fn check(&self, batch: &Batch) -> Result<(), StepError> {
        let refuse = |problem: String| Err(StepError::BadBatch(problem));
        let vocab_size = self.model.info().vocab_size;
        if let Some(token) = batch.tokens().iter().find(|&&token| token as usize >= vocab_size) {
            return refuse(format!("token id {token} is outside the vocabulary of {vocab_size}"));
        }
        for (index, span) in batch.spans().iter().enumerate() {
            if !self.memory.contains(span.sequence) {
                return refuse(format!("span {index} continues a sequence that does not exist"));
            }
            if batch.spans()[..index].iter().any(|earlier| earlier.sequence == span.sequence) {
                return refuse(format!(
                    "span {index} continues the same sequence as an earlier one"
                ));
            }
        }
        Ok(())
    }

    /// Finds slots for every row, or for none.
    fn place(&mut self, batch: &Batch) -> Result<(), NoRoom> {
        let (memory, placement) = (&mut self.memory, &mut self.workspace.placement);
        placement.spans.clear();
        placement.pages.clear();
        for (index, span) in batch.spans().iter().enumerate() {
            if let Err(error) = memory.reserve(span.sequence, span.rows.len()) {
                for earlier in &batch.spans()[..index] {
                    memory.truncate(earlier.sequence, memory.len(earlier.sequence));
                }
                return Err(error);
            }
            let first_page = placement.pages.len();
            placement.pages.extend(memory.page_table(span.sequence));
            placement.spans.push(Span {
                rows: span.rows.clone(),
                past: memory.len(span.sequence),
                pages: first_page..placement.pages.len(),
            });
        }
        Ok(())
    }

    fn make_copies(&mut self) {
        let Workspace { executor, caches, .. } = &mut self.workspace;
        for (from, to) in self.memory.take_copies() {
            caches.iter_mut().for_each(|cache| executor.copy_page(cache, from, to));
        }
    }
}
