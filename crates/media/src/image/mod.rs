//! Still pictures: files, their pixels, and resizing.

mod file;
mod resize;
mod rgb;

use std::sync::Arc;

pub(crate) use resize::Filter;
pub use rgb::Rgb;
pub(crate) use rgb::turned_size;

use crate::Limits;
use crate::error::{MediaError, Result};

/// A picture of known size. A file stays compressed until its pixels are wanted, so a long
/// conversation holds little memory and decodes only its new pictures.
#[derive(Clone)]
pub struct Image {
    size: [usize; 2],
    pub(crate) digest: [u8; 32],
    content: Content,
}

#[derive(Clone)]
enum Content {
    File(Arc<[u8]>),
    Pixels(Arc<Rgb>),
    Absent,
}

impl Image {
    /// Reads the header of a PNG, JPEG, WebP or GIF file.
    pub fn open(bytes: Arc<[u8]>, limits: &Limits) -> Result<Self> {
        let size = file::inspect(&bytes, limits.pixels)?;
        let digest = blake3::Hasher::new().update(b"file").update(&bytes).finalize().into();
        Ok(Self { size, digest, content: Content::File(bytes) })
    }

    pub fn from_pixels(pixels: Rgb, limits: &Limits) -> Result<Self> {
        let size = pixels.size();
        check_size("picture", size, limits.pixels)?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(b"rgb8").update(&(size[0] as u64).to_le_bytes()).update(pixels.bytes());
        let digest = hasher.finalize().into();
        Ok(Self { size, digest, content: Content::Pixels(Arc::new(pixels)) })
    }

    /// A picture that can be laid out, to count its tokens, but not encoded.
    pub fn placeholder(size: [usize; 2], limits: &Limits) -> Result<Self> {
        check_size("picture", size, limits.pixels)?;
        Ok(Self { size, digest: [0; 32], content: Content::Absent })
    }

    /// What [`Self::from_pixels`] was given.
    pub fn held_pixels(&self) -> Option<&Rgb> {
        match &self.content {
            Content::Pixels(pixels) => Some(pixels),
            _ => None,
        }
    }

    /// Height and width, upright.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// Upright, and on white where it is transparent. An animation gives its first frame.
    pub fn pixels(&self) -> Result<Rgb> {
        match &self.content {
            Content::File(bytes) => file::decode(bytes, self.size),
            Content::Pixels(pixels) => Ok(Rgb::clone(pixels)),
            Content::Absent => Err(MediaError::Invalid("the picture is a placeholder".into())),
        }
    }
}

pub(crate) fn check_size(what: &str, [height, width]: [usize; 2], pixels: usize) -> Result<()> {
    // Resizing needs memory in proportion to a side.
    const MAX_SIDE: usize = 65_535;
    let problem = if height == 0 || width == 0 {
        "it is empty".into()
    } else if height.max(width) > MAX_SIDE {
        format!("the limit is {MAX_SIDE} on a side")
    } else if height * width > pixels {
        format!("the limit is {pixels} pixels in all")
    } else {
        return Ok(());
    };
    Err(MediaError::Invalid(format!("the {what} is {width} x {height} pixels; {problem}")))
}
