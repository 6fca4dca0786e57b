//! tokenmill behind the C interface of llama.cpp, as llama-cpp-python 0.3.35 binds it.
//!
//! This crate holds pointers, structs and conventions. The work is done by the crates below it.
//! Only its C interface is stable.
//!
//! # Safety
//!
//! Every exported function has the same contract. A pointer is null or valid for what its type and
//! its length say, a string without a length ends in a zero, a handle is not used after it is
//! freed, and only a model or a vocabulary is used by two threads at once.

// The names are C's, and the one safety contract is above.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;
mod chat;
pub mod constants;
mod context;
mod device;
mod log;
mod memory;
mod model;
mod mtmd;
mod names;
mod out_of_scope;
mod sampler;
mod state;
mod system;
mod unused_params;
mod vocab;

// What the fuzz targets need to call this library from Rust.
pub use context::{llama_batch, llama_context_params};
pub use model::llama_model_params;
