//! tokenmill's scheduler: many jobs, one model, one step at a time.
//!
//! The engine sees token ids and page numbers only. An [`Engine`] is the handle to a thread that
//! drives a [`Scheduler`] over a [`Core`].

mod core;
mod events;
mod handle;
mod job;
mod prefix;
mod scheduler;

pub use self::core::{Core, CoreError};
pub use events::{Event, Events, Finish};
pub use handle::{Engine, StartError};
pub use job::{EngineOptions, Job, SubmitError};
pub use scheduler::Scheduler;
pub use tokenmill_model::{Batch, Memory, PAGE_TOKENS, Page};
