//! Counting a context's rows, and the time that they took.

use std::time::{Duration, Instant};

use super::{llama_context, with_context};
use crate::log;

/// Batches of one row count as `eval`, and longer ones as `p_eval`. With `no_perf` they take no time.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct llama_perf_context_data {
    /// When counting began, on the clock of `llama_time_us`.
    pub t_start_ms: f64,
    pub t_load_ms: f64,
    pub t_p_eval_ms: f64,
    pub t_eval_ms: f64,
    pub n_p_eval: i32,
    pub n_eval: i32,
    /// Always 0: there are no graphs to reuse.
    pub n_reused: i32,
}

pub(super) struct Timings {
    is_timed: bool,
    data: llama_perf_context_data,
}

impl Timings {
    pub fn new(is_timed: bool, load_time: Duration) -> Self {
        let (t_start_ms, t_load_ms) = (now(), load_time.as_secs_f64() * 1e3);
        Self {
            is_timed,
            data: llama_perf_context_data { t_start_ms, t_load_ms, ..Default::default() },
        }
    }

    pub fn add(&mut self, rows: usize, started: Instant) {
        let (count, time) = match rows {
            1 => (&mut self.data.n_eval, &mut self.data.t_eval_ms),
            _ => (&mut self.data.n_p_eval, &mut self.data.t_p_eval_ms),
        };
        *count = count.saturating_add(rows as i32);
        if self.is_timed {
            *time += started.elapsed().as_secs_f64() * 1e3;
        }
    }
}

fn now() -> f64 {
    crate::system::llama_time_us() as f64 / 1e3
}

fn report(what: &str, rows: i32, time: f64) {
    let speed = if time > 0.0 { f64::from(rows) * 1e3 / time } else { 0.0 };
    log::info(format_args!(
        "llama_perf_context_print: {what:>11} time = {time:10.2} ms / {rows:5} tokens \
         ({speed:8.2} tokens per second)"
    ));
}

/// The counts since the context was made or they were reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_perf_context(ctx: *const llama_context) -> llama_perf_context_data {
    // SAFETY: the caller passes null or a live context.
    unsafe {
        with_context("llama_perf_context", ctx, Default::default(), |ctx| Ok(ctx.timings.data))
    }
}

/// Logs those counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_perf_context_print(ctx: *const llama_context) {
    let print = |ctx: &mut llama_context| {
        let data = ctx.timings.data;
        report("prompt eval", data.n_p_eval, data.t_p_eval_ms);
        report("eval", data.n_eval, data.t_eval_ms);
        report("total", data.n_p_eval.saturating_add(data.n_eval), now() - data.t_start_ms);
        Ok(())
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_perf_context_print", ctx, (), print) }
}

/// Starts counting again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_perf_context_reset(ctx: *mut llama_context) {
    let reset = |ctx: &mut llama_context| {
        let (t_start_ms, t_load_ms) = (now(), ctx.timings.data.t_load_ms);
        ctx.timings.data = llama_perf_context_data { t_start_ms, t_load_ms, ..Default::default() };
        Ok(())
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_perf_context_reset", ctx, (), reset) }
}
