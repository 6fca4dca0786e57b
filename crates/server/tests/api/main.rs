//! The API as a client sees it: real HTTP on loopback, the real engine, and a scripted model.

mod client;
mod errors;
mod lifecycle;
mod logprobs;
mod model;
mod prompts;
mod sampling;
mod streams;
mod text;
