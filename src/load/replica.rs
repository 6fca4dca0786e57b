//! Which weights each replica reads, and making its core: at the start and after every failure.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::Result;
use tokenmill_engine::EngineOptions;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{CacheType, Context, Footprint, Model};

use super::processor::Device;
use crate::budget::Budget;
use crate::draft::Draft;

/// One copy of what a step reads all of.
pub(super) struct Weights {
    pub home: Device,
    pub model: Model,
    pub draft: Option<Draft>,
}

impl Weights {
    pub fn load_copy(
        &self,
        home: &Device,
        files: &Checkpoint,
        draft_files: Option<&Checkpoint>,
    ) -> Result<Self> {
        home.near(|backend| {
            let model = self.model.load_copy(files, Arc::clone(&backend))?;
            let draft = self.draft.as_ref().map(|draft| draft.load_copy(draft_files, backend));
            Ok(Self { home: home.clone(), model, draft: draft.transpose()? })
        })
    }

    fn models(&self) -> impl Iterator<Item = &Model> {
        iter::once(&self.model).chain(self.draft.iter().flat_map(|draft| draft.model.as_deref()))
    }

    pub fn bytes(&self) -> u64 {
        self.models().map(|model| model.info().weight_bytes as u64).sum()
    }

    /// Of the model's cache and the draft model's.
    pub fn footprints(&self, cache_type: CacheType) -> [Footprint; 2] {
        let mut footprints = self.models().map(|model| model.footprint(cache_type));
        [(); 2].map(|()| footprints.next().unwrap_or_default())
    }

    /// A replica on each device, with the copy that is near it or else the first.
    pub fn hand_out(copies: Vec<Self>, devices: &[Device], context: usize) -> Vec<Replica> {
        let copies = Vec::from_iter(copies.into_iter().map(|Self { home, mut model, draft }| {
            model.serve(context);
            (home, Arc::new(model), draft)
        }));
        let replica = |device: &Device| {
            let near = copies.iter().find(|(home, ..)| home.shares_memory_with(device));
            let (_, model, draft) = near.unwrap_or(&copies[0]).clone();
            Replica { device: device.clone(), model, draft, has_started: AtomicBool::new(false) }
        };
        devices.iter().map(replica).collect()
    }
}

pub(super) struct Replica {
    pub device: Device,
    pub model: Arc<Model>,
    pub draft: Option<Draft>,
    has_started: AtomicBool,
}

impl Replica {
    /// A core with an empty cache, for the calling thread to step.
    pub fn start(
        &self,
        budget: &Budget,
        cache_type: CacheType,
    ) -> Result<(Context, EngineOptions)> {
        let pulse = Arc::<AtomicU64>::default();
        let backend = self.device.enter(self.has_started.swap(true, Relaxed), Arc::clone(&pulse));
        let context = |model: &Arc<Model>| {
            let capacity = budget.capacity(model.footprint(cache_type));
            Ok(Context::on(&*backend, Arc::clone(model), capacity, cache_type)?)
        };
        let options = EngineOptions {
            context: budget.context,
            drafting: self.draft.as_ref().map(|draft| draft.start(context)).transpose()?,
            pulse: Some(pulse),
            ..Default::default()
        };
        Ok((context(&self.model)?, options))
    }
}
