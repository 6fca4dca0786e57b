//! Qwen2-Audio: 25 tokens a second. transformers keeps only the encoder's first window of a sound,
//! where here the rows of each further window follow.

use std::sync::{Arc, LazyLock};

use tokenmill_formats::Checkpoint;
use tokenmill_model::{TowerInfo, TowerInput};

use super::pixels::digest;
use super::settings::Settings;
use super::{Family, Options, refusal};
use crate::audio::{FRAME, HOP, Mel, RATE};
use crate::error::Result;
use crate::{Bitmap, Chunk, Modality, Piece};

const MARKER: &str = "<|AUDIO|>";

pub(super) struct Qwen2Audio {
    mel: Arc<Mel>,
    bands: usize,
    /// In samples.
    window: usize,
    /// Frames to a position of the encoder, and positions to a token.
    stride: usize,
    pooled: usize,
    placeholder: u32,
}

impl Qwen2Audio {
    pub fn new(
        checkpoint: &Checkpoint,
        tower: &TowerInfo,
        token: &dyn Fn(&str) -> Result<u32>,
    ) -> Result<Self> {
        let [bands, frames] = tower.input_size.unwrap_or_default();
        let window = frames * HOP;
        if let Checkpoint::Folder(folder) = checkpoint {
            let joined = folder.json("processor_config.json")?.unwrap_or_default();
            let own = joined.get("feature_extractor").cloned();
            let settings = Settings(own.or(folder.json("preprocessor_config.json")?).into());
            settings.require("feature_size", bands)?;
            settings.require("sampling_rate", RATE)?;
            settings.require("n_fft", FRAME)?;
            settings.require("hop_length", HOP)?;
            settings.require("padding_side", "right")?;
            let seconds = window as f64 / RATE as f64;
            for (key, only) in [("chunk_length", seconds), ("dither", 0.0), ("padding_value", 0.0)]
            {
                settings.get(key, |value| value.as_f64().filter(|&number| number == only))?;
            }
        }
        let (mel, placeholder) = (Arc::new(Mel::new(bands, frames)), token(MARKER)?);
        let (stride, pooled) = (tower.patch_size, tower.merge_size);
        Ok(Self { mel, bands, window, stride, pooled, placeholder })
    }
}

impl Family for Qwen2Audio {
    fn marker(&self, modality: Modality) -> Option<&str> {
        (modality == Modality::Audio).then_some(MARKER)
    }

    fn brackets(&self) -> [&str; 2] {
        ["<|audio_bos|>", "<|audio_eos|>"]
    }

    fn option_names(&self) -> &[&str] {
        &[]
    }

    fn pieces(&self, bitmap: &Bitmap, _: &Options) -> Result<Vec<Piece>> {
        let Bitmap::Audio(audio) = bitmap else { return Err(refusal(bitmap.modality())) };
        let (file, count) = (audio.clone(), audio.sample_count());
        let samples = Arc::new(LazyLock::new(move || file.samples()));
        let chunk = |start: usize| {
            let len = self.window.min(count - start);
            // A remainder too short for a token takes in some of the silence after it.
            let positions = len.div_ceil(HOP * self.stride).max(self.pooled);
            let size = [1, self.bands, positions * self.stride + 1];
            let (samples, mel) = (Arc::clone(&samples), Arc::clone(&self.mel));
            Piece::Chunk(Chunk {
                modality: Modality::Audio,
                placeholder: self.placeholder,
                tokens: positions / self.pooled,
                grid: None,
                digest: digest(&audio.digest, &[&[start]]),
                decoding_bytes: count * size_of::<f32>(),
                source: Arc::new(move || {
                    let samples = samples.as_ref().as_ref().map_err(Clone::clone)?;
                    let values = mel.spectrogram(&samples[start..][..len], size[2]);
                    Ok(TowerInput { values, size })
                }),
            })
        };
        Ok((0..count).step_by(self.window).map(chunk).collect())
    }
}
