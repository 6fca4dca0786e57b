//! Which rows of a step get which adapters' terms.

use std::sync::Arc;

use tokenmill_backend::{Buffer, Executor};

use super::{Adapter, Term};
use crate::Batch;

/// The rows of a batch that have one adapter at one scale.
pub(crate) struct Adapted {
    pub adapter: Arc<Adapter>,
    pub scale: f32,
    /// Ascending.
    pub rows: Vec<u32>,
}

/// A step's buffers hold all its rows, later only the wanted ones, and last those that give logits.
/// Each set lies within the one before, so a buffer's height tells which it holds.
const STAGES: usize = 3;

struct Active {
    adapter: Arc<Adapter>,
    scale: f32,
    /// Where its rows lie at each stage.
    rows: [Vec<u32>; STAGES],
}

#[derive(Default)]
pub(crate) struct ActiveAdapters {
    heights: [usize; STAGES],
    active: Vec<Active>,
}

impl ActiveAdapters {
    pub fn new(batch: &Batch) -> Self {
        let active = batch.adapted().iter().map(|Adapted { adapter, scale, rows }| {
            let among = |kept: &[u32]| {
                let places = (0..).zip(kept).filter(|(_, row)| rows.binary_search(row).is_ok());
                places.map(|(place, _)| place).collect()
            };
            let rows = [rows.clone(), among(batch.wanted_rows()), among(batch.logit_rows())];
            Active { adapter: Arc::clone(adapter), scale: *scale, rows }
        });
        let heights = [batch.tokens(), batch.wanted_rows(), batch.logit_rows()].map(<[_]>::len);
        Self { heights, active: active.collect() }
    }

    /// Completes `out`, which the projection at `site` has made of `input`.
    pub fn add(&self, executor: &mut dyn Executor, site: usize, input: &Buffer, out: &mut Buffer) {
        for Active { adapter, scale: strength, rows } in &self.active {
            let Some(Some(Term { down, up, scale })) = adapter.terms.get(site) else { continue };
            let height = executor.height(input);
            let stage = self.heights.iter().position(|&rows| rows == height);
            let rows = &rows[stage.expect("a projection takes all rows or the wanted ones")];
            if !rows.is_empty() {
                executor.add_low_rank(input, [down, up], scale * strength, rows, out);
            }
        }
    }
}
