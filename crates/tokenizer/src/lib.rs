//! Text to token ids and token ids to bytes, from a model folder or a GGUF file.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! Normalizers, pre-tokenizers and models come from the `tokenizers` crate, and this crate runs
//! them in the same order. It finds added tokens itself, so that a caller can say which parts of a
//! text may become control tokens. Nothing here pads, truncates unasked or starts a thread.

mod added;
mod classes;
mod error;
mod export;
mod folder;
mod frame;
mod gguf;
mod infill;
mod json;
mod length_bound;
mod model_file;
mod pipeline;
mod preparation;
mod sentencepiece;
mod spelling;
mod tokenizer;
mod windows;
mod wordpiece;

pub use error::TokenizerError;
pub use frame::{Framed, Side};
pub use infill::InfillTokens;
pub use tokenizer::{MAX_TEXT_BYTES, Tokenizer};
