//! Whisper's log-mel spectrogram.

use std::f64::consts::PI;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};

use super::RATE;

/// Samples in a frame, and between frames.
pub(crate) const FRAME: usize = 400;
pub(crate) const HOP: usize = 160;
/// Powers of ten: of silence, and the most that anything counts as below the loudest value.
const SILENCE: f32 = -10.0;
const RANGE: f32 = 8.0;

pub(crate) struct Mel {
    fft: Arc<dyn RealToComplex<f32>>,
    taper: Vec<f32>,
    /// Each band's first frequency bin, and its weights from there on.
    bands: Vec<(usize, Vec<f32>)>,
    /// The frames to which the reference pads every sound with silence.
    window: usize,
}

impl Mel {
    pub fn new(bands: usize, window: usize) -> Self {
        let hann = |index| (PI * index as f64 / FRAME as f64).sin().powi(2) as f32;
        let top = to_mel(RATE as f64 / 2.0);
        let edge = |index| to_hertz(top * index as f64 / (bands + 1) as f64);
        Self {
            fft: RealFftPlanner::new().plan_fft_forward(FRAME),
            taper: (0..FRAME).map(hann).collect(),
            bands: (0..bands).map(|band| triangle([band, band + 1, band + 2].map(edge))).collect(),
            window,
        }
    }

    /// The first `frames` frames of at most a window of samples, band by band. Frames beyond the
    /// window are zeros, as a convolution pads it.
    pub fn spectrogram(&self, samples: &[f32], frames: usize) -> Vec<f32> {
        let (mut frame, mut bins) = (self.fft.make_input_vec(), self.fft.make_output_vec());
        let mut scratch = self.fft.make_scratch_vec();
        let mut values = vec![SILENCE; self.bands.len() * frames];
        let (last, mut loudest) = (self.window * HOP - 1, SILENCE);
        for time in 0..(samples.len() + FRAME / 2).div_ceil(HOP).min(self.window) {
            for (offset, (value, taper)) in frame.iter_mut().zip(&self.taper).enumerate() {
                // Frames are centred, and the window is mirrored at both ends.
                let index = (time * HOP + offset).abs_diff(FRAME / 2);
                *value = taper * samples.get(last - last.abs_diff(index)).unwrap_or(&0.0);
            }
            let done = self.fft.process_with_scratch(&mut frame, &mut bins, &mut scratch);
            done.expect("the transform made its own buffers");
            for ((first, weights), row) in self.bands.iter().zip(values.chunks_mut(frames)) {
                let powers = weights.iter().zip(&bins[*first..]);
                let power: f32 = powers.map(|(weight, bin)| weight * bin.norm_sqr()).sum();
                let level = power.log10().max(SILENCE);
                loudest = loudest.max(level);
                if let Some(value) = row.get_mut(time) {
                    *value = level;
                }
            }
        }
        for row in values.chunks_mut(frames) {
            let (inside, beyond) = row.split_at_mut(frames.min(self.window));
            inside.iter_mut().for_each(|value| *value = (value.max(loudest - RANGE) + 4.0) / 4.0);
            beyond.fill(0.0);
        }
        values
    }
}

/// A filter of unit area.
fn triangle([low, peak, high]: [f64; 3]) -> (usize, Vec<f32>) {
    let step = RATE as f64 / FRAME as f64;
    let first = (low / step).ceil() as usize;
    let weight = |hertz: f64| {
        let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
        (height * 2.0 / (high - low)) as f32
    };
    let within = (first..).map(|bin| bin as f64 * step).take_while(|&hertz| hertz < high);
    (first, within.map(weight).collect())
}

/// Slaney's scale above 1 kHz, which is 15 mels: 27 mels to a factor of 6.4.
fn to_mel(hertz: f64) -> f64 {
    15.0 + 27.0 * (hertz / 1000.0).log(6.4)
}

/// The scale is linear below 1 kHz.
fn to_hertz(mel: f64) -> f64 {
    1000.0 * if mel < 15.0 { mel / 15.0 } else { 6.4f64.powf((mel - 15.0) / 27.0) }
}
