//! The parameters of functions that are out of scope. Callers still fill them in.

use std::ffi::{c_char, c_void};
use std::ptr;

use crate::constants::{GGML_TYPE_COUNT, LLAMA_FTYPE_MOSTLY_Q8_0};
use crate::model::llama_model_kv_override;

#[repr(C)]
pub struct llama_model_imatrix_data {
    pub name: *const c_char,
    pub data: *const f32,
    pub size: usize,
}

#[repr(C)]
pub struct llama_model_tensor_override {
    pub pattern: *const c_char,
    pub r#type: i32,
}

#[repr(C)]
pub struct llama_model_quantize_params {
    pub nthread: i32,
    pub ftype: i32,
    pub output_tensor_type: i32,
    pub token_embedding_type: i32,
    pub allow_requantize: bool,
    pub quantize_output_tensor: bool,
    pub only_copy: bool,
    pub pure: bool,
    pub keep_split: bool,
    pub dry_run: bool,
    pub imatrix: *const llama_model_imatrix_data,
    pub kv_overrides: *const llama_model_kv_override,
    pub tt_overrides: *const llama_model_tensor_override,
    pub prune_layers: *const i32,
}

pub type llama_opt_param_filter =
    Option<unsafe extern "C" fn(tensor: *const c_void, userdata: *mut c_void) -> bool>;

#[repr(C)]
pub struct llama_opt_params {
    pub n_ctx_train: u32,
    pub param_filter: llama_opt_param_filter,
    pub param_filter_ud: *mut c_void,
    pub get_opt_pars: *mut c_void,
    pub get_opt_pars_ud: *mut c_void,
}

/// The parameters to start from, for `llama_model_quantize`.
#[unsafe(no_mangle)]
pub extern "C" fn llama_model_quantize_default_params() -> llama_model_quantize_params {
    llama_model_quantize_params {
        nthread: 0,
        ftype: LLAMA_FTYPE_MOSTLY_Q8_0,
        output_tensor_type: GGML_TYPE_COUNT,
        token_embedding_type: GGML_TYPE_COUNT,
        allow_requantize: false,
        quantize_output_tensor: true,
        only_copy: false,
        pure: false,
        keep_split: false,
        dry_run: false,
        imatrix: ptr::null(),
        kv_overrides: ptr::null(),
        tt_overrides: ptr::null(),
        prune_layers: ptr::null(),
    }
}
