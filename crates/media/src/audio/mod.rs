//! Sound: from a WAV, MP3 or FLAC file to mono samples at 16 kHz.

mod container;
mod mel;
mod resample;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use symphonia::core::codecs::audio::well_known::CODEC_ID_MP3;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoderOptions};
use symphonia::core::formats::Track;

use crate::error::Result;
use crate::{Limits, interest};
pub(crate) use container::is_sound;
use container::{Reader, invalid, next_packet, unreadable};
pub(crate) use mel::{FRAME, HOP, Mel};
use resample::Resampler;

/// Samples a second, as every Whisper-style encoder takes them.
pub(crate) const RATE: usize = 16_000;
const RATES: std::ops::RangeInclusive<usize> = 1_000..=384_000;
/// Full scale is 1. Some programs store floats on the scale of integers, and no sound is louder.
const LOUDEST: f32 = (1u64 << 31) as f32;

/// A sound of known length. A file is not decoded until its samples are wanted.
#[derive(Clone)]
pub struct Audio {
    content: Content,
    pub(crate) digest: [u8; 32],
    rate: usize,
    /// Samples of one channel: those that the codec puts first, and those of the sound.
    delay: usize,
    length: usize,
}

#[derive(Clone)]
enum Content {
    File(Arc<[u8]>),
    Samples(Arc<[f32]>),
    Absent,
}

impl Audio {
    /// Of the samples that it takes and gives.
    pub const SAMPLE_RATE: usize = RATE;

    /// Counts the file's packets, since its header may leave the length out or be wrong.
    pub(crate) fn open(bytes: Arc<[u8]>, limits: &Limits) -> Result<Self> {
        let [rate, delay, length] = guarded(|| measure(container::open(&bytes)?, limits))?;
        let digest = blake3::hash(&bytes).into();
        Ok(Self { content: Content::File(bytes), digest, rate, delay, length })
    }

    /// One channel at [`Self::SAMPLE_RATE`].
    pub fn from_samples(samples: &[f32], limits: &Limits) -> Result<Self> {
        let measured = Self::placeholder(samples.len(), limits)?;
        check_loudness(samples)?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(b"pcm");
        for sample in samples {
            hasher.update(&sample.to_le_bytes());
        }
        Ok(Self {
            content: Content::Samples(samples.into()),
            digest: hasher.finalize().into(),
            ..measured
        })
    }

    /// A sound of `length` samples that can be laid out, to count its tokens, but not encoded.
    pub fn placeholder(length: usize, limits: &Limits) -> Result<Self> {
        if check_length(length as u64, RATE, limits)? == 0 {
            return Err(invalid("holds no sound"));
        }
        Ok(Self { content: Content::Absent, digest: [0; 32], rate: RATE, delay: 0, length })
    }

    /// What [`Self::from_samples`] was given.
    pub fn held_samples(&self) -> Option<&[f32]> {
        match &self.content {
            Content::Samples(samples) => Some(samples),
            _ => None,
        }
    }

    pub fn seconds(&self) -> f64 {
        self.length as f64 / self.rate as f64
    }

    /// At [`Self::SAMPLE_RATE`].
    pub fn sample_count(&self) -> usize {
        (self.length as u64 * RATE as u64).div_ceil(self.rate as u64) as usize
    }

    /// The mean of the channels at 16 kHz. Only one packet is ever held at the file's own rate.
    pub fn samples(&self) -> Result<Vec<f32>> {
        let bytes = match &self.content {
            Content::File(bytes) => bytes,
            Content::Samples(samples) => return Ok(samples.to_vec()),
            Content::Absent => return Err(invalid("is a placeholder")),
        };
        guarded(|| {
            let mut reader = container::open(bytes)?;
            let options = AudioDecoderOptions::default().gapless(false);
            let decoder = symphonia::default::get_codecs();
            let mut decoder =
                decoder.make_audio_decoder(track(&reader)?.1, &options).map_err(unreadable)?;
            let mut resampler = Resampler::new(self.rate, self.sample_count())?;
            let (mut values, mut seen) = (Vec::<f32>::new(), 0);
            let wanted = self.delay..self.delay + self.length;
            while let Some(packet) = next_packet(&mut reader)? {
                interest::check()?;
                let sound = decoder.decode(&packet).map_err(unreadable)?;
                sound.copy_to_vec_interleaved(&mut values);
                check_loudness(&values)?;
                for channels in values.chunks_exact(sound.num_planes()) {
                    if wanted.contains(&seen) {
                        resampler.push(channels.iter().sum::<f32>() / channels.len() as f32)?;
                    }
                    seen += 1;
                }
            }
            if seen < wanted.end {
                return Err(invalid("is damaged: part of it cannot be decoded"));
            }
            resampler.finish()
        })
    }
}

fn track<'a>(reader: &'a Reader) -> Result<(&'a Track, &'a AudioCodecParameters)> {
    let track = reader.tracks().first();
    let found = track.and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)));
    found.ok_or_else(|| invalid("holds no sound"))
}

/// The rate, the delay and the length.
fn measure(mut reader: Reader, limits: &Limits) -> Result<[usize; 3]> {
    let (track, codec) = track(&reader)?;
    let rate = codec.sample_rate.unwrap_or(0) as usize;
    if !RATES.contains(&rate) {
        let (least, most) = RATES.into_inner();
        return Err(invalid(format!("has a rate of {rate} Hz; it must be {least} to {most}")));
    }
    let [delay, padding] = [track.delay, track.padding].map(|count| u64::from(count.unwrap_or(0)));
    let stated = track.num_frames.unwrap_or(0);
    // The reader trims MP3 to its stated length, which would drop the second of two joined files.
    let mp3_frame = (codec.codec == CODEC_ID_MP3).then_some(if rate < 32_000 { 576 } else { 1152 });
    let check = |length| check_length(length, rate, limits);
    check(stated)?;
    let (mut stored, mut length) = (0, 0);
    while let Some(packet) = next_packet(&mut reader)? {
        stored += mp3_frame.unwrap_or(packet.dur.get());
        length = check(stored.saturating_sub(delay + padding))?;
    }
    // Encoders disagree on whether the frame that holds the length is part of it.
    if length + mp3_frame.unwrap_or(0) < stated {
        let [length, stated] = [length, stated].map(|count| count as f64 / rate as f64);
        let problem = format!("is cut off or damaged: it has {length:.2} of {stated:.2} seconds");
        return Err(invalid(problem));
    }
    if length == 0 {
        return Err(invalid("holds no sound"));
    }
    Ok([rate, delay as usize, length as usize])
}

fn check_length(length: u64, rate: usize, limits: &Limits) -> Result<u64> {
    let limit = limits.audio_seconds;
    match length <= (limit as u64).saturating_mul(rate as u64) {
        true => Ok(length),
        false => Err(invalid(format!("is longer than the limit of {limit} seconds"))),
    }
}

fn check_loudness(samples: &[f32]) -> Result<()> {
    match samples.iter().all(|sample| sample.abs() <= LOUDEST) {
        true => Ok(()),
        false => Err(invalid("has samples that are not finite or far beyond full scale")),
    }
}

/// A decoder that trips over a file has found it damaged.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(invalid("is damaged")))
}
