//! What a media part becomes in a prompt.

use std::fmt;
use std::sync::Arc;

use tokenmill_model::{Modality, TowerInput};

use crate::error::Result;

#[derive(Clone, Debug)]
pub enum Piece {
    /// The model's own markers and timestamps, so control tokens in it are trusted. It must be
    /// tokenized together with the text next to it.
    Text(String),
    Chunk(Chunk),
}

/// One input of the encoder: a picture, a tile of one, a few frames or a stretch of sound.
#[derive(Clone)]
pub struct Chunk {
    pub modality: Modality,
    /// The id that the prompt holds at each of the chunk's rows.
    pub placeholder: u32,
    pub tokens: usize,
    /// Rows and columns of tokens, for models that give each its own position.
    pub grid: Option<[usize; 2]>,
    /// For one model, chunks with equal digests have equal inputs.
    pub digest: [u8; 32],
    /// The most memory that decoding its part takes meanwhile.
    pub(crate) decoding_bytes: usize,
    pub(crate) source: Arc<dyn Fn() -> Result<TowerInput> + Send + Sync>,
}

impl Chunk {
    /// Decodes and resizes, which is slow and can find the file damaged. Chunks of one part share
    /// that work, and keep its result until the last of them is dropped.
    pub fn input(&self) -> Result<TowerInput> {
        (self.source)()
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Chunk({:?}, {} tokens)", self.modality, self.tokens)
    }
}
