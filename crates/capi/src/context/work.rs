//! A checked batch's steps through the core, and gathering their outputs.

use std::sync::Arc;

use anyhow::Result;
use tokenmill_model::{Adapter, Batch};

use super::decode::DecodeError;
use super::plan::{Piece, Plan};
use super::pooling::Pooling;
use super::settings::{HeadStates, Settings};
use super::{Cache, Outputs, Rows};

/// One batch on its way through the core.
pub(super) struct Work<'a> {
    pub rows: &'a Rows<'a>,
    pub count: usize,
    pub cache: &'a mut Cache,
    pub settings: &'a Settings,
    pub adapters: &'a [(Arc<Adapter>, f32)],
    pub outputs: &'a mut Outputs,
    /// Whether a chain will read the logits at once.
    pub samples: bool,
}

impl Work<'_> {
    pub fn run(&mut self, plan: &Plan, steps: &[Vec<Piece>]) -> Result<(), DecodeError> {
        self.shape_outputs().map_err(DecodeError::Failed)?;
        let mut batch = Batch::default();
        for step in steps {
            if self.settings.should_abort() {
                return Err(DecodeError::Aborted);
            }
            self.step(step, &mut batch).map_err(DecodeError::Failed)?;
        }
        self.pool(plan).map_err(DecodeError::Failed)
    }

    fn shape_outputs(&mut self) -> Result<()> {
        let (info, outputs, count) =
            (self.cache.core.model().info(), &mut *self.outputs, self.count);
        let embeds = self.settings.embeddings || !info.abilities.generates;
        let flagged = (0..count).filter(|&row| embeds || self.rows.is_wanted(row, count));
        outputs.rows.extend(flagged.map(|row| row as u32));
        outputs.head_rows = self.settings.head_states;
        let head_rows = match outputs.head_rows {
            HeadStates::None => 0,
            HeadStates::Outputs => outputs.len(),
            HeadStates::All => count,
        };
        // An adapter may change the logits, and be gone by the time that they are read.
        let can_wait = !self.samples && self.adapters.is_empty() && !self.settings.limits.is_head;
        outputs.owes_logits = info.abilities.generates && embeds && can_wait;
        let gives_logits = info.abilities.generates && !outputs.owes_logits;
        let logit_rows = if gives_logits { outputs.len() } else { 0 };
        outputs.logits.reshape(logit_rows, info.vocab_size)?;
        outputs.embeddings.reshape(if embeds { count } else { 0 }, info.hidden_size)?;
        outputs.head_states.reshape(head_rows, info.hidden_size)
    }

    fn step(&mut self, pieces: &[Piece], batch: &mut Batch) -> Result<()> {
        batch.clear();
        let mut sources = Vec::new();
        let mut head_input = Vec::new();
        for piece @ (run, part) in pieces {
            self.push(piece, batch, &mut head_input);
            sources.extend(&run.rows[part.clone()]);
        }
        let (Cache { core, sequences, .. }, outputs) = (&mut *self.cache, &mut *self.outputs);
        let (vocab_size, hidden) =
            (core.model().info().vocab_size, core.model().info().hidden_size);
        core.limit_threads(self.settings.threads_for(sources.len()));
        let is_head = self.settings.limits.is_head;
        let logits =
            if is_head { core.step_head(batch, &head_input, 0) } else { core.step(batch) }?;
        let source = |&row: &u32| sources[row as usize];
        for (row, logits) in batch.logit_rows().iter().map(source).zip(logits.chunks(vocab_size)) {
            if let Ok(index) = outputs.index(row as i32) {
                outputs.logits.set(index, logits);
            }
        }
        for (span, (run, part)) in batch.spans().iter().zip(pieces) {
            if is_head {
                core.memory().advance(span.sequence, span.rows.len());
            }
            sequences.commit(run.sequences[0], &run.positions[part.clone()]);
            for &other in &run.sequences[1..] {
                sequences.mirror(core.memory(), run.sequences[0], other);
            }
        }
        if !outputs.embeddings.is_empty() || !outputs.head_states.is_empty() {
            let states = core.logit_states()?.chunks(hidden);
            outputs.set_states(batch.logit_rows().iter().map(source).zip(states));
            let states = core.states()?.chunks(hidden);
            outputs.set_states(batch.state_rows().iter().map(source).zip(states));
        }
        Ok(())
    }

    /// Adds one span. A next-token head takes the rows' embeddings apart, in `head_input`.
    fn push(&mut self, (run, part): &Piece, batch: &mut Batch, head_input: &mut Vec<f32>) {
        let (own, times) = (&run.rows[part.clone()], &run.positions[part.clone()]);
        let (rows, is_head) = (self.rows, self.settings.limits.is_head);
        let id = self.cache.sequences.begin(self.cache.core.memory(), run.sequences[0]);
        let tokens = Vec::from_iter(own.iter().map(|&row| rows.token(row)));
        batch.push(id, times[0] as usize, &tokens, 0);
        batch.set_axes(own.iter().zip(times).map(|(&row, &time)| rows.axes(row, self.count, time)));
        let width = rows.embeddings.len() / self.count;
        for (offset, &row) in own.iter().enumerate() {
            let values = &rows.embeddings[row * width..][..width];
            if is_head {
                head_input.extend(values);
            } else if width > 0 {
                batch.set_embeddings(offset, values, width, true);
            }
            let is_flagged = self.outputs.rows.binary_search(&(row as u32)).is_ok();
            if is_flagged || self.outputs.head_rows == HeadStates::All {
                // A head gives a state only along with its logits.
                batch.want(offset, is_head || is_flagged && !self.outputs.logits.is_empty());
            }
        }
        if self.settings.is_mutual(rows) {
            batch.set_mutual();
        }
        self.adapters.iter().for_each(|(adapter, scale)| batch.adapt(adapter, *scale, 0));
    }

    fn pool(&mut self, plan: &Plan) -> Result<()> {
        let (Outputs { embeddings, pooled, .. }, pooling) =
            (&mut *self.outputs, self.settings.pooling);
        if embeddings.is_empty() || pooling == Pooling::None {
            return Ok(());
        }
        for (seq, own) in (0..).zip(&plan.members).filter(|(_, own)| !own.is_empty()) {
            let tokens = Vec::from_iter(own.iter().map(|&row| self.rows.token(row)));
            let states = own.iter().filter_map(|&row| embeddings.get(row));
            pooled.push((seq, pooling.apply(&mut self.cache.core, &tokens, states)?));
        }
        Ok(())
    }
}
