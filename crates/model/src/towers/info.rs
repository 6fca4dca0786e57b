//! What a tower takes and gives.

use crate::{LoadError, ModelInfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Modality {
    Image,
    Video,
    Audio,
}

/// One tile, picture, run of frames or stretch of sound. The tower cuts its own patches.
#[derive(Clone, Debug, PartialEq)]
pub struct TowerInput {
    /// Normalised pixels as `[frame][channel][y][x]`, or log-mel as `[mel][frame]`.
    pub values: Vec<f32>,
    /// `[frames, height, width]`, or `[1, mels, frames]`.
    pub size: [usize; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TowerFamily {
    /// SmolVLM too.
    Idefics3,
    Gemma3,
    /// Qwen 3.5 too.
    Qwen3Vl,
    Qwen2Audio,
}

#[derive(Clone, Debug)]
pub struct TowerInfo {
    pub family: TowerFamily,
    /// That of the decoder which it was made for.
    pub hidden_size: usize,
    /// `hidden_size`, and as much again for each deepstack layer.
    pub row_width: usize,
    /// Whether a row sees only the rows before it in the decoder, as text does.
    pub is_causal: bool,
    /// The `[height, width]` or `[mels, frames]` that it was made for, if it has one.
    pub input_size: Option<[usize; 2]>,
    /// Pixels along a patch's side.
    pub patch_size: usize,
    /// Patches along the side of the square that makes one row.
    pub merge_size: usize,
    /// Frames in a patch. The last frame is repeated to fill it.
    pub temporal_patch_size: usize,
    /// A runner's working memory, for each row of the largest frame that it has encoded.
    pub work_bytes_per_row: usize,
    pub parameters: usize,
    pub weight_bytes: usize,
}

impl TowerInfo {
    /// The architectures that its rows are made for, by `model_type` and in GGUF.
    fn decoders(&self) -> impl Iterator<Item = &'static str> {
        let names = match self.family {
            TowerFamily::Idefics3 => "idefics3 smolvlm llama",
            TowerFamily::Gemma3 => "gemma3 gemma3_text",
            // Only deepstack tells the two generations' towers apart.
            TowerFamily::Qwen3Vl if self.row_width > self.hidden_size => {
                "qwen3_vl qwen3_vl_moe qwen3vl qwen3vlmoe"
            }
            TowerFamily::Qwen3Vl => {
                "qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text qwen35 qwen35moe"
            }
            TowerFamily::Qwen2Audio => "qwen2_audio qwen2",
        };
        names.split(' ')
    }

    pub fn name(&self) -> &'static str {
        self.decoders().next().unwrap_or_default()
    }

    /// Refuses a tower that was made for another model.
    pub fn check_fits(&self, model: &ModelInfo) -> Result<(), LoadError> {
        let is_for_it = self.decoders().any(|name| name == model.architecture);
        if is_for_it && self.hidden_size == model.hidden_size {
            return Ok(());
        }
        Err(LoadError::ForeignTower {
            tower: (self.name(), self.hidden_size),
            model: (model.architecture, model.hidden_size),
        })
    }
}
