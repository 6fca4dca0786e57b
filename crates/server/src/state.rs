//! What all requests share.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Instant, SystemTime};

use tokenmill_chat::reply::Generator;

use crate::error::ApiError;
use crate::intake::Intake;
use crate::metrics::{Latencies, Outcomes};
use crate::parameters::IgnoredNames;

pub struct Model {
    pub id: String,
    pub created: u64,
    pub generator: Generator,
    pub latencies: Latencies,
}

pub struct State {
    pub started: Instant,
    pub intake: Intake,
    pub ignored: IgnoredNames,
    pub outcomes: Outcomes,
    model: RwLock<Option<Arc<Model>>>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            intake: Intake::default(),
            ignored: IgnoredNames::default(),
            outcomes: Outcomes::default(),
            model: RwLock::default(),
        }
    }
}

impl State {
    pub fn set_model(&self, id: String, generator: Generator) {
        let latencies = Latencies::default();
        let generator = generator.observed({
            let (outcomes, latencies) = (self.outcomes.clone(), latencies.clone());
            move |outcome, timings| {
                latencies.record(outcome, timings);
                outcomes.count(outcome.into());
            }
        });
        let model = Arc::new(Model { id, created: unix_time(), generator, latencies });
        *self.model.write().unwrap_or_else(PoisonError::into_inner) = Some(model);
    }

    pub fn model(&self) -> Result<Arc<Model>, ApiError> {
        let model = self.model.read().unwrap_or_else(PoisonError::into_inner).clone();
        model.ok_or_else(|| ApiError::unavailable("The model is still loading."))
    }
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
