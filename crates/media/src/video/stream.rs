//! A video's frames at a steady rate, one after another.

use std::collections::VecDeque;

use super::Video;
use crate::error::{MediaError, Result};
use crate::image::Rgb;

/// Each run of `ffmpeg` starts from the beginning, so it should bring many frames.
const BATCH_BYTES: usize = 128 << 20;
/// The frames are named in one argument of the command, whose length is limited.
const BATCH_FRAMES: usize = 1024;
const MAX_FRAMES: usize = 1_000_000;

#[derive(Clone)]
pub struct FrameStream {
    video: Video,
    rate: f64,
    /// Which of the video's frames each of the stream's is.
    indices: Vec<usize>,
    decoded: usize,
    waiting: VecDeque<Rgb>,
}

impl FrameStream {
    /// Gives what is on the screen `rate` times a second, or with `None` each frame once.
    pub fn new(video: Video, rate: Option<f64>) -> Result<Self> {
        let all: Vec<_> = (0..video.frame_count()).collect();
        let indices = match rate {
            None => all,
            Some(rate) if rate > 0.0 && rate * video.seconds() <= MAX_FRAMES as f64 => {
                // The margin keeps a frame that starts at that very moment from being rounded away.
                let shown = |at| all.partition_point(|&it| video.time(it) <= at / rate + 1e-6) - 1;
                let count = ((rate * video.seconds()).round() as usize).max(1);
                (0..count).map(|at| shown(at as f64)).collect()
            }
            Some(rate) => {
                let problem = format!("a rate of {rate} must give 1 to {MAX_FRAMES} frames");
                return Err(MediaError::Invalid(problem));
            }
        };
        let rate = rate.unwrap_or(video.rate());
        Ok(Self { video, rate, indices, decoded: 0, waiting: VecDeque::new() })
    }

    pub fn video(&self) -> &Video {
        &self.video
    }

    /// Frames a second.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    pub fn frame_count(&self) -> usize {
        self.indices.len()
    }

    /// A frame and its time in seconds, or `None` after the last.
    pub fn next_frame(&mut self) -> Result<Option<(Rgb, f64)>> {
        let at = self.decoded - self.waiting.len();
        if self.waiting.is_empty() && at < self.indices.len() {
            let [height, width] = self.video.size();
            let count = (BATCH_BYTES / (3 * height * width)).clamp(1, BATCH_FRAMES);
            let end = self.indices.len().min(at + count);
            self.waiting = self.video.frames(&self.indices[at..end], |frame| frame)?.into();
            self.decoded = end;
        }
        Ok(self.waiting.pop_front().map(|frame| (frame, at as f64 / self.rate)))
    }
}
