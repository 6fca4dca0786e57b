//! What the latest decode gave. C borrows these arrays until the next.

use anyhow::{Context, Result};
use tokenmill_model::Context as Core;

use super::settings::HeadStates;

/// Rows of one width. It keeps its memory between decodes.
#[derive(Default)]
pub(super) struct Table {
    values: Vec<f32>,
    width: usize,
    rows: usize,
}

impl Table {
    /// Every row must then be set.
    pub fn reshape(&mut self, rows: usize, width: usize) -> Result<()> {
        (self.rows, self.width) = (0, width);
        if let Some(more) = (rows * width).checked_sub(self.values.len()) {
            self.values.try_reserve_exact(more).context("the outputs do not fit in memory")?;
            self.values.resize(rows * width, 0.0);
        }
        self.rows = rows;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn set(&mut self, row: usize, values: &[f32]) {
        self.values[row * self.width..][..self.width].copy_from_slice(values);
    }

    pub fn get(&self, row: usize) -> Option<&[f32]> {
        (row < self.rows).then(|| &self.values[row * self.width..][..self.width])
    }

    /// For C, which may write to it and read on into the later rows.
    pub fn lend(&mut self, row: usize) -> Option<*mut f32> {
        (row < self.rows).then(|| self.values[row * self.width..].as_mut_ptr())
    }
}

#[derive(Default)]
pub(crate) struct Outputs {
    /// The batch's rows that gave an output, ascending.
    pub(super) rows: Vec<u32>,
    pub(super) logits: Table,
    /// The logits have yet to be made from `embeddings`, since few who embed read them.
    pub(super) owes_logits: bool,
    pub(super) embeddings: Table,
    pub(super) head_states: Table,
    /// Which rows those are for.
    pub(super) head_rows: HeadStates,
    pub(super) pooled: Vec<(i32, Vec<f32>)>,
}

impl Outputs {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.pooled.clear();
        self.owes_logits = false;
        (self.logits.rows, self.embeddings.rows, self.head_states.rows) = (0, 0, 0);
    }

    /// The output of the batch's row `i`. A negative `i` counts back from the last output.
    pub fn index(&self, i: i32) -> Result<usize> {
        match u32::try_from(i) {
            Ok(row) => self.rows.binary_search(&row).ok(),
            Err(_) => self.len().checked_sub(i.unsigned_abs() as usize),
        }
        .with_context(|| format!("the latest batch has no output {i}; it asked for {}", self.len()))
    }

    pub fn logits(&self, index: usize) -> Result<&[f32]> {
        self.logits.get(index).context("the latest batch gave no logits")
    }

    /// Makes the logits that are owed, `step` rows at a time.
    pub(super) fn settle_logits(&mut self, core: &mut Core, step: usize) -> Result<()> {
        let (Table { values, width, rows }, vocab_size) =
            (&self.embeddings, core.model().info().vocab_size);
        self.logits.reshape(*rows, vocab_size)?;
        for (index, states) in values[..rows * width].chunks(step * width).enumerate() {
            let logits = core.logits_of(states)?.chunks(vocab_size);
            (index * step..).zip(logits).for_each(|(row, logits)| self.logits.set(row, logits));
        }
        self.owes_logits = false;
        Ok(())
    }

    /// Takes the final states of some of the batch's rows.
    pub(super) fn set_states<'a>(&mut self, states: impl Iterator<Item = (usize, &'a [f32])>) {
        for (row, state) in states {
            if !self.embeddings.is_empty() {
                self.embeddings.set(row, state);
            }
            match (self.head_rows, self.rows.binary_search(&(row as u32))) {
                (HeadStates::All, _) => self.head_states.set(row, state),
                (HeadStates::Outputs, Ok(index)) => self.head_states.set(index, state),
                _ => {}
            }
        }
    }
}
