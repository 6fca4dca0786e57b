//! Computing a batch, or refusing it before anything changes.

use std::time::Instant;

use anyhow::{Error, Result, ensure};

use super::batch::llama_batch;
use super::plan::Plan;
use super::settings::Settings;
use super::work::Work;
use super::{Rows, llama_context, with_context};
use crate::boundary::guard;
use crate::log;

const BAD_BATCH: i32 = -1;
const FAILED: i32 = -3;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("the context has no room for {rows} more rows; a sequence holds up to {most}")]
    NoRoom { rows: usize, most: usize },
    #[error("the abort callback stopped it")]
    Aborted,
    #[error("{0:#}")]
    BadBatch(Error),
    #[error("{0:#}")]
    Failed(Error),
}

impl DecodeError {
    /// What `llama_decode` returns for it.
    pub fn code(&self) -> i32 {
        match self {
            Self::NoRoom { .. } => 1,
            Self::Aborted => 2,
            Self::BadBatch(_) => BAD_BATCH,
            Self::Failed(_) => FAILED,
        }
    }
}

impl llama_context {
    /// A bad batch, or one without room, changes nothing. Other failures keep the finished steps.
    pub(crate) fn decode(&mut self, rows: &Rows) -> Result<(), DecodeError> {
        let started = Instant::now();
        let (plan, count) = self.plan(rows).map_err(DecodeError::BadBatch)?;
        let Self { memory: Some(cache), settings, outputs, samplers, adapters, .. } = self else {
            unreachable!("a plan needs a cache");
        };
        let steps = plan.steps(settings.limits.n_ubatch, settings.is_mutual(rows));
        if !plan.fits(&steps, cache) {
            return Err(DecodeError::NoRoom { rows: count, most: settings.limits.n_ctx_seq });
        }
        samplers.clear();
        outputs.clear();
        let samples = !samplers.is_empty();
        let mut work = Work { rows, count, cache, settings, adapters, outputs, samples };
        let result = work.run(&plan, &steps);
        if cache.core.model().info().abilities.is_encoder {
            cache.sequences.clear_all(cache.core.memory());
        }
        result.inspect_err(|_| outputs.clear())?;
        for (index, &row) in outputs.rows.iter().enumerate() {
            if let Some(logits) = outputs.logits.get(index) {
                samplers.run(index, rows.sequences(row as usize)[0], logits);
            }
        }
        self.timings.add(count, started);
        Ok(())
    }

    /// Call it before reading `outputs`' logits.
    pub(crate) fn settle_logits(&mut self) -> Result<()> {
        match &mut self.memory {
            Some(cache) if self.outputs.owes_logits => {
                self.outputs.settle_logits(&mut cache.core, self.settings.limits.n_ubatch)
            }
            _ => Ok(()),
        }
    }

    /// With the number of rows.
    fn plan(&mut self, rows: &Rows) -> Result<(Plan, usize)> {
        let Settings { limits, n_batch, .. } = self.settings;
        let is_mutual = self.settings.is_mutual(rows);
        let cache = self.cache()?;
        let count = rows.count(cache.core.model(), limits.is_head)?;
        ensure!(
            count <= n_batch || rows.is_mutual,
            "{count} rows are more than n_batch, {n_batch}"
        );
        let plan = Plan::new(rows, count, cache)?;
        ensure!(
            !(is_mutual && plan.branches()),
            "rows that see each other cannot be shared by sequences that then part"
        );
        let info = cache.core.model().info();
        if info.abilities.is_encoder {
            let (most, starts) = (info.max_context, |&row: &usize| rows.positions.get(row));
            ensure!(rows.embeddings.is_empty(), "an encoder takes only tokens");
            ensure!(
                plan.members.iter().all(|own| {
                    own.len() <= most && own.first().and_then(starts).is_none_or(|&it| it == 0)
                }),
                "an encoder takes whole inputs, from position 0 and of up to {most} tokens"
            );
        }
        Ok((plan, count))
    }
}

unsafe fn compute(function: &str, ctx: &mut llama_context, batch: &llama_batch) -> Result<i32> {
    // SAFETY: the caller's arrays are as long as the batch says.
    let rows = unsafe { batch.rows(ctx) }?;
    Ok(guard(function, FAILED, || {
        let Err(error) = ctx.decode(&rows) else { return Ok(0) };
        log::error(format_args!("{function}: {error}"));
        Ok(error.code())
    }))
}

/// Computes a batch. Gives 0, 1 for no room, 2 if aborted, -1 for a bad batch and -3 for a failure.
/// After 1 or -1 the memory is unchanged; after 2 or -3 it keeps the steps that were finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_decode(ctx: *mut llama_context, batch: llama_batch) -> i32 {
    const NAME: &str = "llama_decode";
    // SAFETY: the caller's pointers are null or valid.
    unsafe { with_context(NAME, ctx, BAD_BATCH, |ctx| compute(NAME, ctx, &batch)) }
}

/// `llama_decode` for a model that is an encoder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_encode(ctx: *mut llama_context, batch: llama_batch) -> i32 {
    const NAME: &str = "llama_encode";
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        with_context(NAME, ctx, BAD_BATCH, |ctx| {
            let is_encoder = ctx.weights()?.info().abilities.is_encoder;
            ensure!(is_encoder, "the model is no encoder; use llama_decode");
            compute(NAME, ctx, &batch)
        })
    }
}
