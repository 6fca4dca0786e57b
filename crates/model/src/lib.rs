//! tokenmill's architectures, paged memory and synchronous core.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! A [`Model`] is weights, shared and read-only. A [`Context`] adds a cache and computes one
//! ragged [`Batch`] per step.

mod adapter;
mod architectures;
mod batch;
mod blocks;
mod config;
mod context;
mod dimensions;
mod error;
mod layer_state;
mod media;
mod memory;
mod model;
mod outline;
mod pooler;
mod readout;
mod saved;
mod split;
mod towers;
mod weights;

pub use adapter::{Adapter, AdapterError};
pub use architectures::is_encoder;
pub use batch::{Batch, BatchSpan, Embedded};
pub use blocks::{RopeSettings, has_next_token_head};
pub use context::Context;
pub use dimensions::Dimensions;
pub use error::{LoadError, StepError};
pub(crate) use layer_state::LayerState;
pub use media::MediaSpan;
pub use memory::{
    Footprint, Irrevocable, Layout, Memory, NoRoom, PageKind, Pool, Prefix, SequenceId,
};
pub use model::{Abilities, LoadOptions, Model, ModelInfo};
pub use outline::Outline;
pub use pooler::{Head, Pooler};
pub use saved::{Saved, SavedSequence, Scope, Selection, StateError, model_identity};
pub use split::{Devices, Part, PartSize};
pub use tokenmill_backend::{
    Backend, BackendError, CacheType, MAX_REVOCABLE, PAGE_TOKENS, Page, StateSpan,
};
pub use tokenmill_formats::PoolingMode;
pub use towers::{EncodeError, Modality, Tower, TowerFamily, TowerInfo, TowerInput, TowerRunner};
