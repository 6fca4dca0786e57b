//! A vocabulary's handle.

use std::sync::Arc;

use tokenmill_tokenizer::Tokenizer;

pub type llama_token = i32;

pub const LLAMA_TOKEN_NULL: llama_token = -1;

/// A model's vocabulary. It lives as long as its model, and threads may share it.
#[derive(Clone)]
pub struct llama_vocab {
    pub tokenizer: Arc<Tokenizer>,
}
