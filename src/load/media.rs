//! `--mmproj` and the limits on media: which encoder a model gets.

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use tokenmill_devices::is_device_failure;
use tokenmill_formats::Checkpoint;
use tokenmill_media::{Encoder, Limits, Processor, TowerSource};
use tokenmill_model::{LoadError, LoadOptions, Modality, ModelInfo, Tower, TowerInfo};
use tokenmill_tokenizer::Tokenizer;

use crate::source::Source;
use crate::terminal::warn;
use crate::values::at_least_one;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Media")]
pub struct MediaArgs {
    /// The image or audio encoder of a GGUF model: a file, or org/repo:FILE.gguf
    #[arg(long, value_name = "FILE")]
    pub mmproj: Option<String>,
    /// Load no image or audio encoder
    #[arg(long, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    text_only: Option<bool>,
    /// Most pixels in a picture; a video's frame may have a quarter as many [default: 67108864]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    max_media_pixels: Option<usize>,
    /// Most tokens that one picture or video may become [default: 16384]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    max_media_tokens: Option<usize>,
    /// Most frames that are taken from a video [default: 256]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    max_media_frames: Option<usize>,
    /// The longest video or sound [default: 3600 for video, 1800 for sound]
    #[arg(long, value_name = "SECONDS", value_parser = at_least_one)]
    max_media_seconds: Option<usize>,
}

/// All of a model's encoder but its weights, before its memory is settled.
pub struct Media {
    pub info: TowerInfo,
    processor: Processor,
    limits: Limits,
}

impl Media {
    pub fn takes(&self, modality: Modality) -> bool {
        self.processor.accepts(modality)
    }

    /// Lowers the limits to suit the memory that is `free` beside the weights.
    pub fn fit(&mut self, free: u64) {
        self.limits = self.limits.clone().within(free.try_into().unwrap_or(usize::MAX), &self.info);
    }

    /// The most that decoding and encoding take, once it has been fitted.
    pub fn working_bytes(&self) -> u64 {
        self.limits.work_bytes as u64 + self.limits.held_bytes as u64
    }

    /// `tower` gives the weights that work at the time.
    pub fn start(self, cache_bytes: u64, tower: impl TowerSource) -> Encoder {
        Encoder::new(self.processor, &self.info, tower, self.limits, cache_bytes as usize)
    }
}

impl MediaArgs {
    /// Finds what would fail a load, but downloads nothing.
    pub fn check(&self) -> Result<()> {
        match &self.mmproj {
            Some(name) if Source::named(name).is_local() => self.open().map(drop),
            _ => Ok(()),
        }
    }

    /// The file that `--mmproj` names.
    pub fn open(&self) -> Result<Option<Checkpoint>> {
        let Some(name) = self.mmproj.as_ref().filter(|_| self.text_only != Some(true)) else {
            return Ok(None);
        };
        let open = || -> Result<_> {
            let checkpoint = Source::named(name).open()?;
            let tower = Tower::outline(&checkpoint, &LoadOptions::default())?;
            ensure!(tower.is_some(), "it holds no image or audio encoder");
            Ok(Some(checkpoint))
        };
        open().with_context(|| format!("cannot load --mmproj {name}"))
    }

    /// What the encoder's weights will take. `files` are the mmproj's, or else the model's.
    pub fn weight_bytes(&self, files: &Checkpoint, options: &LoadOptions) -> u64 {
        let tower = Tower::outline(files, options).ok().flatten();
        tower.filter(|_| self.text_only != Some(true)).map_or(0, |info| info.weight_bytes as u64)
    }

    /// A model still serves text if the encoder in its own files cannot be used. `weights` reads
    /// them once all else is found to be sound.
    pub fn load<T>(
        &self,
        files: &Checkpoint,
        (model, tokenizer): (&ModelInfo, &Tokenizer),
        options: &LoadOptions,
        weights: impl Fn() -> Result<Option<T>, LoadError>,
    ) -> Result<Option<(T, Media)>> {
        let load = || -> Result<_> {
            let Some(info) = Tower::outline(files, options)? else { return Ok(None) };
            info.check_fits(model)?;
            let (processor, limits) = (Processor::new(files, &info, tokenizer)?, self.limits());
            Ok(weights()?.map(|tower| (tower, Media { info, processor, limits })))
        };
        match &self.mmproj {
            _ if self.text_only == Some(true) => Ok(None),
            Some(name) => load().with_context(|| format!("cannot use --mmproj {name}")),
            None => load().or_else(|error| {
                if is_device_failure(&*error) {
                    return Err(error);
                }
                warn(format_args!(
                    "this model takes only text, since its encoder cannot be used: {error:#}"
                ));
                Ok(None)
            }),
        }
    }

    fn limits(&self) -> Limits {
        let usual = Limits::default();
        Limits {
            pixels: self.max_media_pixels.unwrap_or(usual.pixels),
            part_tokens: self.max_media_tokens.unwrap_or(usual.part_tokens),
            // An operator who gives a number of tokens has decided that they are worth their memory.
            work_bytes: self.max_media_tokens.map_or(usual.work_bytes, |_| usize::MAX),
            video_frames: self.max_media_frames.unwrap_or(usual.video_frames),
            video_seconds: self.max_media_seconds.unwrap_or(usual.video_seconds),
            audio_seconds: self.max_media_seconds.unwrap_or(usual.audio_seconds),
            ..usual
        }
    }
}
