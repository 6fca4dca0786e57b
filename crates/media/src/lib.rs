//! Turns images, video and audio into the input of a model's encoder.
//!
//! Internal to tokenmill: any release may change it. The stable interface is the `tokenmill` crate.
//!
//! A [`Bitmap`] is one checked file. The model's [`Processor`] lays it out as [`Piece`]s of the
//! prompt, which needs only its size. The heavy work waits for [`Chunk::input`], so a prompt that
//! is too long, or whose chunks were encoded before, costs almost nothing.

mod audio;
mod bitmap;
mod charge;
mod chunk;
mod encoder;
mod error;
mod image;
mod interest;
mod limits;
mod processor;
mod video;

pub use audio::Audio;
pub use bitmap::Bitmap;
pub use charge::Charge;
pub use chunk::{Chunk, Piece};
pub use encoder::{Encoder, Encoding, Refusal, TowerSource};
pub use error::MediaError;
pub use interest::Interest;
pub use limits::Limits;
pub use processor::{Options, Processor};
pub use tokenmill_model::Modality;
pub use video::{FrameStream, Video};

pub use crate::image::{Image, Rgb};
