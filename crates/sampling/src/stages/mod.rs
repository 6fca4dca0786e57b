//! Stages that a caller puts in any order, over a [`List`] that it can read and change between them.
//!
//! They use the arithmetic of [`Sampler`](crate::Sampler), whose order is fixed. A stage that cuts
//! the list sorts only the survivors, and masked tokens are not among those.

mod adjust;
mod choose;
mod dry;
mod filter;
mod infill;
mod list;

pub use self::adjust::{Bias, RecentPenalties};
pub use self::choose::{AdaptiveP, Distribution, ExcludeTop, Steered};
pub use self::dry::{Breakers, Dry};
pub use self::filter::Filter;
pub use self::infill::{Infill, Spellings};
pub use self::list::{Entry, List};
use crate::SampleError;

pub trait Stage: Fork + Send + Sync {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError>;

    /// Appends `token` to the sequence.
    fn accept(&mut self, _token: u32) -> Result<(), SampleError> {
        Ok(())
    }

    /// Called between batches. If only the first tokens that were drawn for the last one were
    /// accepted, the random numbers of the rest are used again.
    fn rewind(&mut self) {}
}

/// `Clone` for a boxed stage.
pub trait Fork {
    fn fork(&self) -> Box<dyn Stage>;
}

impl<T: Stage + Clone + 'static> Fork for T {
    fn fork(&self) -> Box<dyn Stage> {
        Box::new(self.clone())
    }
}
