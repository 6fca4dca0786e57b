//! The stages that change the logits of a few tokens.

use std::collections::{BTreeMap, VecDeque};

use super::{List, Stage};
use crate::penalties::Penalties;
use crate::{SampleError, SamplingParams};

/// Adds to some tokens' logits. Minus infinity masks a token.
#[derive(Clone)]
pub struct Bias(Vec<(u32, f32)>);

impl Bias {
    pub fn new(biases: impl IntoIterator<Item = (u32, f32)>) -> Self {
        let mut sums = BTreeMap::new();
        for (token, bias) in biases {
            let sum: &mut f32 = sums.entry(token).or_default();
            *sum = (*sum + bias.min(f32::MAX)).min(f32::MAX);
        }
        Self(sums.into_iter().collect())
    }
}

impl Stage for Bias {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        list.adjust(&self.0, |logit, bias| logit + bias);
        Ok(())
    }
}

/// Repetition, frequency and presence penalties over the latest accepted tokens.
#[derive(Clone)]
pub struct RecentPenalties {
    penalties: Penalties,
    recent: VecDeque<u32>,
    window: usize,
}

impl RecentPenalties {
    /// `None` when they would change nothing.
    pub fn new(window: usize, repetition: f32, frequency: f32, presence: f32) -> Option<Self> {
        let params = SamplingParams {
            repetition_penalty: repetition,
            frequency_penalty: frequency,
            presence_penalty: presence,
            ..SamplingParams::default()
        };
        let penalties = Penalties::new(&params, &[]).filter(|_| window > 0)?;
        Some(Self { penalties, recent: VecDeque::new(), window })
    }
}

impl Stage for RecentPenalties {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        list.adjust(self.penalties.seen(), |logit, count| self.penalties.penalised(logit, count));
        Ok(())
    }

    fn accept(&mut self, token: u32) -> Result<(), SampleError> {
        if self.recent.len() == self.window
            && let Some(oldest) = self.recent.pop_front()
        {
            self.penalties.forget(oldest);
        }
        self.recent.push_back(token);
        self.penalties.accept(token);
        Ok(())
    }
}
