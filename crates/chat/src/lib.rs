//! Conversations to tokens, and tokens to text, for tokenmill.

pub mod pooling;
pub mod prompt;
pub mod reply;
mod task;

pub use task::{Task, Unable};
