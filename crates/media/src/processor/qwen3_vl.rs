//! Qwen3-VL and Qwen 3.5: a picture keeps its shape within a range of areas, and a video is pairs
//! of frames that share such a range.

use super::pixels::{Pixels, digest, later, spaced};
use super::settings::Settings;
use super::{Family, Options, Vision, refusal};
use crate::error::{MediaError, Result};
use crate::image::Filter;
use crate::{Bitmap, Image, Modality, Piece, Video};

const START: &str = "<|vision_start|>";
const END: &str = "<|vision_end|>";
const PAIR: usize = 2;
const MAX_RATIO: usize = 200;
/// The published models allow 16,384 and 12,288, which a CPU would work on for many minutes.
const DEFAULT_PICTURE_TOKENS: usize = 2048;
const DEFAULT_VIDEO_TOKENS: usize = 4096;

pub(super) struct Qwen3Vl {
    pictures: Pixels,
    frames: Pixels,
    /// The side of a token, in pixels.
    unit: usize,
    token_work_bytes: usize,
    /// The least and most pixels of a picture, and of all of a video's frames together.
    picture_area: [usize; 2],
    video_area: [usize; 2],
    fps: f64,
    min_frames: usize,
    max_frames: usize,
}

impl Qwen3Vl {
    pub fn new(model: &Vision) -> Result<Self> {
        let Vision { image, video, token, .. } = model;
        let area = |settings: &Settings, [least, most]: [usize; 2]| -> Result<_> {
            settings.require("temporal_patch_size", PAIR)?;
            settings.require("cap_pixels_per_frame", false)?;
            let either =
                |old, new| Ok::<_, MediaError>(settings.count(old)?.or(settings.count(new)?));
            Ok([
                either("min_pixels", "size.shortest_edge")?.unwrap_or(least),
                either("max_pixels", "size.longest_edge")?.unwrap_or(most),
            ])
        };
        let (still, moving) = (token("<|image_pad|>")?, token("<|video_pad|>")?);
        Ok(Self {
            pictures: Pixels::new(model, Filter::Bicubic, Modality::Image, still)?,
            frames: Pixels::new(model, Filter::Bicubic, Modality::Video, moving)?,
            unit: model.token_side,
            token_work_bytes: model.token_work_bytes,
            picture_area: area(image, [65_536, 16_777_216])?,
            video_area: area(video, [4096, 25_165_824])?,
            fps: video.positive("fps")?.unwrap_or(2.0),
            min_frames: video.count("min_frames")?.unwrap_or(4),
            max_frames: video.count("max_frames")?.unwrap_or(768),
        })
    }

    /// One picture, or a pair of frames of one size.
    fn picture(&self, images: &[Image], options: &Options) -> Result<Vec<Piece>> {
        let tokens =
            DEFAULT_PICTURE_TOKENS.min(options.limits.part_tokens).min(self.most_at_once(options));
        let area = allowed_area(self.picture_area, tokens * self.unit.pow(2), options)?;
        let area = if options.is_low_detail { area.map(|n| n.min(512 * 512)) } else { area };
        let grid = self.grid(images[0].size(), 1, area)?;
        self.check_work(grid, options)?;
        let pixels = if images.len() == PAIR { &self.frames } else { &self.pictures };
        let (sources, filter) = (images.to_vec(), pixels.filter);
        let size = grid.map(|side| side * self.unit);
        let views = later(images[0].size(), &[(images.len() + 1, size)], move || {
            sources.iter().map(|source| Ok(source.pixels()?.resized(size, filter))).collect()
        });
        let content = match images {
            [first, second] => blake3::keyed_hash(&first.digest, &second.digest).into(),
            _ => images[0].digest,
        };
        let digest = digest(&content, &[&size]);
        let chunk = pixels.chunk(&views, 0..images.len(), grid[0] * grid[1], Some(grid), digest);
        Ok(vec![Piece::Text(START.into()), chunk, Piece::Text(END.into())])
    }

    fn video(&self, video: &Video, options: &Options) -> Result<Vec<Piece>> {
        let indices = self.sample(video, options)?;
        let tokens = DEFAULT_VIDEO_TOKENS.min(options.limits.part_tokens);
        let tokens = tokens.min(self.most_at_once(options).saturating_mul(indices.len() / PAIR));
        let area = allowed_area(self.video_area, tokens * PAIR * self.unit.pow(2), options)?;
        let [height, width] = video.size();
        let growth = (self.unit as f64 / height.min(width) as f64).max(1.0);
        let grown = [height, width].map(|side| (side as f64 * growth) as usize);
        let grid = self.grid(grown, indices.len(), area)?;
        self.check_work(grid, options)?;
        let (source, wanted, filter) = (video.clone(), indices.clone(), self.frames.filter);
        let size = grid.map(|side| side * self.unit);
        let views = later(video.size(), &[(2 * indices.len(), size)], move || {
            source.frames(&wanted, |frame| frame.resized(size, filter))
        });

        let mut pieces = Vec::new();
        for (at, pair) in indices.chunks(PAIR).enumerate() {
            let time = (video.time(pair[0]) + video.time(pair[1])) / 2.0;
            let (frames, digest) =
                (at * PAIR..(at + 1) * PAIR, digest(&video.digest, &[&size, pair]));
            pieces.extend([
                Piece::Text(format!("<{time:.1} seconds>{START}")),
                self.frames.chunk(&views, frames, grid[0] * grid[1], Some(grid), digest),
                Piece::Text(END.into()),
            ]);
        }
        Ok(pieces)
    }

    /// The tokens of one frame that the tower has the memory for.
    fn most_at_once(&self, options: &Options) -> usize {
        options.limits.work_bytes / self.token_work_bytes
    }

    /// A frame passes through the tower whole, and a tiny file can ask to be enlarged.
    fn check_work(&self, [rows, columns]: [usize; 2], options: &Options) -> Result<()> {
        let (tokens, limits) = (rows * columns, &options.limits);
        let most = self.most_at_once(options);
        // Beyond `part_tokens`, the caller's refusal is the one to give.
        if tokens <= most || tokens > limits.part_tokens {
            return Ok(());
        }
        Err(MediaError::Invalid(format!(
            "it would take {tokens} tokens at once, and {} MiB of the encoder's memory hold \
             {most}; ask for less in mm_processor_kwargs, or raise --max-media-tokens or \
             --memory-limit",
            limits.work_bytes >> 20
        )))
    }

    /// Whole pairs: the last frame is repeated if need be.
    fn sample(&self, video: &Video, options: &Options) -> Result<Vec<usize>> {
        if options.frames.is_some() && (options.fps.is_some() || options.max_frames.is_some()) {
            let problem = "`num_frames` cannot be given with `fps` or `max_frames`";
            return Err(MediaError::Option(problem.into()));
        }
        let total = video.frame_count();
        let most = options.max_frames.unwrap_or(options.default_frames(self.max_frames));
        let by_rate = (video.seconds() * options.fps.unwrap_or(self.fps)) as usize;
        let count = options.frames.unwrap_or(by_rate.max(self.min_frames).min(most).min(total));
        let indices = spaced(0, total - 1, count.max(1));
        let mut indices: Vec<_> = indices.map(|index| index.round_ties_even() as usize).collect();
        indices.resize(indices.len().next_multiple_of(PAIR), indices[indices.len() - 1]);
        Ok(indices)
    }

    /// Rows and columns of tokens, as near to `size` as the range of areas allows.
    fn grid(
        &self,
        size: [usize; 2],
        frames: usize,
        [least, most]: [usize; 2],
    ) -> Result<[usize; 2]> {
        let [height, width] = size;
        if height.max(width) > MAX_RATIO * height.min(width) {
            return Err(MediaError::Invalid(format!(
                "this model takes no picture with one side over {MAX_RATIO} times the other"
            )));
        }
        let (sides, unit) = (size.map(|side| side as f64), self.unit as f64);
        let nearest = sides.map(|side| (side / unit).round_ties_even() as usize);
        let area = (frames * height * width) as f64;
        Ok(match frames * nearest[0] * nearest[1] * self.unit.pow(2) {
            rounded if rounded > most => {
                let excess = (area / most as f64).sqrt();
                sides.map(|side| ((side / excess / unit) as usize).max(1))
            }
            rounded if rounded < least => {
                let lack = (least as f64 / area).sqrt();
                sides.map(|side| (side * lack / unit).ceil() as usize)
            }
            _ => nearest,
        })
    }
}

/// A bound that the request gives moves the other one if it has to.
fn allowed_area(own: [usize; 2], ceiling: usize, options: &Options) -> Result<[usize; 2]> {
    let default = own[1].min(ceiling);
    let most = options.longest_edge.unwrap_or(default.max(options.shortest_edge.unwrap_or(0)));
    match options.shortest_edge.unwrap_or(own[0].min(most)) {
        least if least <= most => Ok([least, most]),
        _ => Err(MediaError::Option("`min_pixels` must not be above `max_pixels`".into())),
    }
}

impl Family for Qwen3Vl {
    fn marker(&self, modality: Modality) -> Option<&str> {
        match modality {
            Modality::Image => Some("<|vision_start|><|image_pad|><|vision_end|>"),
            Modality::Video => Some("<|vision_start|><|video_pad|><|vision_end|>"),
            Modality::Audio => None,
        }
    }

    fn option_names(&self) -> &[&str] {
        &[
            "min_pixels",
            "max_pixels",
            "size.shortest_edge",
            "size.longest_edge",
            "fps",
            "num_frames",
            "max_frames",
        ]
    }

    fn frames(&self, frames: &[Image], options: &Options) -> Result<Vec<Piece>> {
        let pairs = frames.chunk_by(|a, b| a.size() == b.size()).flat_map(|run| run.chunks(PAIR));
        Ok(pairs.map(|pair| self.picture(pair, options)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn pieces(&self, bitmap: &Bitmap, options: &Options) -> Result<Vec<Piece>> {
        match bitmap {
            Bitmap::Image(image) => self.picture(std::slice::from_ref(image), options),
            Bitmap::Video(video) => self.video(video, options),
            _ => Err(refusal(bitmap.modality())),
        }
    }
}
