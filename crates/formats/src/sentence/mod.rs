//! The files that sentence-transformers keeps beside a model.

use crate::Checkpoint;
use crate::error::Result;

/// How the states of an input's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolingMode {
    First,
    Max,
    Mean,
    /// The sum, divided by the square root of the count.
    MeanSqrtLen,
    /// Each token weighs its position, counted from 1.
    WeightedMean,
    Last,
}

#[derive(Clone, Debug, Default)]
pub struct SentenceFiles {
    /// The last module scales an embedding to length 1.
    pub normalize: bool,
    /// Text is lowered before it is tokenized.
    pub lowercase: bool,
    /// Goes before every text.
    pub default_prompt: Option<String>,
}

impl SentenceFiles {
    /// `None` if the checkpoint has none.
    pub fn read(_checkpoint: &Checkpoint) -> Result<Option<Self>> {
        Ok(None)
    }
}
