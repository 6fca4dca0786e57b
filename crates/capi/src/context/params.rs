//! What a caller may ask of a new context.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::llama_context;
use crate::constants::{
    GGML_TYPE_F16, LLAMA_ATTENTION_TYPE_UNSPECIFIED, LLAMA_CONTEXT_TYPE_DEFAULT,
    LLAMA_FLASH_ATTN_TYPE_AUTO, LLAMA_POOLING_TYPE_UNSPECIFIED,
    LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED,
};
use crate::sampler::llama_sampler_seq_config;

/// Returns true to stop a decode.
pub type ggml_abort_callback = Option<unsafe extern "C" fn(data: *mut c_void) -> bool>;

pub type ggml_backend_sched_eval_callback =
    Option<unsafe extern "C" fn(tensor: *mut c_void, ask: bool, user_data: *mut c_void) -> bool>;

/// Start from `llama_context_default_params`.
#[repr(C)]
pub struct llama_context_params {
    /// Tokens in all sequences together. 0 for the model's trained length.
    pub n_ctx: u32,
    /// The most rows in one `llama_decode`.
    pub n_batch: u32,
    /// The most rows that are computed at once.
    pub n_ubatch: u32,
    pub n_seq_max: u32,
    /// Rows that a recurrent state can take back, up to 8.
    pub n_rs_seq: u32,
    /// No effect: outputs take memory as they are asked for.
    pub n_outputs_max: u32,
    /// No effect.
    pub n_outputs_max_per_seq: u32,
    /// For a step of one row. No more are used than there are cores; 0 means all.
    pub n_threads: i32,
    /// For a step of several rows.
    pub n_threads_batch: i32,
    pub ctx_type: c_int,
    /// This and the other RoPE and YaRN settings are refused unless they change nothing.
    pub rope_scaling_type: c_int,
    pub pooling_type: c_int,
    pub attention_type: c_int,
    /// No effect: there is one attention kernel.
    pub flash_attn_type: c_int,
    pub rope_freq_base: f32,
    pub rope_freq_scale: f32,
    pub yarn_ext_factor: f32,
    pub yarn_attn_factor: f32,
    pub yarn_beta_fast: f32,
    pub yarn_beta_slow: f32,
    pub yarn_orig_ctx: u32,
    /// No effect: pages do not fragment.
    pub defrag_thold: f32,
    /// Must be null: there is no graph.
    pub cb_eval: ggml_backend_sched_eval_callback,
    pub cb_eval_user_data: *mut c_void,
    /// F16 or Q8_0, and the same as `type_v`.
    pub type_k: c_int,
    pub type_v: c_int,
    pub abort_callback: ggml_abort_callback,
    pub abort_callback_data: *mut c_void,
    /// Gives every row's final state, and pools them.
    pub embeddings: bool,
    /// No effect.
    pub offload_kqv: bool,
    pub no_perf: bool,
    /// No effect.
    pub op_offload: bool,
    /// Windowed layers keep what has left the window, so a sequence can be cut anywhere.
    pub swa_full: bool,
    /// Any sequence may take all of `n_ctx`, and not only its share.
    pub kv_unified: bool,
    pub samplers: *mut llama_sampler_seq_config,
    pub n_samplers: usize,
    /// No effect: a next-token context has its own memory.
    pub ctx_other: *mut llama_context,
}

/// The same defaults as llama.cpp's, except that all cores are used.
#[unsafe(no_mangle)]
pub extern "C" fn llama_context_default_params() -> llama_context_params {
    let threads = tokenmill_platform::default_threads() as i32;
    llama_context_params {
        n_ctx: 512,
        n_batch: 2048,
        n_ubatch: 512,
        n_seq_max: 1,
        n_rs_seq: 0,
        n_outputs_max: 0,
        n_outputs_max_per_seq: 1,
        n_threads: threads,
        n_threads_batch: threads,
        ctx_type: LLAMA_CONTEXT_TYPE_DEFAULT,
        rope_scaling_type: LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED,
        pooling_type: LLAMA_POOLING_TYPE_UNSPECIFIED,
        attention_type: LLAMA_ATTENTION_TYPE_UNSPECIFIED,
        flash_attn_type: LLAMA_FLASH_ATTN_TYPE_AUTO,
        rope_freq_base: 0.0,
        rope_freq_scale: 0.0,
        yarn_ext_factor: -1.0,
        yarn_attn_factor: -1.0,
        yarn_beta_fast: -1.0,
        yarn_beta_slow: -1.0,
        yarn_orig_ctx: 0,
        defrag_thold: -1.0,
        cb_eval: None,
        cb_eval_user_data: ptr::null_mut(),
        type_k: GGML_TYPE_F16,
        type_v: GGML_TYPE_F16,
        abort_callback: None,
        abort_callback_data: ptr::null_mut(),
        embeddings: false,
        offload_kqv: true,
        no_perf: true,
        op_offload: true,
        swa_full: true,
        kv_unified: false,
        samplers: ptr::null_mut(),
        n_samplers: 0,
        ctx_other: ptr::null_mut(),
    }
}
