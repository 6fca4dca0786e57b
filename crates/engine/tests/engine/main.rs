//! The scheduler over a stand-in model.

mod disk;
mod draft_scores;
mod drafts;
mod grammars;
mod handle;
mod policy;
mod pooling;
mod prefixes;
mod readers;
mod same_bits;
mod simulation;
mod starvation;
mod support;
