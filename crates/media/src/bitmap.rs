use std::sync::Arc;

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
