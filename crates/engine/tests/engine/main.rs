//! The scheduler over a stand-in model.

mod disk;
mod draft_scores;
mod grammars;
mod handle;
mod policy;
mod prefixes;
mod same_bits;
mod simulation;
mod support;
