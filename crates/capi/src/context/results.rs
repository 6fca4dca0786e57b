//! Lending C the latest decode's outputs. Each function gives null if there is no such output.

use std::ptr;

use anyhow::{Context, Result, ensure};

use super::pooling::pooled_width;
use super::settings::HeadStates;
use super::{Outputs, llama_context, llama_seq_id, with_context};

const NO_LOGITS: &str = "the latest batch gave no logits";
const NO_EMBEDDINGS: &str = "the latest batch gave no embeddings; see llama_set_embeddings";
const NO_STATES: &str = "the latest batch gave no such state; see llama_set_embeddings_nextn";

unsafe fn lend(
    function: &str,
    ctx: *mut llama_context,
    find: impl FnOnce(&mut Outputs) -> Result<*mut f32>,
) -> *mut f32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, ptr::null_mut(), |ctx| find(&mut ctx.outputs)) }
}

/// The logits of row `i`, or else of the first output.
unsafe fn lend_logits(function: &str, ctx: *mut llama_context, i: Option<i32>) -> *mut f32 {
    let find = |ctx: &mut llama_context| {
        let index = i.map_or(Ok(0), |i| ctx.outputs.index(i))?;
        ctx.settle_logits()?;
        ctx.outputs.logits.lend(index).context(NO_LOGITS)
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, ptr::null_mut(), find) }
}

/// The state of row `i`, or else of the first.
unsafe fn lend_state(function: &str, ctx: *mut llama_context, i: Option<i32>) -> *mut f32 {
    let find = |ctx: &mut llama_context| {
        let is_as_wide = pooled_width(ctx.weights()?).is_none();
        ensure!(is_as_wide, "only the model's pooled embeddings are n_embd wide");
        let index = i.map_or(Ok(0), |i| ctx.outputs.index(i))?;
        ctx.outputs.embeddings.lend(index).context(NO_EMBEDDINGS)
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, ptr::null_mut(), find) }
}

/// The logits of all flagged rows, in batch order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_logits(ctx: *mut llama_context) -> *mut f32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { lend_logits("llama_get_logits", ctx, None) }
}

/// The logits of the batch's row `i`. A negative `i` counts back from the last flagged row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_logits_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { lend_logits("llama_get_logits_ith", ctx, Some(i)) }
}

/// The final states of all rows, in batch order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_embeddings(ctx: *mut llama_context) -> *mut f32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { lend_state("llama_get_embeddings", ctx, None) }
}

/// The final state of the batch's row `i`. A negative `i` counts back from the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_embeddings_ith(ctx: *mut llama_context, i: i32) -> *mut f32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { lend_state("llama_get_embeddings_ith", ctx, Some(i)) }
}

/// A sequence's rows in the latest batch, pooled and not normalised. With RANK, its scores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_embeddings_seq(
    ctx: *mut llama_context,
    seq_id: llama_seq_id,
) -> *mut f32 {
    let find = |it: &mut Outputs| {
        // C tries this first to learn whether there is pooling, so that is no error.
        if it.pooled.is_empty() {
            return Ok(ptr::null_mut());
        }
        let own = it.pooled.iter_mut().find(|(seq, _)| *seq == seq_id);
        let (_, values) = own.with_context(|| format!("the batch had no sequence {seq_id}"))?;
        Ok(values.as_mut_ptr())
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { lend("llama_get_embeddings_seq", ctx, find) }
}

/// The states that feed a next-token head, in batch order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_embeddings_nextn(ctx: *mut llama_context) -> *mut f32 {
    let find = |it: &mut Outputs| it.head_states.lend(0).context(NO_STATES);
    // SAFETY: the caller passes null or a live context.
    unsafe { lend("llama_get_embeddings_nextn", ctx, find) }
}

/// That state of the batch's row `i`. If they are masked, `i` is as for `llama_get_logits_ith`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_embeddings_nextn_ith(
    ctx: *mut llama_context,
    i: i32,
) -> *mut f32 {
    let find = |it: &mut Outputs| {
        let row = match it.head_rows {
            HeadStates::All => usize::try_from(i).context(NO_STATES)?,
            _ => it.index(i)?,
        };
        it.head_states.lend(row).context(NO_STATES)
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { lend("llama_get_embeddings_nextn_ith", ctx, find) }
}
