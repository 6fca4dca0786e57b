//! A model whose parts lie on several back ends.
//!
//! Architectures know nothing of it. Each weight and cache is tagged with its back end as it is
//! made, and [`executor::Split`] runs each operation where its weight lies. A model on one back end
//! has that one's own executor.

mod copies;
mod executor;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokenmill_backend::{
    Backend, BackendError, Cache, CacheType, Executor, Matrix, MatrixSource, Vector,
};

use crate::LayerState;

/// What can have a back end of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// The tables that tokens are looked up in, except one that is also the output head.
    Input,
    /// A layer and its cache, without its experts.
    Layer(usize),
    Experts(usize),
    /// All that follows the layers, a next-token head included.
    Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartSize {
    pub part: Part,
    pub weight_bytes: usize,
    /// Its share of [`crate::Footprint::page_bytes`].
    pub page_bytes: [usize; 3],
}

/// The back ends of one model, and which has each part.
#[derive(Clone)]
pub struct Devices {
    backends: Vec<Arc<dyn Backend>>,
    places: BTreeMap<Part, usize>,
}

impl Part {
    /// Ascends along a step.
    pub(crate) fn order(self) -> (usize, Self) {
        match self {
            Self::Input => (0, self),
            Self::Layer(index) | Self::Experts(index) => (index, self),
            Self::Output => (usize::MAX, self),
        }
    }
}

impl Devices {
    /// `places` index `backends`, the first of which has every part that they do not name. Any
    /// choice works, and a step waits for a device each time that it leaves it.
    pub fn new(
        backends: Vec<Arc<dyn Backend>>,
        places: impl IntoIterator<Item = (Part, usize)>,
    ) -> Self {
        let places = BTreeMap::from_iter(places.into_iter().filter(|&(_, index)| index > 0));
        let last = places.values().copied().max().unwrap_or(0);
        assert!(last < backends.len(), "every part has a back end");
        Self { backends, places }
    }

    /// The same places on other back ends, which can read the weights of these.
    pub(crate) fn with_backends(&self, backends: &[Arc<dyn Backend>]) -> Self {
        let other = Self { backends: backends.into(), places: self.places.clone() };
        assert_eq!(other.identity(), self.identity(), "the weights are for another device");
        other
    }

    /// Differs wherever a page's bits or layout could.
    pub(crate) fn identity(&self) -> String {
        let names = Vec::from_iter(self.backends.iter().map(|backend| backend.identity()));
        match &names[..] {
            [only] => only.clone(),
            _ => format!("{names:?} {:?}", self.places),
        }
    }

    fn place(&self, part: Part) -> usize {
        self.places.get(&part).copied().unwrap_or(0)
    }

    pub(crate) fn matrix(&self, part: Part, source: &MatrixSource) -> Result<Matrix, BackendError> {
        let device = self.place(part);
        Ok(self.backends[device].matrix(source)?.on(device))
    }

    pub(crate) fn vector(&self, part: Part, values: Vec<f32>) -> Vector {
        let device = self.place(part);
        self.backends[device].vector(values).on(device)
    }

    /// An executor, and a cache for each of `layers` with so many pages of its kind.
    pub(crate) fn executor(
        &self,
        layers: &[(Part, LayerState)],
        capacity: [usize; 3],
        cache_type: CacheType,
    ) -> Result<(Box<dyn Executor>, Vec<Cache>), BackendError> {
        let mut executors = Vec::from_iter(self.backends.iter().map(|backend| backend.executor()));
        let caches = layers.iter().map(|&(part, state)| {
            let (device, pages) = (self.place(part), capacity[state.kind() as usize]);
            let cache = match state {
                LayerState::Paged(shape) | LayerState::Windowed(shape, _) => {
                    executors[device].cache(shape, cache_type, pages)
                }
                LayerState::Recurrent(shape) => executors[device].states(shape, pages),
            };
            Ok(cache?.on(device))
        });
        let caches = caches.collect::<Result<_, BackendError>>()?;
        let executor = match <[_; 1]>::try_from(executors) {
            Ok([only]) => only,
            Err(several) => Box::new(executor::Split::new(several)),
        };
        Ok((executor, caches))
    }
}

impl From<Arc<dyn Backend>> for Devices {
    fn from(backend: Arc<dyn Backend>) -> Self {
        Self::new(vec![backend], [])
    }
}

impl<B: Backend + 'static> From<Arc<B>> for Devices {
    fn from(backend: Arc<B>) -> Self {
        Self::new(vec![backend], [])
    }
}
