//! The scheduler over a stand-in model.

mod disk;
mod handle;
mod policy;
mod prefixes;
mod same_bits;
mod simulation;
mod support;
