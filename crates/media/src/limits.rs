use std::time::Duration;

use tokenmill_model::{TowerFamily, TowerInfo};

/// Enough for a large photograph and its tiles.
const USEFUL_BYTES: usize = 256 << 20;

/// What media may cost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Of a picture or a video's frame, as stored.
    pub pixels: usize,
    /// The most that one picture or video may become, whatever a request asks for.
    pub part_tokens: usize,
    /// The encoder's working memory for one chunk, of those models where a request sets its size.
    pub work_bytes: usize,
    /// What all requests in flight hold while they decode, as decoded input and in rows.
    pub held_bytes: usize,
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
            held_bytes: 1 << 30,
            video_frames: 256,
            video_seconds: 3600,
            audio_seconds: 1800,
            video_timeout: Duration::from_secs(120),
        }
    }
}

impl Limits {
    /// Lowered so that they leave a good part of `free` bytes to the caches. A tower whose input
    /// has one size needs what it needs.
    pub fn within(self, free: usize, tower: &TowerInfo) -> Self {
        let side = tower.patch_size * tower.merge_size;
        let bytes_for = |rows: usize| rows.saturating_mul(tower.work_bytes_per_row);
        let work_bytes = match (tower.family, tower.input_size) {
            (TowerFamily::Qwen2Audio, Some([_, frames])) => bytes_for(frames / side),
            (_, Some([height, width])) => bytes_for(height / side * (width / side)),
            (_, None) => self.work_bytes.min(bytes_for(self.part_tokens)).min(free / 4),
        };
        let held_bytes = self.held_bytes.min((free / 4).max(USEFUL_BYTES.min(free / 2)));
        Self { work_bytes, held_bytes, ..self }
    }
}
