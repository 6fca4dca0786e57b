//! Turns images, video and audio into the input of a model's encoder.
//!
//! A [`Bitmap`] is one checked file. The model's [`Processor`] lays it out as [`Piece`]s of the
//! prompt, which needs only its size. The heavy work waits for [`Chunk::input`], so a prompt that
//! is too long, or whose chunks were encoded before, costs almost nothing.

mod chunk;
mod error;
mod limits;

pub use chunk::{Chunk, Piece};
pub use error::MediaError;
pub use limits::Limits;
pub use tokenmill_model::Modality;
