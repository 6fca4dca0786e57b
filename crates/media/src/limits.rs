use std::time::Duration;

/// What one media part may cost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Of a picture or a video's frame, as stored.
    pub pixels: usize,
    /// The most that one picture or video may become, whatever a request asks for.
    pub part_tokens: usize,
    /// The encoder's working memory for one chunk, of those models where a request sets its size.
    pub work_bytes: usize,
    /// The most frames that a request may have sampled from a video.
    pub video_frames: usize,
    pub video_seconds: usize,
    pub audio_seconds: usize,
    /// For each run of `ffmpeg`.
    pub video_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            pixels: 1 << 26,
            part_tokens: 16_384,
            work_bytes: 1 << 30,
            video_frames: 256,
            video_seconds: 3600,
            audio_seconds: 1800,
            video_timeout: Duration::from_secs(120),
        }
    }
}
