//! Lays out a media part in the prompt as the model's processor in transformers does.

mod gemma3;
mod idefics3;
mod options;
mod pixels;
mod qwen2_audio;
mod qwen3_vl;
mod settings;

use serde_json::{Map, Value};
use tokenmill_formats::Checkpoint;
use tokenmill_model::{TowerFamily, TowerInfo};
use tokenmill_tokenizer::Tokenizer;

pub use options::Options;

use self::gemma3::Gemma3;
use self::idefics3::Idefics3;
use self::qwen2_audio::Qwen2Audio;
use self::qwen3_vl::Qwen3Vl;
use self::settings::Settings;
use crate::error::{MediaError, Result};
use crate::{Bitmap, Image, Limits, Modality, Piece};

pub(crate) trait Family: Send + Sync {
    /// `None` if the model does not take the modality.
    fn marker(&self, modality: Modality) -> Option<&str>;

    /// The keys of `mm_processor_kwargs` that it reads.
    fn option_names(&self) -> &[&str];

    fn pieces(&self, bitmap: &Bitmap, options: &Options) -> Result<Vec<Piece>>;

    /// What the chat template writes before and after a marker, besides words.
    fn brackets(&self) -> [&str; 2] {
        [""; 2]
    }

    /// `options` ask for low detail.
    fn frames(&self, frames: &[Image], options: &Options) -> Result<Vec<Piece>> {
        let each = frames.iter().map(|frame| self.pieces(&Bitmap::Image(frame.clone()), options));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// What a vision family is made from.
struct Vision<'a> {
    image: Settings,
    video: Settings,
    /// Of the tower's input, where that is fixed.
    side: usize,
    /// Of the square of pixels that becomes one token.
    token_side: usize,
    /// The tower's working memory for each token of a chunk.
    token_work_bytes: usize,
    token: &'a dyn Fn(&str) -> Result<u32>,
}

pub struct Processor(Box<dyn Family>);

impl Processor {
    /// `checkpoint` is the folder or mmproj that the tower came from.
    pub fn new(checkpoint: &Checkpoint, tower: &TowerInfo, tokenizer: &Tokenizer) -> Result<Self> {
        let token = |text: &str| match tokenizer.encode(text, false).as_deref() {
            Ok(&[id]) => Ok(id),
            _ => Err(MediaError::Model(format!("the model's vocabulary has no {text} token"))),
        };
        let vision = || {
            let [image, video] = Settings::read(checkpoint)?;
            let side = tower.input_size.map_or(0, |[height, _]| height);
            let token_side = tower.patch_size * tower.merge_size;
            let (token_work_bytes, token) = (tower.work_bytes_per_row, &token);
            Ok::<_, MediaError>(Vision { image, video, side, token_side, token_work_bytes, token })
        };
        Ok(Self(match tower.family {
            TowerFamily::Idefics3 => Box::new(Idefics3::new(&vision()?)?),
            TowerFamily::Gemma3 => Box::new(Gemma3::new(&vision()?)?),
            TowerFamily::Qwen3Vl => Box::new(Qwen3Vl::new(&vision()?)?),
            TowerFamily::Qwen2Audio => Box::new(Qwen2Audio::new(checkpoint, tower, &token)?),
        }))
    }

    pub fn accepts(&self, modality: Modality) -> bool {
        self.marker(modality).is_some()
    }

    /// All that the chat template writes for one part, which the part's pieces replace.
    pub fn marker(&self, modality: Modality) -> Option<&str> {
        self.0.marker(modality)
    }

    /// What goes before and after a part's pieces in a prompt that no chat template marked.
    pub fn brackets(&self) -> [&str; 2] {
        self.0.brackets()
    }

    /// Lays out consecutive frames that somebody else took from a video: one small view of each,
    /// in pairs for a model that takes pairs.
    pub fn frames(&self, frames: &[Image], options: &Options) -> Result<Vec<Piece>> {
        self.0.frames(frames, &options.clone().low_detail())
    }

    /// Reads `mm_processor_kwargs`. An empty map gives the defaults.
    pub fn options(&self, given: &Map<String, Value>, limits: &Limits) -> Result<Options> {
        Options::parse(given, self.0.option_names(), limits)
    }

    /// Decodes nothing.
    pub fn pieces(&self, bitmap: &Bitmap, options: &Options) -> Result<Vec<Piece>> {
        let pieces = self.0.pieces(bitmap, options)?;
        let tokens = pieces.iter().map(|piece| match piece {
            Piece::Text(_) => 0,
            Piece::Chunk(chunk) => chunk.tokens,
        });
        let (tokens, limit) = (tokens.sum::<usize>(), options.limits.part_tokens);
        if tokens > limit && bitmap.modality() != Modality::Audio {
            return Err(MediaError::Invalid(format!(
                "it would take {tokens} tokens, and the limit for one picture or video is {limit}; \
                 ask for less in mm_processor_kwargs"
            )));
        }
        Ok(pieces)
    }
}

pub(crate) fn refusal(modality: Modality) -> MediaError {
    let what = match modality {
        Modality::Image => "pictures",
        Modality::Video => "video",
        Modality::Audio => "audio",
    };
    MediaError::Invalid(format!("this model does not take {what}"))
}
