//! The scheduler over a stand-in model.

mod disk;
mod draft_scores;
mod drafts;
mod grammars;
mod handle;
mod hash_core;
mod media;
mod media_bits;
mod next_token;
mod policy;
mod pooling;
mod prefixes;
mod readers;
mod replicas;
mod same_bits;
mod simulation;
mod snapshots;
mod starvation;
mod support;
mod transfer;
