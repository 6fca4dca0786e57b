//! How an encoder is to be loaded.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use anyhow::{Result, ensure};
use serde_json::Map;
use tokenmill_media::{Limits, Options, Processor};
use tokenmill_model::{TowerFamily, TowerInfo};

use crate::boundary::{c_string, text};
use crate::constants::LLAMA_FLASH_ATTN_TYPE_AUTO;
use crate::context::ggml_backend_sched_eval_callback;

const DEFAULT_MARKER: &CStr = c"<__media__>";

/// Returns false to stop loading.
pub type mtmd_progress_callback =
    Option<unsafe extern "C" fn(progress: f32, user_data: *mut c_void) -> bool>;

/// `flash_attn_type` and `warmup` change no result and have no effect.
#[repr(C)]
pub struct mtmd_context_params {
    /// Puts the encoder on the model's GPU, if it has one.
    pub use_gpu: bool,
    pub print_timings: bool,
    pub n_threads: c_int,
    /// Must be null.
    pub image_marker: *const c_char,
    pub media_marker: *const c_char,
    pub flash_attn_type: c_int,
    pub warmup: bool,
    /// With `image_max_tokens`: for models whose pictures vary in size, and unset below 1.
    pub image_min_tokens: c_int,
    pub image_max_tokens: c_int,
    /// Must be null.
    pub cb_eval: ggml_backend_sched_eval_callback,
    pub cb_eval_user_data: *mut c_void,
    pub batch_max_tokens: i32,
    pub progress_callback: mtmd_progress_callback,
    pub progress_callback_user_data: *mut c_void,
}

impl mtmd_context_params {
    /// Refuses what cannot be honoured, and gives the marker.
    pub(super) unsafe fn check(&self) -> Result<CString> {
        ensure!(self.image_marker.is_null(), "image_marker is not supported; set media_marker");
        ensure!(self.cb_eval.is_none(), "cb_eval is not supported: there is no ggml graph");
        ensure!(self.batch_max_tokens >= 0, "batch_max_tokens is negative");
        // SAFETY: it is null or the caller's string.
        let marker = unsafe { text(self.media_marker, "media_marker") }?;
        ensure!(!marker.is_empty(), "media_marker is empty");
        Ok(c_string(marker))
    }

    pub(super) unsafe fn report(&self, progress: f32) -> Result<()> {
        let data = self.progress_callback_user_data;
        // SAFETY: the callback and its data are the caller's.
        let goes_on = self.progress_callback.is_none_or(|call| unsafe { call(progress, data) });
        ensure!(goes_on, "progress_callback stopped the load");
        Ok(())
    }

    pub(super) fn sizes(
        &self,
        tower: &TowerInfo,
        processor: &Processor,
    ) -> Result<(Options, Limits)> {
        let (mut given, mut limits) = (Map::new(), Limits::default());
        let (least, most) = (self.image_min_tokens, self.image_max_tokens);
        ensure!(most < 1 || least <= most, "image_min_tokens is above image_max_tokens");
        let area = (tower.patch_size * tower.merge_size).pow(2);
        let bounds =
            [("image_min_tokens", "min_pixels", least), ("image_max_tokens", "max_pixels", most)];
        for (name, key, tokens) in bounds {
            if tokens > 0 && tower.family == TowerFamily::Qwen3Vl {
                let limit = limits.part_tokens;
                ensure!(tokens as usize <= limit, "{name} is {tokens}; the limit is {limit}");
                given.insert(key.into(), (tokens as usize * area).into());
                // Whoever gives a number of tokens has decided that they are worth their memory.
                limits.work_bytes = usize::MAX;
            }
        }
        Ok((processor.options(&given, &limits)?, limits))
    }
}

/// The text that stands for a bitmap in a prompt, unless `media_marker` is changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_default_marker() -> *const c_char {
    DEFAULT_MARKER.as_ptr()
}

/// The parameters to start from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_context_params_default() -> mtmd_context_params {
    mtmd_context_params {
        use_gpu: true,
        print_timings: true,
        n_threads: 4,
        image_marker: ptr::null(),
        media_marker: DEFAULT_MARKER.as_ptr(),
        flash_attn_type: LLAMA_FLASH_ATTN_TYPE_AUTO,
        warmup: true,
        image_min_tokens: -1,
        image_max_tokens: -1,
        cb_eval: None,
        cb_eval_user_data: ptr::null_mut(),
        batch_max_tokens: 1024,
        progress_callback: None,
        progress_callback_user_data: ptr::null_mut(),
    }
}
