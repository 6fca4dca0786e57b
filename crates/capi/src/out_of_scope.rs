//! Training, writing models and control vectors. Each logs one error and returns its failure value.

// The parameters are named for the header.
#![allow(unused_variables)]

use std::ffi::{c_char, c_void};
use std::ptr;

use crate::boundary::unsupported;
use crate::context::llama_context;
use crate::model::{llama_model, llama_model_params};
use crate::unused_params::{llama_model_quantize_params, llama_opt_params};

pub type llama_model_set_tensor_data_t =
    Option<unsafe extern "C" fn(tensor: *mut c_void, userdata: *mut c_void)>;

/// Not supported: returns 1.
#[unsafe(no_mangle)]
pub extern "C" fn llama_model_quantize(
    fname_inp: *const c_char,
    fname_out: *const c_char,
    params: *const llama_model_quantize_params,
) -> u32 {
    unsupported("llama_model_quantize", "writing models", 1)
}

/// Not supported.
#[unsafe(no_mangle)]
pub extern "C" fn llama_model_save_to_file(model: *const llama_model, path_model: *const c_char) {
    unsupported("llama_model_save_to_file", "writing models", ());
}

/// Not supported: returns null.
#[unsafe(no_mangle)]
pub extern "C" fn llama_model_init_from_user(
    metadata: *mut c_void,
    set_tensor_data: llama_model_set_tensor_data_t,
    set_tensor_data_ud: *mut c_void,
    params: llama_model_params,
) -> *mut llama_model {
    unsupported("llama_model_init_from_user", "models made of ggml's objects", ptr::null_mut())
}

/// Not supported: returns -1. Null `data`, which removes the vector, succeeds.
#[unsafe(no_mangle)]
pub extern "C" fn llama_set_adapter_cvec(
    ctx: *mut llama_context,
    data: *const f32,
    len: usize,
    n_embd: i32,
    il_start: i32,
    il_end: i32,
) -> i32 {
    if data.is_null() && !ctx.is_null() {
        return 0;
    }
    unsupported("llama_set_adapter_cvec", "control vectors", -1)
}

/// Not supported.
#[unsafe(no_mangle)]
pub extern "C" fn llama_opt_init(
    ctx: *mut llama_context,
    model: *mut llama_model,
    params: llama_opt_params,
) {
    unsupported("llama_opt_init", "training", ());
}

/// Not supported.
#[unsafe(no_mangle)]
pub extern "C" fn llama_opt_epoch(
    ctx: *mut llama_context,
    dataset: *mut c_void,
    result_train: *mut c_void,
    result_eval: *mut c_void,
    idata_split: i64,
    callback_train: *mut c_void,
    callback_eval: *mut c_void,
) {
    unsupported("llama_opt_epoch", "training", ());
}

/// Not supported: returns false.
#[unsafe(no_mangle)]
pub extern "C" fn llama_opt_param_filter_all(tensor: *const c_void, userdata: *mut c_void) -> bool {
    unsupported("llama_opt_param_filter_all", "training", false)
}
