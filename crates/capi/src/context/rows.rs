//! A batch's rows as slices.

use anyhow::{Result, bail, ensure};
use tokenmill_model::{Model, ModelInfo};

use super::batch::PLANES;

/// The fields of a `llama_batch`. What C leaves null is empty.
#[derive(Default)]
pub(crate) struct Rows<'a> {
    pub tokens: &'a [i32],
    pub embeddings: &'a [f32],
    /// One for each row, or four planes of them.
    pub positions: &'a [i32],
    pub sequences: Vec<&'a [i32]>,
    pub wanted: &'a [i8],
    /// Each sequence's rows all see each other. They may be more than `n_batch`.
    pub is_mutual: bool,
}

impl Rows<'_> {
    /// How many there are, if the fields fit each other and the model.
    pub(super) fn count(&self, model: &Model, is_head: bool) -> Result<usize> {
        let ModelInfo { input_size: width, vocab_size, .. } = *model.info();
        let count = match (self.tokens.len(), self.embeddings.len() / width) {
            (tokens @ 1.., states) if is_head && states == tokens => tokens,
            _ if is_head => bail!("a next-token context takes a token and a state in each row"),
            (0, 0) => bail!("the batch has neither tokens nor embeddings"),
            (count, 0) | (0, count) => count,
            _ => bail!("the batch has both tokens and embeddings"),
        };
        ensure!(self.embeddings.len().is_multiple_of(width), "embeddings must be {width} wide");
        let fits = |length| length == 0 || length == count;
        let has_planes = self.positions.len() == PLANES * count && model.has_axes();
        ensure!(
            (has_planes || fits(self.positions.len()))
                && fits(self.sequences.len())
                && fits(self.wanted.len()),
            "the batch's arrays differ in length"
        );
        ensure!(self.sequences.iter().all(|list| !list.is_empty()), "a row is in no sequence");
        if let Some(row) = self.tokens.iter().position(|&id| id < 0 || id as usize >= vocab_size) {
            bail!("token[{row}] is {}, outside the vocabulary of {vocab_size}", self.tokens[row]);
        }
        if let Some(position) = self.positions.iter().take(3 * count).find(|&&it| it < 0) {
            bail!("the position {position} is negative");
        }
        Ok(count)
    }

    /// A row of embeddings has a placeholder.
    pub(super) fn token(&self, row: usize) -> u32 {
        self.tokens.get(row).map_or(0, |&token| token as u32)
    }

    pub(super) fn sequences(&self, row: usize) -> &[i32] {
        self.sequences.get(row).copied().unwrap_or(&[0])
    }

    pub(super) fn is_wanted(&self, row: usize, count: usize) -> bool {
        self.wanted.get(row).map_or(row + 1 == count, |&flag| flag != 0)
    }

    /// Time, height and width, given the first.
    pub(super) fn axes(&self, row: usize, count: usize, time: i32) -> [u32; 3] {
        let plane = |index: usize| self.positions.get(index * count + row).copied().unwrap_or(time);
        [time, plane(1), plane(2)].map(|position| position as u32)
    }
}
