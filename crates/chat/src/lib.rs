//! Conversations to tokens, and tokens to text, for tokenmill.

pub mod prompt;
pub mod reply;
