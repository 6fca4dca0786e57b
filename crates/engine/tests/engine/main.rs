//! The scheduler over a stand-in model.

mod handle;
mod policy;
mod prefixes;
mod simulation;
mod support;
