//! The `tokenmill` binary, run as a user would on the toy checkpoints.

mod adapters;
mod batch;
mod batch_resume;
mod bench;
mod bench_url;
#[cfg(unix)]
mod completions;
mod config_errors;
mod config_sources;
mod devices;
mod disk_cache;
mod draft;
mod embeddings;
mod examples;
mod inspect;
mod llama_cpp_python;
mod loading;
mod media;
mod memory;
mod mistakes;
mod perplexity;
mod pull;
mod replicas;
mod run;
mod serve;
mod settings;
mod several_models;
#[cfg(unix)]
mod snapshots;
#[cfg(unix)]
mod stopping;
mod stored;
mod support;
mod tools;
mod transfer;
mod weights;
#[cfg(unix)]
mod welcome;
