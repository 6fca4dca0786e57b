//! One copy of a model's weights, and loading it again when its GPU is lost.

use std::iter;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use tokenmill_devices::Site;
use tokenmill_formats::Checkpoint;
use tokenmill_model::{Adapter, Backend, CacheType, Devices, Footprint, LoadOptions, Model, Tower};

use super::draft::Draft;
use super::processor::Cores;
use super::weights::ensure_fit;
use crate::terminal::warn;

/// Where a copy lies: on a site's GPUs, if any, and else in the memory near some cores.
#[derive(Clone)]
pub(super) struct Place {
    pub cores: Cores,
    pub site: Option<Site>,
}

impl Place {
    /// `work` gets the devices for the model, and the one for a draft model or a tower.
    pub fn load<T: Send>(&self, work: impl FnOnce(Devices, Arc<dyn Backend>) -> T + Send) -> T {
        self.cores.near(|cpu| match &self.site {
            Some(site) => work(site.devices(cpu), site.first()),
            None => work(Arc::clone(&cpu).into(), cpu),
        })
    }
}

/// All that is computed with.
pub(super) struct Weights {
    pub place: Place,
    pub model: Arc<Model>,
    pub draft: Option<Draft>,
    pub adapters: Vec<Arc<Adapter>>,
    /// Only the first copy has one.
    pub tower: Option<Arc<Tower>>,
}

impl Weights {
    fn models(&self) -> impl Iterator<Item = &Model> {
        iter::once(&*self.model).chain(self.draft.iter().flat_map(|draft| draft.model.as_deref()))
    }

    pub fn bytes(&self) -> u64 {
        let models = self.models().map(|model| model.info().weight_bytes);
        let adapters = self.adapters.iter().map(|adapter| adapter.weight_bytes());
        let tower = self.tower.iter().map(|tower| tower.info().weight_bytes);
        models.chain(adapters).chain(tower).sum::<usize>() as u64
    }

    /// Of the model's cache and the draft model's.
    pub fn footprints(&self, cache_type: CacheType) -> [Footprint; 2] {
        let mut footprints = self.models().map(|model| model.footprint(cache_type));
        [(); 2].map(|()| footprints.next().unwrap_or_default())
    }

    pub fn serve(&mut self, context: usize) {
        Arc::get_mut(&mut self.model).expect("the model is not yet shared").serve(context);
    }

    /// Equal for two copies that compute the same pages.
    pub fn identity(&self) -> Option<String> {
        self.place.site.as_ref().map(Site::identity)
    }
}

/// The open files from which further copies are loaded, once the first has shown them to be sound.
pub(super) struct Recipe {
    pub model: Arc<Checkpoint>,
    pub options: LoadOptions,
    /// With no model, which comes from `draft_model`.
    pub draft: Option<Draft>,
    pub draft_model: Option<Arc<Checkpoint>>,
    pub adapters: Vec<Arc<Checkpoint>>,
    pub mmproj: Option<Arc<Checkpoint>>,
}

impl Recipe {
    pub fn load(&self, place: Place, with_tower: bool) -> Result<Weights> {
        place.clone().load(|devices, whole| {
            let model = Model::load(&self.model, devices, &self.options)?;
            let draft_model = self.draft_model.as_ref();
            let draft_model = draft_model.map(|it| Model::load(it, whole.clone(), &self.options));
            let draft_model = draft_model.transpose()?.map(Arc::new);
            let adapters = self.adapters.iter().map(|it| Adapter::load(&model, it).map(Arc::new));
            let tower_files = self.mmproj.as_ref().unwrap_or(&self.model);
            let tower = with_tower.then(|| Tower::load(tower_files, whole, &self.options));
            Ok(Weights {
                place,
                draft: self.draft.as_ref().map(|draft| draft.with_model(draft_model)),
                adapters: adapters.collect::<Result<_, _>>()?,
                tower: tower.transpose()?.flatten().map(Arc::new),
                model: Arc::new(model),
            })
        })
    }
}

/// The copy that some replicas share.
pub(super) struct Home {
    state: Mutex<State>,
    /// `None` for a copy that began on the CPU, and so cannot be lost.
    recovery: Option<Recovery>,
}

struct State {
    place: Place,
    /// `None` from a loss until they have been loaded again.
    weights: Option<Arc<Weights>>,
}

struct Recovery {
    recipe: Arc<Recipe>,
    may_fall_back: bool,
    has_tower: bool,
    context: usize,
    bytes: u64,
}

impl Home {
    pub fn new(
        mut weights: Weights,
        context: usize,
        recipe: &Arc<Recipe>,
        may_fall_back: bool,
    ) -> Self {
        weights.serve(context);
        let (has_tower, bytes, place) =
            (weights.tower.is_some(), weights.bytes(), weights.place.clone());
        let recovery =
            |_| Recovery { recipe: Arc::clone(recipe), may_fall_back, has_tower, context, bytes };
        let recovery = place.site.as_ref().map(recovery);
        Self { state: Mutex::new(State { place, weights: Some(Arc::new(weights)) }), recovery }
    }

    /// The weights on working devices. After a loss, this takes as long as loading them did.
    pub fn weights(&self) -> Result<Arc<Weights>> {
        let mut state = self.lock();
        if let Some(Err(cause)) = state.place.site.as_ref().map(Site::health) {
            self.leave(&mut state, &cause);
        }
        if let Some(weights) = &state.weights {
            return Ok(Arc::clone(weights));
        }
        let Recovery { recipe, has_tower, context, bytes, .. } =
            self.recovery.as_ref().expect("only a GPU's weights are ever dropped");
        match (&mut state.place.site, tokenmill_platform::available_memory()) {
            (Some(site), _) => *site = site.reopened()?,
            (None, Some(free)) => ensure_fit(|_| *bytes, free)?,
            (None, None) => {}
        }
        let weights = recipe.load(state.place.clone(), *has_tower);
        let mut weights = weights.context("cannot load the weights again")?;
        weights.serve(*context);
        Ok(Arc::clone(state.weights.insert(Arc::new(weights))))
    }

    /// Gives up GPUs that have too little memory. False if the CPU cannot, or does already, stand in.
    pub fn fall_back(&self, cause: &dyn std::fmt::Display) -> bool {
        let mut state = self.lock();
        let may = state.place.site.as_ref().is_some_and(|site| self.cpu_can_replace(site));
        if may {
            self.leave(&mut state, cause);
        }
        may
    }

    /// Whether it began on GPUs.
    pub fn can_move(&self) -> bool {
        self.recovery.is_some()
    }

    /// There is no way back from the CPU, so it must have room for the weights.
    fn cpu_can_replace(&self, site: &Site) -> bool {
        self.recovery.iter().any(|it| it.may_fall_back)
            && tokenmill_platform::available_memory().is_none_or(|free| site.bytes_apart() <= free)
    }

    fn leave(&self, state: &mut State, cause: &dyn std::fmt::Display) {
        let (Some(site), Some(_)) = (&state.place.site, state.weights.take()) else { return };
        if self.cpu_can_replace(site) {
            warn(format_args!("the CPU takes over from {site}: {cause}"));
            state.place.site = None;
        } else {
            warn(format_args!("loading the weights again on {site}: {cause}"));
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
