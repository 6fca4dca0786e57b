//! The stages that use random numbers.

use super::{List, Stage};
use crate::candidates::{self, Candidate, MASKED};
use crate::draw::Noise;
use crate::mirostat::Steering;
use crate::softmax::Scale;
use crate::{Mirostat, SampleError};

#[derive(Clone)]
struct Random {
    noise: Noise,
    used: u64,
}

impl Random {
    fn new(seed: u64, stream: u32) -> Self {
        Self { noise: Noise::new(seed, stream), used: 0 }
    }

    fn next(&mut self) -> Noise {
        self.used += 1;
        self.noise.at(self.used - 1)
    }
}

/// Selects a token by its probability.
#[derive(Clone)]
pub struct Distribution {
    random: Random,
    /// Both count since the last rewind.
    drawn: u64,
    accepted: u64,
}

impl Distribution {
    pub fn new(seed: u64) -> Self {
        Self { random: Random::new(seed, 0), drawn: 0, accepted: 0 }
    }
}

impl Stage for Distribution {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        self.drawn += 1;
        list.draw(self.random.next()).map(drop)
    }

    fn accept(&mut self, _: u32) -> Result<(), SampleError> {
        self.accepted = self.drawn.min(self.accepted + 1);
        Ok(())
    }

    fn rewind(&mut self) {
        // A caller that never accepts must still get new numbers.
        if self.accepted > 0 {
            self.random.used -= self.drawn - self.accepted;
        }
        (self.drawn, self.accepted) = (0, 0);
    }
}

/// Mirostat: cuts the list, selects a token, and corrects its limit by that token's surprise.
#[derive(Clone)]
pub struct Steered {
    steering: Steering,
    random: Random,
}

impl Steered {
    pub fn new(settings: Mirostat, seed: u64) -> Self {
        Self { steering: Steering::new(settings), random: Random::new(seed, 0) }
    }

    /// The first version fits Zipf's law to the best `fitted_tokens` of `vocab_size`.
    pub fn fitting(self, fitted_tokens: usize, vocab_size: usize) -> Self {
        Self { steering: self.steering.fitting(fitted_tokens.max(1), vocab_size), ..self }
    }
}

impl Stage for Steered {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        let mut kept: Vec<Candidate> = Vec::new();
        list.cut(1, |scan, scale, survivors| {
            self.steering.truncate(scan, scale, survivors, &mut Vec::new());
            kept.clone_from(survivors);
        })?;
        let drawn = list.draw(self.random.next())?;
        let scale = Scale::new(candidates::max_logit(&kept), 1.0);
        self.steering.observe(list.entries[drawn].logit.min(f32::MAX), &kept, scale);
        self.steering.accept();
        Ok(())
    }
}

/// XTC: at times drops the tokens that reach a threshold, except for the least likely of them.
#[derive(Clone)]
pub struct ExcludeTop {
    chance: f32,
    threshold: f32,
    at_least: usize,
    random: Random,
}

impl ExcludeTop {
    pub fn new(chance: f32, threshold: f32, at_least: usize, seed: u64) -> Self {
        // Its own stream, because callers give it the seed of the draw that follows.
        Self { chance, threshold, at_least, random: Random::new(seed, 1) }
    }
}

impl Stage for ExcludeTop {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        if self.random.next().uniform(0) > f64::from(self.chance) {
            return Ok(());
        }
        list.normalise()?;
        let likely = list.entries.iter();
        let likely: Vec<_> = likely
            .filter(|entry| entry.logit != MASKED && entry.probability >= self.threshold)
            .collect();
        let Some(least) = likely.iter().rev().min_by(|a, b| a.logit.total_cmp(&b.logit)) else {
            return Ok(());
        };
        if list.entries.len() - (likely.len() - 1) >= self.at_least {
            let spared = least.token;
            list.retain(|entry| entry.probability < self.threshold || entry.token == spared);
        }
        Ok(())
    }
}

/// Selects tokens whose probability is near a target, which it moves so that their average meets it.
#[derive(Clone)]
pub struct AdaptiveP {
    target: f32,
    decay: f32,
    /// A moving average of the accepted tokens' probabilities.
    average: f32,
    /// The token that was drawn last, with its probability before this stage.
    pending: Option<(u32, f32)>,
    random: Random,
}

impl AdaptiveP {
    const PEAK_LOGIT: f32 = 5.0;
    const SHARPNESS: f32 = 10.0;
    const WIDTH: f32 = 0.3;

    /// With a negative `target` it is a plain draw. The average spans `1 / (1 - decay)` tokens.
    pub fn new(target: f32, decay: f32, seed: u64) -> Self {
        let (decay, random) = (decay.clamp(0.0, 0.99), Random::new(seed, 0));
        Self { target, decay, average: target, pending: None, random }
    }
}

impl Stage for AdaptiveP {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        if self.target < 0.0 {
            return list.draw(self.random.next()).map(drop);
        }
        list.normalise()?;
        let before: Vec<_> = list.entries.iter().map(|entry| entry.probability).collect();
        let aim = (2.0 * self.target.min(1.0) - self.average).clamp(0.0, 1.0);
        for entry in list.entries.iter_mut().filter(|entry| entry.logit != MASKED) {
            let distance = (entry.probability - aim).abs() / Self::WIDTH;
            entry.logit = Self::PEAK_LOGIT - Self::SHARPNESS * distance.powi(2) / (1.0 + distance);
        }
        list.sorted = false;
        let drawn = list.draw(self.random.next())?;
        self.pending = Some((list.entries[drawn].token, before[drawn]));
        Ok(())
    }

    fn accept(&mut self, token: u32) -> Result<(), SampleError> {
        if let Some((_, probability)) = self.pending.take().filter(|&(drawn, _)| drawn == token) {
            self.average = self.decay * self.average + (1.0 - self.decay) * probability;
        }
        Ok(())
    }
}
