//! The API as a client sees it: real HTTP on loopback, the real engine, and a scripted model.

mod access;
mod cache;
mod client;
mod deltas;
mod errors;
mod gate;
mod lifecycle;
mod load;
mod logprobs;
mod metrics;
mod model;
mod models;
mod openapi;
mod preferences;
mod prompts;
mod requests;
mod sampling;
mod scores;
mod shelf;
mod streams;
mod structured;
mod summary;
mod templates;
mod text;
mod tls;
mod tokenizer;
