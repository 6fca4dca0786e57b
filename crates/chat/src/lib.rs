//! Conversations to tokens, and tokens to text, for tokenmill.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.

pub mod pooling;
pub mod prompt;
pub mod reply;
mod task;

pub use task::{Task, Unable};
