//! From pictures to chunks: the steps that all vision families share.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use serde_json::Value;
use tokenmill_model::{Modality, TowerInput};

use super::Vision;
use crate::error::Result;
use crate::image::{Filter, Rgb};
use crate::{Chunk, Piece};

/// How a model wants its pixels.
#[derive(Clone)]
pub(super) struct Pixels {
    pub filter: Filter,
    modality: Modality,
    placeholder: u32,
    /// What each byte becomes, by channel.
    levels: Arc<[[f32; 256]; 3]>,
}

/// A part's resized pictures, which are made when the first of its chunks is encoded.
pub(super) struct Views {
    pictures: Arc<LazyLock<Result<Vec<Rgb>>, Maker>>,
    decoding_bytes: usize,
}

type Maker = Box<dyn FnOnce() -> Result<Vec<Rgb>> + Send>;

/// `make` decodes pictures of the size `source` one at a time, and makes `resized`: so many of each
/// size, those on the way included.
pub(super) fn later(
    source: [usize; 2],
    resized: &[(usize, [usize; 2])],
    make: impl FnOnce() -> Result<Vec<Rgb>> + Send + 'static,
) -> Views {
    // With 16-bit samples and alpha, or a progressive JPEG's coefficients.
    const DECODED_PIXEL_BYTES: usize = 12;
    let bytes =
        |count: usize, size: [usize; 2]| size.into_iter().fold(count, usize::saturating_mul);
    let resized = resized.iter().map(|&(count, size)| bytes(3 * count, size));
    let decoding_bytes = resized.fold(bytes(DECODED_PIXEL_BYTES, source), usize::saturating_add);
    Views { pictures: Arc::new(LazyLock::new(Box::new(make))), decoding_bytes }
}

/// `recipe` must hold every number that a chunk's pixels depend on besides the file's content.
pub(super) fn digest(content: &[u8; 32], recipe: &[&[usize]]) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(content).update(format!("{recipe:?}").as_bytes()).finalize().into()
}

impl Pixels {
    /// `filter` is for a model whose settings name none.
    pub fn new(
        model: &Vision,
        filter: Filter,
        modality: Modality,
        placeholder: u32,
    ) -> Result<Self> {
        let settings = if modality == Modality::Video { &model.video } else { &model.image };
        settings.require("do_resize", true)?;
        settings.require("do_center_crop", false)?;
        let filter = settings.get("resample", |n| Filter::numbered(n.as_u64()?))?.unwrap_or(filter);
        let scale = match settings.flag("do_rescale")? {
            Some(false) => 1.0,
            _ => settings.positive("rescale_factor")?.unwrap_or(1.0 / 255.0),
        };
        let spread = |value: &Value| per_channel(value).filter(|all| !all.contains(&0.0));
        let (mean, spread) = match settings.flag("do_normalize")? {
            Some(false) => ([0.0; 3], [1.0; 3]),
            _ => (
                settings.get("image_mean", per_channel)?.unwrap_or([0.5; 3]),
                settings.get("image_std", spread)?.unwrap_or([0.5; 3]),
            ),
        };
        let levels = [0, 1, 2].map(|channel| {
            std::array::from_fn(|byte| {
                ((byte as f64 * scale) as f32 - mean[channel]) / spread[channel]
            })
        });
        Ok(Self { filter, modality, placeholder, levels: Arc::new(levels) })
    }

    /// A chunk whose frames are `views[frames]`, which have one size.
    pub fn chunk(
        &self,
        views: &Views,
        frames: Range<usize>,
        tokens: usize,
        grid: Option<[usize; 2]>,
        digest: [u8; 32],
    ) -> Piece {
        let decoding_bytes = views.decoding_bytes;
        let (views, levels) = (Arc::clone(&views.pictures), Arc::clone(&self.levels));
        let source = Arc::new(move || {
            let frames = &views.as_ref().as_ref().map_err(Clone::clone)?[frames.clone()];
            let [height, width] = frames[0].size();
            let mut values = Vec::with_capacity(frames.len() * 3 * height * width);
            for frame in frames {
                for (channel, levels) in levels.iter().enumerate() {
                    let pixels = frame.bytes().as_chunks::<3>().0.iter();
                    values.extend(pixels.map(|pixel| levels[usize::from(pixel[channel])]));
                }
            }
            Ok(TowerInput { values, size: [frames.len(), height, width] })
        });
        let Self { modality, placeholder, .. } = *self;
        Piece::Chunk(Chunk { modality, placeholder, tokens, grid, digest, decoding_bytes, source })
    }
}

fn per_channel(value: &Value) -> Option<[f32; 3]> {
    let number = |value: &Value| value.as_f64().map(|number| number as f32);
    match value.as_array().map(Vec::as_slice) {
        Some([red, green, blue]) => Some([number(red)?, number(green)?, number(blue)?]),
        _ => Some([number(value)?; 3]),
    }
}

/// `count` evenly spaced numbers, rounded as by NumPy's `linspace`.
pub(super) fn spaced(first: usize, last: usize, count: usize) -> impl Iterator<Item = f64> {
    let step = (last - first) as f64 / (count - 1).max(1) as f64;
    (0..count).map(move |index| match index {
        1.. if index == count - 1 => last as f64,
        _ => index as f64 * step + first as f64,
    })
}
