//! The API as a client sees it: real HTTP on loopback, the real engine, and a scripted model.

mod cache;
mod client;
mod errors;
mod gate;
mod lifecycle;
mod load;
mod logprobs;
mod metrics;
mod model;
mod prompts;
mod sampling;
mod shelf;
mod streams;
mod text;
