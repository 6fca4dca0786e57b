//! Gemma 3: one square, and with pan and scan a few crops along the longer side.

use super::pixels::{Pixels, digest, later};
use super::{Family, Options, Vision, refusal};
use crate::error::Result;
use crate::image::Filter;
use crate::{Bitmap, Modality, Piece};

const START: &str = "<start_of_image>";

pub(super) struct Gemma3 {
    pixels: Pixels,
    side: usize,
    tokens: usize,
}

impl Gemma3 {
    pub fn new(model: &Vision) -> Result<Self> {
        let Vision { image, side, .. } = model;
        image.require("size.height", *side)?;
        image.require("size.width", *side)?;
        // Text-only vocabularies end before it. The id is never looked up, so another will do.
        let placeholder = (model.token)("<image_soft_token>").or((model.token)(START))?;
        let pixels = Pixels::new(model, Filter::Bilinear, Modality::Image, placeholder)?;
        Ok(Self { pixels, side: *side, tokens: (side / model.token_side).pow(2) })
    }
}

impl Family for Gemma3 {
    fn marker(&self, modality: Modality) -> Option<&str> {
        (modality == Modality::Image).then_some(START)
    }

    fn option_names(&self) -> &[&str] {
        &[
            "do_pan_and_scan",
            "pan_and_scan_min_crop_size",
            "pan_and_scan_max_num_crops",
            "pan_and_scan_min_ratio_to_activate",
        ]
    }

    fn pieces(&self, bitmap: &Bitmap, options: &Options) -> Result<Vec<Piece>> {
        let Bitmap::Image(image) = bitmap else { return Err(refusal(bitmap.modality())) };
        let mut areas = vec![[[0; 2], image.size()]];
        areas.extend(crops(image.size(), options));
        let (source, cuts) = (image.clone(), areas.clone());
        let (square, filter) = ([self.side; 2], self.pixels.filter);
        let views = later(image.size(), &[(areas.len(), square)], move || {
            let whole = source.pixels()?;
            let crops = cuts[1..].iter().map(|&[at, size]| whole.cropped(at, size));
            let crops = crops.map(|crop| crop.resized(square, filter));
            Ok([whole.resized(square, filter)].into_iter().chain(crops).collect())
        });

        let mut pieces = Vec::new();
        for (at, [corner, size]) in areas.iter().enumerate() {
            let words = match at {
                0 if areas.len() == 1 => "",
                0 => "Here is the original image ",
                1 => " and here are some crops to help you see better ",
                _ => " ",
            };
            let digest = digest(&image.digest, &[corner, size]);
            pieces.extend([
                Piece::Text(format!("{words}\n\n{START}")),
                self.pixels.chunk(&views, at..at + 1, self.tokens, None, digest),
                Piece::Text("<end_of_image>\n\n".into()),
            ]);
        }
        Ok(pieces)
    }
}

/// The corner and size of each. transformers takes these settings only from the call.
fn crops(size: [usize; 2], options: &Options) -> Vec<[[usize; 2]; 2]> {
    let axis = usize::from(size[1] >= size[0]);
    let (longer, shorter) = (size[axis], size[1 - axis]);
    let (ratio, least) = (longer as f64 / shorter as f64, options.min_crop_size.unwrap_or(256));
    let count = ((ratio + 0.5) as usize).min(longer / least).max(2);
    let count = count.min(options.max_crops.unwrap_or(4));
    let step = longer.div_ceil(count);
    let is_wanted = options.pans == Some(true) && ratio >= options.min_crop_ratio.unwrap_or(1.2);
    if !is_wanted || step.min(shorter) < least {
        return Vec::new();
    }
    let crop = |start| {
        let (mut corner, mut extent) = ([0; 2], size);
        (corner[axis], extent[axis]) = (start, step);
        [corner, extent]
    };
    (0..longer).step_by(step).map(crop).collect()
}
