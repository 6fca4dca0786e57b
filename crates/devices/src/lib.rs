//! Which GPUs a model gets, and which of its parts lie on each.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! [`Gpus::candidates`] gives the cards that a [`Request`] allows, and [`place`] turns them into
//! [`Site`]s, each of which holds one copy of the model.

mod card;
mod needs;
mod plan;
mod request;
mod site;
#[cfg(test)]
mod tests;

pub use card::{Card, Gpus};
pub use needs::Needs;
pub use plan::Shortage;
pub use request::{Choice, Request};
pub use site::{Share, Site, is_crowded_out, place};

use tokenmill_backend::BackendError;

/// Why a model gets no GPU.
#[derive(Debug, thiserror::Error)]
pub enum Unplaced {
    #[error("no GPU was found")]
    NoGpu,
    #[error("there is no gpu:{asked}; the last is gpu:{last}")]
    NoSuchGpu { asked: usize, last: usize },
    #[error(transparent)]
    Short(#[from] Shortage),
    #[error("{card} cannot be used: {problem}")]
    Broken { card: String, problem: BackendError },
}

/// Whether `error` or one of its causes is a device's doing, and not that of a model's files.
pub fn is_device_failure(error: &(dyn std::error::Error + 'static)) -> bool {
    use tokenmill_model::{AdapterError, LoadError};
    std::iter::successors(Some(error), |error| error.source()).any(|error| {
        let cause = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(LoadError::Backend(cause)), _) | (_, Some(AdapterError::Backend(cause))) => {
                Some(cause)
            }
            _ => error.downcast_ref(),
        };
        cause.is_some_and(|cause| !matches!(cause, BackendError::Format(_)))
    })
}
