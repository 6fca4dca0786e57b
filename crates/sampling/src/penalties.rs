//! Repetition, frequency and presence penalties.

use crate::SamplingParams;

#[derive(Clone)]
pub(crate) struct Penalties {
    repetition: f32,
    frequency: f32,
    presence: f32,
    /// Each token seen so far, in id order, with the times it was generated (0: only in the prompt).
    seen: Vec<(u32, u32)>,
}

impl Penalties {
    /// `None` when the penalties would change nothing.
    pub fn new(params: &SamplingParams, prompt: &[u32]) -> Option<Self> {
        let (repetition, frequency, presence) =
            (params.repetition_penalty, params.frequency_penalty, params.presence_penalty);
        let mut seen = Vec::new();
        if repetition != 1.0 {
            seen.extend(prompt.iter().map(|&token| (token, 0)));
            seen.sort_unstable();
            seen.dedup();
        } else if frequency == 0.0 && presence == 0.0 {
            return None;
        }
        Some(Self { repetition, frequency, presence, seen })
    }

    pub fn accept(&mut self, token: u32) {
        match self.seen.binary_search_by_key(&token, |&(token, _)| token) {
            Ok(index) => self.seen[index].1 += 1,
            Err(index) => self.seen.insert(index, (token, 1)),
        }
    }

    /// Undoes one [`Self::accept`].
    pub fn forget(&mut self, token: u32) {
        if let Ok(index) = self.seen.binary_search_by_key(&token, |&(token, _)| token) {
            self.seen[index].1 -= 1;
            if self.seen[index].1 == 0 {
                self.seen.remove(index);
            }
        }
    }

    pub fn seen(&self) -> &[(u32, u32)] {
        &self.seen
    }

    pub fn apply(&self, logits: &mut [f32]) {
        for &(token, count) in &self.seen {
            if let Some(logit) = logits.get_mut(token as usize).filter(|logit| logit.is_finite()) {
                *logit = self.penalised(*logit, count);
            }
        }
    }

    #[inline]
    pub fn penalised(&self, logit: f32, count: u32) -> f32 {
        let mut value = if logit > 0.0 { logit / self.repetition } else { logit * self.repetition };
        if count > 0 {
            value -= self.frequency * count as f32 + self.presence;
        }
        // An extreme penalty must neither mask a token nor look like a broken model.
        value.clamp(f32::MIN, f32::MAX)
    }
}
