//! tokenmill's scheduler: many jobs, one model, one step at a time.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! The engine sees token ids and page numbers only. An [`Engine`] is the handle to one or more
//! replicas, each a thread that drives a [`Scheduler`] over a [`Core`].

mod core;
mod disk;
mod draft;
mod events;
mod handle;
mod job;
mod lookahead;
mod options;
mod outbox;
mod pace;
mod prefix;
mod replicas;
mod scheduler;
mod stats;
pub mod transfer;

pub use self::core::{Core, CoreError};
pub use disk::{DiskCache, SharedDiskCache};
pub use draft::{DraftSource, Drafting, MAX_DRAFT_TOKENS};
pub use events::{Event, Events, Finish};
pub use handle::{Engine, StartError};
pub use job::{Job, Pooling, SubmitError};
pub use options::EngineOptions;
pub use replicas::{Health, Placement, ReplicaOptions, ReplicaStatus};
pub use scheduler::Scheduler;
pub use stats::Stats;
pub use tokenmill_model::{
    Abilities, Adapter, Batch, Head, Layout, MediaSpan, Memory, PAGE_TOKENS, Page, PageKind, Pooler,
};
