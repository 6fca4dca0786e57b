//! The synchronous core: a model, its cache, and one step at a time.

mod head;
mod outputs;
mod pages;

use std::sync::Arc;

use tokenmill_backend::{Backend, BackendError, CacheType, PAGE_TOKENS, Span};

use crate::adapter::ActiveAdapters;
use crate::blocks::Workspace;
use crate::{
    Batch, Devices, Embedded, Footprint, Head, LayerState, Memory, Model, ModelInfo, NoRoom,
    PageKind, Part, Pooler, SequenceId, StepError,
};
use outputs::Outputs;

/// The recurrent states of a [`Context::new`].
const USUAL_STATES: usize = 16;

pub struct Context {
    pub(crate) model: Arc<Model>,
    pub(crate) cache_type: CacheType,
    layers: Vec<LayerState>,
    /// Which of those is the next-token head's.
    head_cache: Option<usize>,
    footprint: Footprint,
    memory: Memory,
    workspace: Workspace,
    outputs: Outputs,
}

impl Context {
    /// The cache holds `cache_tokens`, rounded up to whole pages, and takes memory only as it fills.
    pub fn new(
        model: Arc<Model>,
        cache_tokens: usize,
        cache_type: CacheType,
    ) -> Result<Self, BackendError> {
        let pages = cache_tokens.div_ceil(PAGE_TOKENS);
        Self::with_capacity(model, [pages, pages, USUAL_STATES], cache_type)
    }

    /// With so many pages of each kind, such as [`Footprint::capacity`] gives.
    pub fn with_capacity(
        model: Arc<Model>,
        capacity: [usize; 3],
        cache_type: CacheType,
    ) -> Result<Self, BackendError> {
        Self::whole(&model.devices.clone(), model, capacity, cache_type)
    }

    /// The same, computing on `backends`. Each must be able to read the weights of the one that
    /// has its place in the model's [`Devices`].
    pub fn across(
        backends: &[Arc<dyn Backend>],
        model: Arc<Model>,
        capacity: [usize; 3],
        cache_type: CacheType,
    ) -> Result<Self, BackendError> {
        Self::whole(&model.devices.with_backends(backends), model, capacity, cache_type)
    }

    fn whole(
        devices: &Devices,
        model: Arc<Model>,
        capacity: [usize; 3],
        cache_type: CacheType,
    ) -> Result<Self, BackendError> {
        let (layers, head_cache) = (model.caches(), model.architecture.head_cache());
        Ok(Self { head_cache, ..Self::with_layers(devices, model, &layers, capacity, cache_type)? })
    }

    fn with_layers(
        devices: &Devices,
        model: Arc<Model>,
        layers: &[(Part, LayerState)],
        capacity: [usize; 3],
        cache_type: CacheType,
    ) -> Result<Self, BackendError> {
        let capacity = capacity.map(|pages| pages.min(u32::MAX as usize));
        let (executor, caches) = devices.executor(layers, capacity, cache_type)?;
        let layers = Vec::from_iter(layers.iter().map(|&(_, state)| state));
        let footprint = Footprint::of(&layers, cache_type);
        Ok(Self {
            model,
            cache_type,
            layers,
            head_cache: None,
            footprint,
            memory: Memory::with_layout(footprint.layout, capacity),
            workspace: Workspace::new(executor, caches),
            outputs: Outputs::default(),
        })
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    /// Like [`Model::serve`], for this context alone. Call it before the first step.
    pub fn serve(&mut self, context: usize) {
        self.workspace.served = Some(context);
    }

    pub(crate) fn uses_long_rope(&self) -> bool {
        self.model.architecture.uses_long_rope(self.workspace.served)
    }

    /// How many rows the sequence has.
    pub fn len(&self, sequence: SequenceId) -> usize {
        self.memory.len(sequence)
    }

    /// Has later steps use at most so many of the back end's threads.
    pub fn limit_threads(&mut self, threads: usize) {
        self.workspace.executor.limit_threads(threads);
    }

    /// Appends the batch's rows to their sequences, and gives the logits of the wanted rows one
    /// after another. On an error no sequence has advanced, but one may be [`Memory::is_torn`].
    pub fn step(&mut self, batch: &Batch) -> Result<&[f32], StepError> {
        if self.is_for_head() {
            return Err(StepError::BadBatch("the context is for a next-token head".into()));
        }
        self.check(batch)?;
        self.place(batch)?;
        self.make_copies();
        self.workspace.executor.adapters = ActiveAdapters::new(batch);
        self.model.architecture.forward(batch, &mut self.workspace);
        let logits = self.outputs.read(&self.model, batch, &mut self.workspace)?;
        batch.spans().iter().for_each(|span| self.memory.advance(span.sequence, span.rows.len()));
        Ok(logits)
    }

    /// The states that the latest step was asked for, row after row.
    pub fn states(&mut self) -> Result<&[f32], StepError> {
        Ok(&self.outputs.states)
    }

    /// The logits that a step without adapters would have given for these final states.
    pub fn logits_of(&mut self, states: &[f32]) -> Result<&[f32], StepError> {
        let ModelInfo { hidden_size, abilities, .. } = *self.model.info();
        let work = &mut self.workspace;
        if !abilities.generates || states.is_empty() || !states.len().is_multiple_of(hidden_size) {
            return Err(StepError::BadBatch("the model gives no logits for these states".into()));
        }
        work.executor.adapters = Default::default();
        work.executor.write(states, hidden_size, &mut work.normed);
        self.model.architecture.embeddings().unembed(work);
        Ok(work.executor.read(&work.logits)?)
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
        self.check_media(batch).or_else(refuse)?;
        for (index, span) in batch.spans().iter().enumerate() {
            if !self.memory.contains(span.sequence) {
                return refuse(format!("span {index} continues a sequence that does not exist"));
            }
            if batch.spans()[..index].iter().any(|earlier| earlier.sequence == span.sequence) {
                return refuse(format!(
                    "span {index} continues the same sequence as an earlier one"
                ));
            }
            if self.memory.is_torn(span.sequence) {
                return refuse(format!("span {index} continues a state that a failed step left"));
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

    fn check_media(&self, batch: &Batch) -> Result<(), String> {
        let (architecture, info) = (&self.model.architecture, self.model.info());
        let Embedded { rows, width, problem, .. } = batch.embedded();
        if let Some(problem) = problem {
            return Err(problem.to_string());
        }
        if !architecture.has_axes() && batch.axes().iter().any(|&[t, y, x]| t != y || t != x) {
            return Err("the model's positions have only one axis".into());
        }
        let most = if info.abilities.is_encoder { 0 } else { 1 + architecture.max_stacked() };
        if !rows.is_empty() && !(1..=most).any(|parts| parts * info.hidden_size == *width) {
            return Err(format!("the model takes no embeddings of {width} values"));
        }
        Ok(())
    }

    /// Finds slots for every row, or for none.
    fn place(&mut self, batch: &Batch) -> Result<(), NoRoom> {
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
    fn place_pages(&mut self, batch: &Batch, ahead: usize) {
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
