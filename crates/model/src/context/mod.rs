//! The synchronous core: a model, its cache, and one step at a time.

mod check;
mod fingerprint;
mod head;
mod outputs;
mod pages;
mod place;
mod pooling;

use std::sync::Arc;

use tokenmill_backend::{Backend, BackendError, CacheType, PAGE_TOKENS};

use crate::adapter::ActiveAdapters;
use crate::blocks::Workspace;
use crate::{
    Batch, Devices, Footprint, LayerState, Memory, Model, ModelInfo, Part, SequenceId, StepError,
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
    /// For tests, which need no budget. The cache holds `cache_tokens`, rounded up to whole pages.
    pub fn new(
        model: Arc<Model>,
        cache_tokens: usize,
        cache_type: CacheType,
    ) -> Result<Self, BackendError> {
        let pages = cache_tokens.div_ceil(PAGE_TOKENS);
        Self::with_capacity(model, [pages, pages, USUAL_STATES], cache_type)
    }

    /// With so many pages of each kind, such as [`Footprint::capacity`] gives. On a CPU they take
    /// memory only as they fill.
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
        let mut workspace = Workspace::new(executor, caches);
        workspace.served = model.served;
        Ok(Self {
            model,
            cache_type,
            layers,
            head_cache: None,
            footprint,
            memory: Memory::with_layout(footprint.layout, capacity),
            workspace,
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
}
