//! The files that `run` puts before its first question.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokenmill_chat::prompt::Media;
use tokenmill_model::Modality;

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Attachments {
    /// A PNG, JPEG, WebP or GIF picture to ask about; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// A video to ask about, which needs ffmpeg; may be repeated
    #[arg(long, value_name = "FILE")]
    video: Vec<PathBuf>,
    /// A WAV, MP3 or FLAC sound to ask about; may be repeated
    #[arg(long, value_name = "FILE")]
    audio: Vec<PathBuf>,
}

impl Attachments {
    pub fn read(&self) -> Result<Vec<Media>> {
        let mut all = Vec::new();
        for (flag, modality, paths) in [
            ("--image", Modality::Image, &self.image),
            ("--video", Modality::Video, &self.video),
            ("--audio", Modality::Audio, &self.audio),
        ] {
            for path in paths {
                let (name, mut bytes) = (format!("{flag} {}", path.display()), Vec::new());
                File::open(path)
                    .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
                    .with_context(|| format!("cannot read {name}"))?;
                ensure!(
                    bytes.len() as u64 <= MAX_FILE_BYTES,
                    "{name} is over {} MiB",
                    MAX_FILE_BYTES >> 20
                );
                all.push(Media::new(modality, bytes, name));
            }
        }
        Ok(all)
    }
}
