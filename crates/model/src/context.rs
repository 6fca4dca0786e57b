//! The synchronous core: a model, its cache, and one step at a time.

mod head;

use std::sync::Arc;

use tokenmill_backend::{BackendError, CacheType, PAGE_TOKENS, Page, Span, StateSpan};

use crate::adapter::ActiveAdapters;
use crate::blocks::Workspace;
use crate::{Batch, Head, LayerState, Memory, Model, ModelInfo, NoRoom, Pooler, StepError};

pub struct Context {
    pub(crate) model: Arc<Model>,
    pub(crate) cache_type: CacheType,
    /// A page's size in each layer.
    page_bytes: Vec<usize>,
    memory: Memory,
    workspace: Workspace,
    states: Vec<f32>,
    /// Where the rows that give logits lie among the wanted ones.
    logit_rows: Vec<u32>,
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
        let caches = shapes.iter().map(|&state| match state {
            LayerState::Paged(shape) | LayerState::Windowed(shape, _) => {
                executor.cache(shape, cache_type, pages)
            }
            LayerState::Recurrent(shape) => executor.states(shape, 64),
        });
        let caches = caches.collect::<Result<_, _>>()?;
        Ok(Self {
            model,
            cache_type,
            page_bytes: shapes.iter().map(|shape| shape.bytes(cache_type)).collect(),
            memory: Memory::new(pages),
            workspace: Workspace::new(executor, caches),
            states: Vec::new(),
            logit_rows: Vec::new(),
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
        self.workspace.executor.adapters = ActiveAdapters::new(batch);
        self.model.architecture.forward(batch, &mut self.workspace);
        self.take_states(batch)?;
        let logits = if batch.logit_rows().is_empty() {
            &[]
        } else {
            self.model.architecture.embeddings().unembed(&mut self.workspace);
            self.workspace.executor.read(&self.workspace.logits)?
        };
        batch.spans().iter().for_each(|span| self.memory.advance(span.sequence, span.rows.len()));
        Ok(logits)
    }

    /// The states that the latest step was asked for, row after row.
    pub fn states(&mut self) -> Result<&[f32], StepError> {
        Ok(&self.states)
    }

    /// What gathers the states of `tokens` for `head`. The first `skipped` tokens are a prompt,
    /// which stays out of the pool if the model's files say so.
    pub fn pooler(&self, head: Head, tokens: &[u32], skipped: usize) -> Pooler {
        let width = self.model.info().hidden_size;
        match self.model.readout(head) {
            Some(readout) => readout.pooler(head, width, tokens, skipped),
            None => Pooler::new(head, &[], width, 0..tokens.len()),
        }
    }

    /// The embedding or the scores, not normalised, once `pooler` has had all its rows.
    pub fn finish(&mut self, pooler: &Pooler) -> Result<Vec<f32>, StepError> {
        let refuse = |problem: &str| Err(StepError::BadBatch(problem.into()));
        let Some(readout) = self.model.readout(pooler.head()) else {
            return refuse("the model has no such head");
        };
        if !pooler.is_complete() {
            return refuse("the pool has not had all its rows");
        }
        Ok(readout.apply(pooler.pooled(), &mut self.workspace)?)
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
        let ModelInfo { vocab_size, max_context, abilities, .. } = *self.model.info();
        if !abilities.generates && !batch.logit_rows().is_empty() {
            return refuse("the model gives no logits".into());
        }
        if let Some(token) = batch.tokens().iter().find(|&&token| token as usize >= vocab_size) {
            return refuse(format!("token id {token} is outside the vocabulary of {vocab_size}"));
        }
        if batch.adapted().iter().any(|rows| !rows.adapter.is_for(&self.model)) {
            return refuse("an adapter was loaded for another model".into());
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
            let is_whole = self.memory.len(span.sequence) == 0
                && batch.positions()[span.rows.clone()].first() == Some(&0);
            if abilities.is_encoder && !(is_whole && span.rows.len() <= max_context) {
                return refuse(format!(
                    "span {index} is not a whole input of 1 to {max_context} tokens"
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
                dropped_pages: 0,
            });
        }
        let Workspace { placement, window_placement, state_spans, .. } = &mut self.workspace;
        window_placement.spans.clone_from(&placement.spans);
        window_placement.pages.clone_from(&placement.pages);
        state_spans.clear();
        state_spans.extend(batch.spans().iter().map(|span| StateSpan {
            rows: span.rows.clone(),
            slot: span.sequence.0 as Page,
            is_new: memory.len(span.sequence) == 0,
            kept: 0,
            revocable: 0,
        }));
        Ok(())
    }

    /// Moves the states that are wanted as such out of the workspace, and leaves the others.
    fn take_states(&mut self, batch: &Batch) -> Result<(), BackendError> {
        self.states.clear();
        if batch.state_rows().is_empty() {
            return Ok(());
        }
        self.logit_rows.clear();
        let Workspace { executor, normed, .. } = &mut self.workspace;
        let states = executor.read(normed)?.chunks(self.model.info().hidden_size);
        let mut state_rows = batch.state_rows().iter().peekable();
        for (index, (row, state)) in batch.wanted_rows().iter().zip(states).enumerate() {
            match state_rows.next_if_eq(&row) {
                Some(_) => self.states.extend(state),
                None => self.logit_rows.push(index as u32),
            }
        }
        executor.keep_rows(normed, &self.logit_rows);
        Ok(())
    }

    fn make_copies(&mut self) {
        let Workspace { executor, caches, .. } = &mut self.workspace;
        for (from, to) in self.memory.take_copies() {
            caches.iter_mut().for_each(|cache| executor.copy_page(cache, from, to));
        }
    }
}
