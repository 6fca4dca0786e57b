//! Changes the rate of a stream of samples, without shifting it in time.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _, WindowFunction};

use super::RATE;
use crate::error::{MediaError, Result};

/// The filter is as long as a block, and a shorter one would dull the highest frequencies.
const LEAST_BLOCK: usize = 1000;

pub(super) struct Resampler {
    /// `None` if the rate is right already.
    filter: Option<Fft<f32>>,
    block: Vec<f32>,
    out: Vec<f32>,
    delay: usize,
    count: usize,
}

impl Resampler {
    /// For a result of `count` samples.
    pub fn new(rate: usize, count: usize) -> Result<Self> {
        // The delay is half a block. This block has an even length at both rates, so none is left.
        let suits = |&parts: &usize| rate.is_multiple_of(parts) && 2 * rate / parts >= LEAST_BLOCK;
        let parts = [25, 5].into_iter().find(suits).unwrap_or(1);
        let (block, window) = (2 * rate / parts, WindowFunction::BlackmanHarris2);
        let filter = || Fft::new_custom(rate, RATE, block, 1, 1, window, FixedSync::Both);
        let filter = (rate != RATE).then(filter).transpose().map_err(internal)?;
        let delay = filter.as_ref().map_or(0, |filter| filter.output_delay());
        Ok(Self { filter, block: vec![], out: Vec::with_capacity(count + 3 * delay), delay, count })
    }

    pub fn push(&mut self, sample: f32) -> Result<()> {
        let Some(filter) = &mut self.filter else {
            self.out.push(sample);
            return Ok(());
        };
        self.block.push(sample);
        if self.block.len() == filter.input_frames_next() {
            let (start, more) = (self.out.len(), filter.output_frames_next());
            self.out.resize(start + more, 0.0);
            let from = InterleavedSlice::new(&self.block, 1, self.block.len()).map_err(internal)?;
            let to = InterleavedSlice::new_mut(&mut self.out[start..], 1, more);
            filter
                .process_into_buffer(&from, &mut to.map_err(internal)?, None)
                .map_err(internal)?;
            self.block.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<f32>> {
        while self.out.len() < self.delay + self.count {
            self.push(0.0)?;
        }
        self.out.drain(..self.delay);
        self.out.truncate(self.count);
        Ok(self.out)
    }
}

fn internal(error: impl std::fmt::Display) -> MediaError {
    MediaError::Internal(format!("cannot resample: {error}"))
}
