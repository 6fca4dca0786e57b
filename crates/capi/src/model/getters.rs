//! Facts about a model. Those of its layers are 0 if only the vocabulary was loaded.

use std::ffi::c_char;
use std::ptr;

use super::facts::Facts;
use super::llama_model;
use crate::boundary::{copy_text, with};
use crate::constants::LLAMA_ROPE_TYPE_NONE;
use crate::vocab::{LLAMA_TOKEN_NULL, llama_token, llama_vocab};

unsafe fn size(function: &str, model: *const llama_model, get: fn(&Facts) -> usize) -> i32 {
    // SAFETY: the caller passes null or a live model.
    unsafe { with(function, model, 0, |model| Ok(get(&model.facts).try_into()?)) }
}

/// The vocabulary, which lives as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_get_vocab(model: *const llama_model) -> *const llama_vocab {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_get_vocab", model, ptr::null(), |m| Ok(&raw const m.vocab)) }
}

/// The context length that the model was trained for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_ctx_train(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_ctx_train", model, |facts| facts.trained_context) }
}

/// The same as `llama_model_n_embd_out`, since `Llama.embed` reads so many values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_embd(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_embd", model, |facts| facts.output_size) }
}

/// The width of a row in a batch of embeddings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_embd_inp(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_embd_inp", model, |facts| facts.input_size) }
}

/// The width of an embedding that the model gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_embd_out(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_embd_out", model, |facts| facts.output_size) }
}

/// The number of layers, without those of a next-token head.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_layer(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_layer", model, |facts| facts.dimensions.layers) }
}

/// The number of layers in the next-token (MTP) head.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_layer_nextn(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_layer_nextn", model, |facts| facts.dimensions.next_token_layers) }
}

/// The number of query heads in the first layer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_head(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_head", model, |facts| facts.dimensions.heads) }
}

/// The number of key and value heads in the first layer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_head_kv(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_head_kv", model, |facts| facts.dimensions.key_heads) }
}

/// The width of the sliding window, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_swa(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { size("llama_model_n_swa", model, |facts| facts.dimensions.window.unwrap_or(0)) }
}

/// The same as `llama_model_n_ctx_train`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_ctx_train(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { llama_model_n_ctx_train(model) }
}

/// The same as `llama_model_n_embd`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_embd(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { llama_model_n_embd(model) }
}

/// The same as `llama_model_n_layer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_layer(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { llama_model_n_layer(model) }
}

/// The same as `llama_model_n_head`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_head(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { llama_model_n_head(model) }
}

/// One of `LLAMA_ROPE_TYPE_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_rope_type(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_rope_type", model, LLAMA_ROPE_TYPE_NONE, |m| Ok(m.facts.rope_type)) }
}

/// The inverse of the model's linear or YaRN factor, and otherwise 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_rope_freq_scale_train(model: *const llama_model) -> f32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_model_rope_freq_scale_train", model, 0.0, |m| {
            Ok(m.rope().map_or(0.0, |rope| rope.scale as f32))
        })
    }
}

/// The number of a classifier's outputs, and otherwise 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_cls_out(model: *const llama_model) -> u32 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_n_cls_out", model, 0, |m| Ok(m.facts.outputs.try_into()?)) }
}

/// The name of a classifier's output, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_cls_label(model: *const llama_model, i: u32) -> *const c_char {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_model_cls_label", model, ptr::null(), |m| {
            Ok(m.facts.labels.get(i as usize).map_or(ptr::null(), |label| label.as_ptr()))
        })
    }
}

/// Writes the architecture, size and weight type, like `snprintf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_desc(
    model: *const llama_model,
    buf: *mut c_char,
    buf_size: usize,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_model_desc", model, -1, |m| {
            copy_text(m.facts.description.as_bytes(), buf, buf_size)
        })
    }
}

/// The file's type, as `llama_ftype_name` takes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_ftype(model: *const llama_model) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_ftype", model, -1, |m| Ok(m.facts.file_type)) }
}

/// The bytes of all tensors in the model's files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_size(model: *const llama_model) -> u64 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_size", model, 0, |m| Ok(m.facts.bytes)) }
}

/// The number of values in all tensors in the model's files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_n_params(model: *const llama_model) -> u64 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_n_params", model, 0, |m| Ok(m.facts.parameters)) }
}

/// Whether some layers attend and others keep a recurrent state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_is_hybrid(model: *const llama_model) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_is_hybrid", model, false, |m| Ok(m.facts.dimensions.is_recurrent)) }
}

/// False: every supported model has layers that attend.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_is_recurrent(model: *const llama_model) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_is_recurrent", model, false, |_| Ok(false)) }
}

/// False: no diffusion model is supported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_is_diffusion(model: *const llama_model) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_is_diffusion", model, false, |_| Ok(false)) }
}

/// False: it means the first half of an encoder-decoder model, and none is supported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_has_encoder(model: *const llama_model) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_has_encoder", model, false, |_| Ok(false)) }
}

/// True: `llama_decode` runs every supported model, BERT included.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_has_decoder(model: *const llama_model) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_model_has_decoder", model, false, |_| Ok(true)) }
}

/// `LLAMA_TOKEN_NULL`: only encoder-decoder models have one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_model_decoder_start_token(model: *const llama_model) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_model_decoder_start_token", model, LLAMA_TOKEN_NULL, |_| Ok(LLAMA_TOKEN_NULL))
    }
}
