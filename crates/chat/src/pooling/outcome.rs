//! From the engine's vectors to a request's result.

use futures::StreamExt;
use tokenmill_engine::Event;

use super::error::PoolFailure;
use super::parts::Parts;
use super::request::Output;
use crate::reply::{Outcome, Stopwatch, Usage};

/// A running request. Dropping it cancels the work.
pub struct Pending {
    /// `None` once it has ended.
    parts: Option<Parts>,
    result: Pooled,
    finishing: Finishing,
    stopwatch: Stopwatch,
}

#[derive(Debug, Default, PartialEq)]
pub struct Pooled {
    /// One for each item, in order. Every number is finite.
    pub vectors: Vec<Vec<f32>>,
    pub usage: Usage,
}

#[derive(Clone, Copy)]
pub(super) struct Finishing {
    pub output: Output,
    pub width: usize,
    pub normalize: bool,
}

impl Pending {
    pub(super) fn new(
        parts: Parts,
        items: usize,
        prompt_tokens: usize,
        finishing: Finishing,
        stopwatch: Stopwatch,
    ) -> Self {
        let usage = Usage { prompt_tokens, ..Usage::default() };
        let result = Pooled { vectors: vec![Vec::new(); items], usage };
        Self { parts: Some(parts), result, finishing, stopwatch }
    }

    /// Waits for every item. If one fails, the others are cancelled.
    pub async fn whole(mut self) -> Result<Pooled, PoolFailure> {
        let gathered = self.gather().await;
        self.end(if gathered.is_ok() { Outcome::Finished } else { Outcome::Failed });
        gathered.map(|()| std::mem::take(&mut self.result)).map_err(PoolFailure)
    }

    async fn gather(&mut self) -> Result<(), String> {
        let Self { parts, result: Pooled { vectors, usage }, finishing, stopwatch } = self;
        let mut events = parts.as_mut().map(Parts::events);
        while let Some(events) = events.as_mut()
            && let Some((index, event)) = events.next().await
        {
            match event {
                Event::Started { cached_tokens, began } => {
                    stopwatch.started(began);
                    usage.cached_tokens += cached_tokens;
                }
                Event::Pooled(vector) if vector.iter().all(|value| value.is_finite()) => {
                    vectors[index] = finishing.apply(vector);
                }
                Event::Pooled(_) => {
                    return Err(format!("its output for item {index} is not a finite number"));
                }
                Event::Failed(message) | Event::Unsatisfiable(message) => return Err(message),
                Event::Finished(_) | Event::PromptScores(_) | Event::Token { .. } => {}
            }
        }
        if vectors.iter().any(Vec::is_empty) { Err("the engine stopped".into()) } else { Ok(()) }
    }

    /// The work is cancelled before anybody hears that it is.
    fn end(&mut self, outcome: Outcome) {
        let replica = self.parts.take().and_then(|parts| parts.replica());
        self.stopwatch.stop(outcome, replica);
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.end(Outcome::Cancelled);
    }
}

impl Pooled {
    /// Each item's index and the sigmoid of its raw score, best first. The order is that of the raw
    /// scores, which still differ where sigmoid rounds to 1.
    pub fn ranking(&self) -> Vec<(usize, f32)> {
        let mut scores = Vec::from_iter(self.vectors.iter().map(|scores| scores[0]).enumerate());
        scores.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        scores.into_iter().map(|(index, score)| (index, sigmoid(score))).collect()
    }
}

impl Finishing {
    /// An embedding is cut and then normalised. Scores are the other way round, so that a
    /// probability does not depend on how many are shown.
    fn apply(self, mut values: Vec<f32>) -> Vec<f32> {
        match (self.output, &mut values[..]) {
            _ if !self.normalize => {}
            (Output::Embedding, all) => scale_to_unit_length(&mut all[..self.width]),
            (_, [only]) => *only = sigmoid(*only),
            (_, several) => softmax(several),
        }
        values.truncate(self.width);
        values.shrink_to_fit();
        values
    }
}

/// A vector of zeros stays so.
fn scale_to_unit_length(values: &mut [f32]) {
    let length = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 {
        values.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    }
}

fn sigmoid(score: f32) -> f32 {
    (1.0 / (1.0 + f64::from(-score).exp())) as f32
}

fn softmax(scores: &mut [f32]) {
    let best = f64::from(scores.iter().copied().fold(f32::MIN, f32::max));
    let weight = |score: f32| (f64::from(score) - best).exp();
    let total: f64 = scores.iter().copied().map(weight).sum();
    scores.iter_mut().for_each(|score| *score = (weight(*score) / total) as f32);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalized(output: Output, width: usize, values: &[f32]) -> Vec<f32> {
        Finishing { output, width, normalize: true }.apply(values.into())
    }

    #[test]
    fn extreme_values_stay_finite() {
        assert_eq!(normalized(Output::Embedding, 2, &[0.0, 0.0, 1.0]), [0.0, 0.0]);
        assert_eq!(normalized(Output::Embedding, 2, &[f32::MAX, 0.0]), [1.0, 0.0]);
        assert_eq!(normalized(Output::Scores, 1, &[f32::MIN]), [0.0]);
        assert_eq!(normalized(Output::Scores, 2, &[f32::MAX, f32::MIN, f32::MAX]), [0.5, 0.0]);
    }

    #[test]
    fn scores_that_sigmoid_rounds_alike_keep_their_order_and_ties_keep_the_input_s() {
        let vectors = [30.0, 0.0, 40.0, 0.0].map(|score| vec![score]).into();
        let ranking = Pooled { vectors, ..Pooled::default() }.ranking();
        assert_eq!(ranking, [(2, 1.0), (0, 1.0), (1, 0.5), (3, 0.5)]);
    }
}
