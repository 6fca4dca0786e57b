use std::sync::Arc;

use crate::audio::is_sound;
use crate::error::Result;
use crate::{Audio, Image, Limits, Modality, Video};

/// One media part, checked against the limits.
#[derive(Clone)]
pub enum Bitmap {
    Image(Image),
    Video(Video),
    Audio(Audio),
}

impl Bitmap {
    /// For a file that comes with no type. A GIF is a picture, and what is unknown may be a video.
    pub fn guess_modality(bytes: &[u8]) -> Modality {
        match image::guess_format(bytes) {
            Ok(_) => Modality::Image,
            _ if is_sound(bytes) => Modality::Audio,
            _ => Modality::Video,
        }
    }

    /// Knows the format by the bytes. It reads only enough to lay the part out.
    pub fn decode(kind: Modality, bytes: Arc<[u8]>, limits: &Limits) -> Result<Self> {
        match kind {
            Modality::Image => Image::open(bytes, limits).map(Self::Image),
            Modality::Video => Video::open(bytes, limits).map(Self::Video),
            Modality::Audio => Audio::open(bytes, limits).map(Self::Audio),
        }
    }

    pub fn modality(&self) -> Modality {
        match self {
            Self::Image(_) => Modality::Image,
            Self::Video(_) => Modality::Video,
            Self::Audio(_) => Modality::Audio,
        }
    }
}
