//! Reading a context's settings, and changing those that may change.

use std::ffi::{c_int, c_void};

use anyhow::{Result, ensure};

use super::params::ggml_abort_callback;
use super::settings::{HeadStates, Settings};
use super::{llama_context, with_context};
use crate::constants::LLAMA_POOLING_TYPE_UNSPECIFIED;

unsafe fn size(function: &str, ctx: *const llama_context, get: fn(&Settings) -> usize) -> u32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, 0, |ctx| Ok(get(&ctx.settings) as u32)) }
}

unsafe fn set(function: &str, ctx: *mut llama_context, change: impl FnOnce(&mut Settings)) {
    let body = |ctx: &mut llama_context| -> Result<()> {
        change(&mut ctx.settings);
        Ok(())
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, (), body) }
}

/// The tokens that all sequences hold together.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_ctx(ctx: *const llama_context) -> u32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { size("llama_n_ctx", ctx, |it| it.limits.n_ctx) }
}

/// The most tokens in one sequence.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_ctx_seq(ctx: *const llama_context) -> u32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { size("llama_n_ctx_seq", ctx, |it| it.limits.n_ctx_seq) }
}

/// The most rows in one batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_batch(ctx: *const llama_context) -> u32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { size("llama_n_batch", ctx, |it| it.n_batch) }
}

/// The most rows that are computed at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_ubatch(ctx: *const llama_context) -> u32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { size("llama_n_ubatch", ctx, |it| it.limits.n_ubatch) }
}

/// How many sequences there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_seq_max(ctx: *const llama_context) -> u32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { size("llama_n_seq_max", ctx, |it| it.limits.n_seq_max) }
}

/// The rows that a recurrent state can take back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_rs_seq(ctx: *const llama_context) -> u32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { size("llama_n_rs_seq", ctx, |it| it.limits.n_rs_seq) }
}

/// The pooling in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_pooling_type(ctx: *const llama_context) -> c_int {
    let get = |ctx: &mut llama_context| Ok(ctx.settings.pooling.number());
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_pooling_type", ctx, LLAMA_POOLING_TYPE_UNSPECIFIED, get) }
}

/// Sets the threads for steps of one row and of several.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_n_threads(
    ctx: *mut llama_context,
    n_threads: i32,
    n_threads_batch: i32,
) {
    // SAFETY: the caller passes null or a live context.
    unsafe { set("llama_set_n_threads", ctx, |it| it.threads = [n_threads, n_threads_batch]) }
}

/// The threads that were asked for steps of one row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_threads(ctx: *mut llama_context) -> i32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_n_threads", ctx, 0, |ctx| Ok(ctx.settings.threads[0])) }
}

/// The threads that were asked for steps of several rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_threads_batch(ctx: *mut llama_context) -> i32 {
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_n_threads_batch", ctx, 0, |ctx| Ok(ctx.settings.threads[1])) }
}

/// Sets whether every row gives its final state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_embeddings(ctx: *mut llama_context, embeddings: bool) {
    // SAFETY: the caller passes null or a live context.
    unsafe { set("llama_set_embeddings", ctx, |it| it.embeddings = embeddings) }
}

/// Sets whether rows give the state that feeds a next-token head: if `masked`, only flagged ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_embeddings_nextn(
    ctx: *mut llama_context,
    value: bool,
    masked: bool,
) {
    let rows = match (value, masked) {
        (false, _) => HeadStates::None,
        (true, true) => HeadStates::Outputs,
        (true, false) => HeadStates::All,
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { set("llama_set_embeddings_nextn", ctx, |it| it.head_states = rows) }
}

/// Chooses among a model's next-token heads. Supported models have only head 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_nextn_layer_offset(ctx: *mut llama_context, offset: i32) {
    let check = |_: &mut llama_context| {
        ensure!(offset == 0, "there is no next-token head {offset}");
        Ok(())
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_set_nextn_layer_offset", ctx, (), check) }
}

/// If false, a batch's rows of one sequence all see each other. An encoder's always do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_causal_attn(ctx: *mut llama_context, causal_attn: bool) {
    let change = |ctx: &mut llama_context| {
        let is_encoder = ctx.weights()?.info().abilities.is_encoder;
        ensure!(!(causal_attn && is_encoder), "an encoder's attention cannot be causal");
        ctx.settings.is_causal = causal_attn;
        Ok(())
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_set_causal_attn", ctx, (), change) }
}

/// Has `abort_callback` asked before each step of `n_ubatch` rows. Null removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_abort_callback(
    ctx: *mut llama_context,
    abort_callback: ggml_abort_callback,
    abort_callback_data: *mut c_void,
) {
    // SAFETY: the caller passes null or a live context.
    unsafe {
        set("llama_set_abort_callback", ctx, |it| it.abort = (abort_callback, abort_callback_data))
    }
}

/// No effect: all weights are in memory once a model is loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_warmup(ctx: *mut llama_context, _warmup: bool) {
    // SAFETY: the caller passes null or a live context.
    unsafe { set("llama_set_warmup", ctx, |_| ()) }
}

/// No effect: a decode is finished when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_synchronize(ctx: *mut llama_context) {
    // SAFETY: the caller passes null or a live context.
    unsafe { set("llama_synchronize", ctx, |_| ()) }
}
