//! The parameters of loading.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use anyhow::{Context, Result, bail, ensure};
use tokenmill_formats::Value;

use crate::constants::*;
use crate::{log, names};

pub type llama_progress_callback =
    Option<unsafe extern "C" fn(progress: f32, user_data: *mut c_void) -> bool>;

#[repr(C)]
pub union llama_model_kv_override_value {
    pub val_i64: i64,
    pub val_f64: f64,
    pub val_bool: bool,
    pub val_str: [c_char; 128],
}

/// A value to use instead of a GGUF file's. An empty key ends a list of them.
#[repr(C)]
pub struct llama_model_kv_override {
    pub tag: i32,
    pub key: [c_char; 128],
    pub value: llama_model_kv_override_value,
}

/// `TOKENMILL_DEVICE` chooses the GPUs: `split_mode`, `main_gpu` and `tensor_split` have no effect.
#[repr(C)]
pub struct llama_model_params {
    pub devices: *const *mut c_void,
    pub tensor_buft_overrides: *const c_void,
    /// How many of the last layers go to GPUs. Negative is all.
    pub n_gpu_layers: i32,
    pub split_mode: i32,
    pub load_mode: i32,
    pub main_gpu: i32,
    pub tensor_split: *const f32,
    /// Called before and after the weights are read. Returning false cancels the load.
    pub progress_callback: llama_progress_callback,
    pub progress_callback_user_data: *mut c_void,
    pub kv_overrides: *const llama_model_kv_override,
    pub vocab_only: bool,
    /// Refuses weights that are not finite.
    pub check_tensors: bool,
    pub use_extra_bufts: bool,
    pub no_host: bool,
    /// Checks and describes the model, but reads no weights.
    pub no_alloc: bool,
    /// Loads the next-token head, if the model has one.
    pub load_mtp: bool,
}

/// The parameters to start from.
#[unsafe(no_mangle)]
pub extern "C" fn llama_model_default_params() -> llama_model_params {
    llama_model_params {
        devices: ptr::null(),
        tensor_buft_overrides: ptr::null(),
        n_gpu_layers: -1,
        split_mode: LLAMA_SPLIT_MODE_LAYER,
        load_mode: LLAMA_LOAD_MODE_AUTO,
        main_gpu: 0,
        tensor_split: ptr::null(),
        progress_callback: None,
        progress_callback_user_data: ptr::null_mut(),
        kv_overrides: ptr::null(),
        vocab_only: false,
        check_tensors: false,
        use_extra_bufts: true,
        no_host: false,
        no_alloc: false,
        load_mtp: false,
    }
}

impl llama_model_params {
    pub(super) unsafe fn check(&self) -> Result<()> {
        let lists = [
            ("devices", self.devices),
            ("tensor_buft_overrides", self.tensor_buft_overrides.cast()),
        ];
        for (name, list) in lists {
            // SAFETY: each list is null, or ends with an item that starts with a null pointer.
            let is_empty = unsafe { list.as_ref() }.is_none_or(|first| first.is_null());
            ensure!(is_empty, "{name} holds ggml's objects, which tokenmill does not support");
        }
        if self.n_gpu_layers != 0 && (self.main_gpu != 0 || !self.tensor_split.is_null()) {
            log::warn("main_gpu and tensor_split have no effect; TOKENMILL_DEVICE chooses a GPU");
        }
        let mode = self.load_mode;
        ensure!(names::load_mode_name(mode).is_some(), "load_mode {mode} is unknown");
        if matches!(mode, LLAMA_LOAD_MODE_MLOCK | LLAMA_LOAD_MODE_MMAP_MLOCK) {
            log::warn("load_mode: tokenmill does not lock weights in memory");
        }
        Ok(())
    }

    pub(super) unsafe fn report(&self, progress: f32) -> Result<()> {
        let Some(callback) = self.progress_callback else { return Ok(()) };
        // SAFETY: the caller gave this function and its data for the time of loading.
        let goes_on = unsafe { callback(progress, self.progress_callback_user_data) };
        ensure!(goes_on, "progress_callback cancelled the load");
        Ok(())
    }

    pub(super) unsafe fn overrides(&self) -> Result<Vec<(String, Value)>> {
        let (mut next, mut overrides) = (self.kv_overrides, Vec::new());
        // SAFETY: the list is null, or goes on up to an item with an empty key.
        while let Some(item) = unsafe { next.as_ref() }.filter(|item| item.key[0] != 0) {
            let key = field_text(&item.key).context("a key in kv_overrides")?;
            // SAFETY: any bits are valid for these members. The boolean is read as a byte.
            let (integer, float, bytes) =
                unsafe { (&item.value.val_i64, &item.value.val_f64, &item.value.val_str) };
            let value = match item.tag {
                LLAMA_KV_OVERRIDE_TYPE_INT => Value::Int(*integer),
                LLAMA_KV_OVERRIDE_TYPE_FLOAT => Value::Float(*float),
                LLAMA_KV_OVERRIDE_TYPE_BOOL => Value::Bool(bytes[0] != 0),
                LLAMA_KV_OVERRIDE_TYPE_STR => {
                    Value::String(field_text(bytes).with_context(|| format!("the value of {key}"))?)
                }
                tag => bail!("kv_overrides gives {key} the unknown tag {tag}"),
            };
            overrides.push((key, value));
            next = next.wrapping_add(1);
        }
        Ok(overrides)
    }
}

fn field_text(field: &[c_char; 128]) -> Result<String> {
    let bytes = field.map(|character| character.to_ne_bytes()[0]);
    Ok(CStr::from_bytes_until_nul(&bytes)?.to_str()?.to_owned())
}
