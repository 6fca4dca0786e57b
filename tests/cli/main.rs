//! The `tokenmill` binary, run as a user would on the toy checkpoints.

mod bench;
mod bench_url;
mod disk_cache;
mod draft;
mod loading;
mod memory;
mod run;
mod serve;
#[cfg(unix)]
mod stopping;
mod support;
