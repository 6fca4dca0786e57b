//! The `tokenmill` binary, run as a user would on the toy checkpoints.

mod bench;
mod bench_url;
mod loading;
mod run;
mod serve;
mod support;
