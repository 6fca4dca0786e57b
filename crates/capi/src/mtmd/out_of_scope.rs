//! Speech generation. No model that generates speech can be loaded.

use std::ffi::{c_char, c_int};
use std::ptr;

use super::bitmap::mtmd_bitmap;
use super::mtmd_context;
use crate::boundary::unsupported;
use crate::context::{llama_context, llama_seq_id};
use crate::vocab::llama_token;

const SPEECH: &str = "speech generation";

/// Never made.
pub struct mtmd_helper_gen_audio {}

#[repr(C)]
#[derive(Default)]
pub struct mtmd_gen_audio_info {
    pub r#type: c_int,
    pub sample_rate: i32,
    pub model_variant: *const c_char,
}

#[repr(C)]
#[derive(Default)]
pub struct mtmd_gen_inp {
    pub r#type: c_int,
    pub code0: i32,
    pub embd: *mut f32,
    pub top_k: i32,
    pub top_p: f32,
    pub seed: u32,
    pub temp: f32,
    pub codes: *mut i32,
    pub n_codes: usize,
    pub feats: *const f32,
    pub n_feats: usize,
    pub state_data: *const c_char,
    pub state_size: usize,
}

#[repr(C)]
pub struct mtmd_gen_out {
    pub codes: *const i32,
    pub n_codes: usize,
    pub feats: *const f32,
    pub n_feats: usize,
    pub embd: *const f32,
    pub is_eos: bool,
    pub audio: *const f32,
    pub n_samples: usize,
    pub state_data: *const c_char,
    pub state_size: usize,
}

#[repr(C)]
pub struct mtmd_helper_gen_audio_inp {
    pub seq_id: llama_seq_id,
    pub prompt: *const c_char,
    pub prompt_len: usize,
    pub speaker_ref: *mut mtmd_bitmap,
    pub lang: *const c_char,
    pub top_k: i32,
    pub top_p: f32,
    pub seed: u32,
    pub out_type: c_int,
}

/// Not supported: logs an error and gives zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_gen_audio_get_info(_ctx: *const mtmd_context) -> mtmd_gen_audio_info {
    unsupported("mtmd_gen_audio_get_info", SPEECH, mtmd_gen_audio_info::default())
}

/// Not supported: logs an error and gives zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_gen_inp_default(_ctx: *const mtmd_context) -> mtmd_gen_inp {
    unsupported("mtmd_gen_inp_default", SPEECH, mtmd_gen_inp::default())
}

/// Not supported: logs an error and returns 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_gen_audio_process(
    _ctx: *mut mtmd_context,
    _inp: *const mtmd_gen_inp,
    _out: *mut mtmd_gen_out,
) -> i32 {
    unsupported("mtmd_gen_audio_process", SPEECH, 1)
}

/// Not supported: logs an error and returns null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_gen_audio_init(
    _lctx: *mut llama_context,
    _mctx: *mut mtmd_context,
) -> *mut mtmd_helper_gen_audio {
    unsupported("mtmd_helper_gen_audio_init", SPEECH, ptr::null_mut())
}

/// Not supported: logs an error and does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_gen_audio_free(_ctx: *mut mtmd_helper_gen_audio) {
    unsupported("mtmd_helper_gen_audio_free", SPEECH, ());
}

/// Not supported: logs an error and does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_gen_audio_reset(_ctx: *mut mtmd_helper_gen_audio) {
    unsupported("mtmd_helper_gen_audio_reset", SPEECH, ());
}

/// Not supported: logs an error and returns 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_gen_audio_set_input(
    _ctx: *mut mtmd_helper_gen_audio,
    _inp: *const mtmd_helper_gen_audio_inp,
) -> i32 {
    unsupported("mtmd_helper_gen_audio_set_input", SPEECH, 1)
}

/// Not supported: logs an error and returns -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_gen_audio_step_prompt(
    _ctx: *mut mtmd_helper_gen_audio,
    _n_batch: i32,
) -> i32 {
    unsupported("mtmd_helper_gen_audio_step_prompt", SPEECH, -1)
}

/// Not supported: logs an error and returns 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_gen_audio_step_gen(
    _ctx: *mut mtmd_helper_gen_audio,
    _sampled: llama_token,
    _h_state_in: *const f32,
    _h_state_out: *mut *const f32,
    _out_stop: *mut bool,
) -> i32 {
    unsupported("mtmd_helper_gen_audio_step_gen", SPEECH, 1)
}

/// Not supported: logs an error and returns 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_gen_audio_get_output(
    _ctx: *mut mtmd_helper_gen_audio,
    _out_sample_rate: *mut i32,
    _out_data: *mut *const c_char,
    _out_data_len: *mut usize,
    _out_n_samples: *mut i64,
) -> i32 {
    unsupported("mtmd_helper_gen_audio_get_output", SPEECH, 1)
}
