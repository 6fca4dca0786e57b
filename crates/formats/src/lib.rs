//! Reads model files: GGUF, and Hugging Face folders with safetensors weights.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! [`Checkpoint::open`] checks every count, shape and offset in the headers against the size of
//! the file. Weights are then read with positional reads rather than mapped: back ends repack them,
//! so mapped pages would count twice, and a file that shrinks gives an error instead of a signal.

mod catalog;
mod checkpoint;
mod codec;
mod error;
mod file;
mod folder;
mod gguf;
mod sentence;
mod split_blocks;
mod tensor;
mod weight_type;

pub use checkpoint::Checkpoint;
pub use codec::{IQ4_LEVELS, MXFP4_LEVELS, dequantize, quantize};
pub use error::FormatError;
pub use folder::Folder;
pub use gguf::{Gguf, Metadata, Value};
pub use sentence::{PoolingMode, SentenceFiles, SentenceModule};
pub use tensor::Tensor;
pub use weight_type::WeightType;
