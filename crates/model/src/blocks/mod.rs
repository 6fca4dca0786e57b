//! The parts that architectures are built from.
//!
//! A norm reads `hidden` and writes `normed`. A mixer reads `normed` and adds to `hidden`.

mod attention;
mod dense;
mod rope;

use tokenmill_backend::{Buffer, Cache, Executor, Placement};

pub(crate) use attention::{Attention, Heads};
pub(crate) use dense::{Embeddings, GatedMlp, RmsNorm};
pub use rope::RopeSettings;
pub(crate) use rope::rotary;

/// Everything that a step writes. It is kept between steps, so that none has to allocate.
pub(crate) struct Workspace {
    pub executor: Box<dyn Executor>,
    pub caches: Vec<Cache>,
    pub placement: Placement,
    pub angles: Buffer,
    /// The residual stream.
    pub hidden: Buffer,
    pub logits: Buffer,
    pub normed: Buffer,
    /// A mixer's own, until it is done.
    scratch: [Buffer; 4],
}

impl Workspace {
    pub fn new(mut executor: Box<dyn Executor>, caches: Vec<Cache>) -> Self {
        Self {
            caches,
            placement: Placement::default(),
            angles: executor.buffer(),
            hidden: executor.buffer(),
            logits: executor.buffer(),
            normed: executor.buffer(),
            scratch: std::array::from_fn(|_| executor.buffer()),
            executor,
        }
    }
}
