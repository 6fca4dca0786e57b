//! SmolVLM and Idefics 3: square tiles and an overview, or one square for each frame of a video.

use super::pixels::{Pixels, digest, later, spaced};
use super::{Family, Options, Vision, refusal};
use crate::error::{MediaError, Result};
use crate::image::Filter;
use crate::{Bitmap, Image, Modality, Piece, Video};

const AROUND: &str = "<fake_token_around_image>";
const OVERVIEW: &str = "<fake_token_around_image><global-img>";
const MAX_EDGE: usize = 4096;

pub(super) struct Idefics3 {
    pictures: Pixels,
    frames: Pixels,
    /// The side of a tile, and the tokens that it becomes.
    tile: usize,
    tokens: usize,
    edge: usize,
    splits: bool,
    frame_edge: usize,
    fps: f64,
    max_frames: usize,
}

impl Idefics3 {
    pub fn new(model: &Vision) -> Result<Self> {
        let Vision { image, video, side: tile, .. } = model;
        image.require("max_image_size.longest_edge", *tile)?;
        let placeholder = (model.token)("<image>")?;
        let edge = image.count("size.longest_edge")?.unwrap_or(4 * tile).min(MAX_EDGE);
        let fps = video.positive("video_sampling.fps")?.or(video.positive("fps")?);
        let max_frames = video.count("video_sampling.max_frames")?.or(video.count("num_frames")?);
        Ok(Self {
            pictures: Pixels::new(model, Filter::Lanczos, Modality::Image, placeholder)?,
            frames: Pixels::new(model, Filter::Lanczos, Modality::Video, placeholder)?,
            tile: *tile,
            tokens: (tile / model.token_side).pow(2),
            edge,
            splits: image.flag("do_image_splitting")?.unwrap_or(true),
            frame_edge: video.count("size.longest_edge")?.unwrap_or(edge).min(MAX_EDGE),
            fps: fps.unwrap_or(1.0),
            max_frames: max_frames.unwrap_or(64),
        })
    }

    fn picture(&self, image: &Image, options: &Options) -> Vec<Piece> {
        let (tile, filter) = (self.tile, self.pictures.filter);
        let fitted = fit(image.size(), options.longest_edge.unwrap_or(self.edge));
        let splits = options.splits.unwrap_or(self.splits);
        let canvas = if splits { whole_tiles(fitted, tile) } else { [tile; 2] };
        let [rows, columns] = if canvas == [tile; 2] { [0; 2] } else { canvas.map(|n| n / tile) };
        let source = image.clone();
        let views = later(image.size(), &[(1, fitted), (3, canvas)], move || {
            let canvas = source.pixels()?.resized(fitted, filter).resized(canvas, filter);
            let cut = |at| canvas.cropped([at / columns * tile, at % columns * tile], [tile; 2]);
            Ok((0..rows * columns).map(cut).chain([canvas.resized([tile; 2], filter)]).collect())
        });
        let chunk = |at: usize| {
            let digest = digest(&image.digest, &[&fitted, &canvas, &[at]]);
            self.pictures.chunk(&views, at..at + 1, self.tokens, None, digest)
        };

        let (mut pieces, mut line_end) = (Vec::new(), "");
        for at in 0..rows * columns {
            let (row, column) = (at / columns + 1, at % columns + 1);
            let label = format!("{line_end}{AROUND}<row_{row}_col_{column}>");
            pieces.extend([Piece::Text(label), chunk(at)]);
            line_end = if column == columns { "\n" } else { "" };
        }
        let label = Piece::Text(line_end.repeat(2) + OVERVIEW);
        pieces.extend([label, chunk(rows * columns), Piece::Text(AROUND.into())]);
        pieces
    }

    fn video(&self, video: &Video, options: &Options) -> Vec<Piece> {
        let (square, filter) = ([self.tile; 2], self.frames.filter);
        let fitted = fit(video.size(), options.longest_edge.unwrap_or(self.frame_edge));
        let most = options.frames.unwrap_or(options.default_frames(self.max_frames));
        let indices = sample(video, options.fps.unwrap_or(self.fps), most);
        let (source, wanted) = (video.clone(), indices.clone());
        let views = later(video.size(), &[(2, fitted), (indices.len(), square)], move || {
            source.frames(&wanted, |frame| frame.resized(fitted, filter).resized(square, filter))
        });

        let (count, total) = (in_words(indices.len()), video.seconds() as usize);
        let length = format!("{}:{:02}:{:02}", total / 3600, total / 60 % 60, total % 60);
        let mut text = format!(
            "You are provided the following series of {count} frames from a {length} [H:MM:SS] \
             video.\n"
        );
        let mut pieces = Vec::new();
        for (at, &index) in indices.iter().enumerate() {
            let time = video.time(index) as usize;
            text += &format!("\nFrame from {:02}:{:02}:{OVERVIEW}", time / 60, time % 60);
            let digest = digest(&video.digest, &[&fitted, &[index]]);
            pieces.push(Piece::Text(std::mem::replace(&mut text, AROUND.into())));
            pieces.push(self.frames.chunk(&views, at..at + 1, self.tokens, None, digest));
        }
        pieces.push(Piece::Text(text + "\n\n"));
        pieces
    }
}

impl Family for Idefics3 {
    fn marker(&self, modality: Modality) -> Option<&str> {
        match modality {
            Modality::Image => Some("<image>"),
            Modality::Video => Some("<video>"),
            Modality::Audio => None,
        }
    }

    fn option_names(&self) -> &[&str] {
        &["size.longest_edge", "do_image_splitting", "fps", "num_frames"]
    }

    fn pieces(&self, bitmap: &Bitmap, options: &Options) -> Result<Vec<Piece>> {
        if options.longest_edge > Some(MAX_EDGE) {
            let problem = format!("`size.longest_edge` must be at most {MAX_EDGE}");
            return Err(MediaError::Option(problem));
        }
        match bitmap {
            Bitmap::Image(image) => Ok(self.picture(image, options)),
            Bitmap::Video(video) => Ok(self.video(video, options)),
            _ => Err(refusal(bitmap.modality())),
        }
    }
}

/// Gives the longer side a length and the shorter one its share, rounded down. The order of the
/// arithmetic is transformers', since it decides the rounding.
fn scaled(size: [usize; 2], longer: usize, shorter: impl Fn(usize) -> usize) -> [usize; 2] {
    let ratio = size[1] as f64 / size[0] as f64;
    if size[1] >= size[0] {
        [shorter((longer as f64 / ratio) as usize), longer]
    } else {
        [longer, shorter((longer as f64 * ratio) as usize)]
    }
}

fn fit(size: [usize; 2], edge: usize) -> [usize; 2] {
    scaled(size, edge, |side| side.next_multiple_of(2).max(1))
}

fn whole_tiles(size: [usize; 2], tile: usize) -> [usize; 2] {
    let whole = |side: usize| side.max(1).next_multiple_of(tile);
    scaled(size, whole(size[0].max(size[1])), whole)
}

/// A long video loses its first and last second.
fn sample(video: &Video, fps: f64, most: usize) -> Vec<usize> {
    let (seconds, total) = (video.seconds(), video.frame_count());
    let count = ((fps * seconds).round_ties_even() as usize).clamp(1, most.max(1));
    let inner = (video.rate() as usize, ((total as f64 - video.rate()) as usize).min(total - 1));
    let is_long = seconds - 2.0 > most as f64 * fps && inner.0 < inner.1;
    let (first, last) = if is_long { inner } else { (0, total - 1) };
    let mut indices: Vec<_> = spaced(first, last, count).map(|index| index as usize).collect();
    indices.dedup();
    indices
}

fn in_words(number: usize) -> String {
    const SMALL: &str = "zero one two three four five six seven eight nine ten eleven twelve \
                         thirteen fourteen fifteen sixteen seventeen eighteen nineteen";
    const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
    let word = |list: &str, at| list.split(' ').nth(at).unwrap_or_default().to_owned();
    let (head, rest, joint) = match number {
        0..20 => return word(SMALL, number),
        20..100 => (word(TENS, number / 10 - 2), number % 10, "-"),
        100..1000 => (in_words(number / 100) + " hundred", number % 100, " and "),
        _ => {
            let joint = if number % 1000 < 100 { " and " } else { ", " };
            (in_words(number / 1000) + " thousand", number % 1000, joint)
        }
    };
    if rest == 0 { head } else { head + joint + &in_words(rest) }
}
