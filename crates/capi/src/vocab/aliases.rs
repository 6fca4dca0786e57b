//! Older names of the vocabulary's functions.

use std::ffi::c_char;

use super::getters::*;
use super::{llama_token, llama_vocab};

/// The same as `llama_vocab_n_tokens`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_n_vocab(vocab: *const llama_vocab) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_n_tokens(vocab) }
}

/// The same as `llama_vocab_get_add_bos`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_add_bos_token(vocab: *const llama_vocab) -> bool {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_get_add_bos(vocab) }
}

/// The same as `llama_vocab_get_add_eos`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_add_eos_token(vocab: *const llama_vocab) -> bool {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_get_add_eos(vocab) }
}

/// The same as `llama_vocab_bos`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_cls(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_bos(vocab) }
}

/// The same as `llama_vocab_bos`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_cls(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_bos(vocab) }
}

/// The same as `llama_vocab_get_text`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_get_text(
    vocab: *const llama_vocab,
    token: llama_token,
) -> *const c_char {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_get_text(vocab, token) }
}

/// The same as `llama_vocab_get_score`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_get_score(
    vocab: *const llama_vocab,
    token: llama_token,
) -> f32 {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_get_score(vocab, token) }
}

/// The same as `llama_vocab_get_attr`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_get_attr(
    vocab: *const llama_vocab,
    token: llama_token,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_get_attr(vocab, token) }
}

/// The same as `llama_vocab_is_eog`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_is_eog(vocab: *const llama_vocab, token: llama_token) -> bool {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_is_eog(vocab, token) }
}

/// The same as `llama_vocab_is_control`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_is_control(
    vocab: *const llama_vocab,
    token: llama_token,
) -> bool {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_is_control(vocab, token) }
}

/// The same as `llama_vocab_bos`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_bos(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_bos(vocab) }
}

/// The same as `llama_vocab_eos`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_eos(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_eos(vocab) }
}

/// The same as `llama_vocab_eot`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_eot(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_eot(vocab) }
}

/// The same as `llama_vocab_sep`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_sep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_sep(vocab) }
}

/// The same as `llama_vocab_nl`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_nl(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_nl(vocab) }
}

/// The same as `llama_vocab_pad`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_pad(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_pad(vocab) }
}

/// The same as `llama_vocab_fim_pre`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_fim_pre(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_fim_pre(vocab) }
}

/// The same as `llama_vocab_fim_suf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_fim_suf(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_fim_suf(vocab) }
}

/// The same as `llama_vocab_fim_mid`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_fim_mid(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_fim_mid(vocab) }
}

/// The same as `llama_vocab_fim_pad`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_fim_pad(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_fim_pad(vocab) }
}

/// The same as `llama_vocab_fim_rep`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_fim_rep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_fim_rep(vocab) }
}

/// The same as `llama_vocab_fim_sep`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_token_fim_sep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { llama_vocab_fim_sep(vocab) }
}
