//! From the final states of an input's rows to one vector.

use std::ops::Range;

use tokenmill_formats::PoolingMode;

/// What is made of an input's pooled states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    Embedding,
    /// One for each label of the classification head.
    Scores,
}

/// Takes rows one at a time and in order, so its bits do not depend on how they were chunked.
#[derive(Clone, Debug)]
pub struct Pooler {
    head: Head,
    modes: Vec<PoolingMode>,
    width: usize,
    rows: Range<usize>,
    next_row: usize,
    /// `width` values for each mode. Empty until the first row, since thousands of inputs may wait.
    values: Vec<f32>,
}

impl Pooler {
    /// Pools the states at positions `rows` in each of `modes`, and joins the results.
    pub fn new(head: Head, modes: &[PoolingMode], width: usize, rows: Range<usize>) -> Self {
        let only_last = modes.iter().all(|&mode| mode == PoolingMode::Last);
        let next_row = if only_last { rows.end.saturating_sub(1) } else { rows.start };
        Self { head, modes: modes.into(), width, rows, next_row, values: Vec::new() }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    /// The position of the first row that [`Self::add`] expects.
    pub fn next_row(&self) -> usize {
        self.next_row
    }

    /// Takes the states from [`Self::next_row`] on. Rows past the pool are ignored.
    pub fn add(&mut self, states: &[f32]) {
        self.values.resize(self.modes.len() * self.width, 0.0);
        for (row, state) in (self.next_row..self.rows.end).zip(states.chunks(self.width)) {
            let is_first = row == self.rows.start;
            for (mode, pool) in self.modes.iter().zip(self.values.chunks_mut(self.width)) {
                let pairs = pool.iter_mut().zip(state);
                match mode {
                    PoolingMode::First | PoolingMode::Max if is_first => {
                        pool.copy_from_slice(state)
                    }
                    PoolingMode::First => {}
                    PoolingMode::Last => pool.copy_from_slice(state),
                    PoolingMode::Max => pairs.for_each(|(max, value)| *max = max.max(*value)),
                    PoolingMode::Mean | PoolingMode::MeanSqrtLen => {
                        pairs.for_each(|(sum, value)| *sum += value);
                    }
                    PoolingMode::WeightedMean => {
                        pairs.for_each(|(sum, value)| *sum += weight(row) * value);
                    }
                }
            }
        }
        self.next_row += states.len() / self.width;
    }

    pub fn is_complete(&self) -> bool {
        !self.rows.is_empty() && self.next_row >= self.rows.end
    }

    /// The modes' results one after another, before any dense layer.
    pub fn pooled(&self) -> Vec<f32> {
        let mut values = self.values.clone();
        for (mode, pool) in self.modes.iter().zip(values.chunks_mut(self.width)) {
            let divisor = match mode {
                PoolingMode::First | PoolingMode::Last | PoolingMode::Max => continue,
                PoolingMode::Mean => self.rows.len() as f32,
                PoolingMode::MeanSqrtLen => (self.rows.len() as f32).sqrt(),
                PoolingMode::WeightedMean => self.rows.clone().map(weight).sum(),
            };
            pool.iter_mut().for_each(|sum| *sum /= divisor);
        }
        values
    }
}

fn weight(row: usize) -> f32 {
    (row + 1) as f32
}
