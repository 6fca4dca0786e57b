//! Facts about a vocabulary and its tokens. A role that no token has is `LLAMA_TOKEN_NULL`.

use std::ffi::c_char;
use std::ptr;

use super::{LLAMA_TOKEN_NULL, Table, llama_token, llama_vocab};
use crate::boundary::{object_mut, with};
use crate::constants::LLAMA_TOKEN_ATTR_CONTROL;

unsafe fn role(
    function: &str,
    vocab: *const llama_vocab,
    get: fn(&Table) -> llama_token,
) -> llama_token {
    // SAFETY: the caller passes null or a live vocabulary.
    unsafe { with(function, vocab, LLAMA_TOKEN_NULL, |vocab| Ok(get(&vocab.table))) }
}

/// One of `LLAMA_VOCAB_TYPE_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_type(vocab: *const llama_vocab) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_vocab_type", vocab, 0, |v| Ok(v.table.kind)) }
}

/// The number of tokens, which is the length of a row of logits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_n_tokens(vocab: *const llama_vocab) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_vocab_n_tokens", vocab, 0, |v| Ok(v.size() as i32)) }
}

/// A token as the vocabulary spells it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_get_text(
    vocab: *const llama_vocab,
    token: llama_token,
) -> *const c_char {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_vocab_get_text", vocab, ptr::null(), |v| Ok(v.entry(token)?.text.as_ptr()))
    }
}

/// A token's score, or 0 in a vocabulary without scores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_get_score(
    vocab: *const llama_vocab,
    token: llama_token,
) -> f32 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_vocab_get_score", vocab, 0.0, |v| Ok(v.entry(token)?.score)) }
}

/// A token's `LLAMA_TOKEN_ATTR_*` bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_get_attr(
    vocab: *const llama_vocab,
    token: llama_token,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { with("llama_vocab_get_attr", vocab, 0, |v| Ok(v.entry(token)?.attribute)) }
}

/// Whether a token ends a reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_is_eog(vocab: *const llama_vocab, token: llama_token) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_vocab_is_eog", vocab, false, |v| Ok(v.is_eog(token))) }
}

/// Whether a token is a control token.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_is_control(
    vocab: *const llama_vocab,
    token: llama_token,
) -> bool {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_vocab_is_control", vocab, false, |v| {
            Ok(v.entry(token)?.attribute & LLAMA_TOKEN_ATTR_CONTROL != 0)
        })
    }
}

/// Whether a text starts with BOS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_get_add_bos(vocab: *const llama_vocab) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_vocab_get_add_bos", vocab, false, |v| Ok(v.table.adds_bos)) }
}

/// Whether a text ends with EOS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_get_add_eos(vocab: *const llama_vocab) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_vocab_get_add_eos", vocab, false, |v| Ok(v.table.adds_eos)) }
}

/// Whether the separator stands between the texts of a pair.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_get_add_sep(vocab: *const llama_vocab) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("llama_vocab_get_add_sep", vocab, false, |v| Ok(v.table.adds_sep)) }
}

/// The tokens that the model must never write, and their count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_get_suppress_tokens(
    vocab: *const llama_vocab,
    n_suppress_tokens: *mut i32,
) -> *const llama_token {
    // SAFETY: the crate's contract.
    unsafe {
        with("llama_vocab_get_suppress_tokens", vocab, ptr::null(), |v| {
            let tokens = &v.table.suppressed;
            *object_mut(n_suppress_tokens, "n_suppress_tokens")? = tokens.len() as i32;
            Ok(if tokens.is_empty() { ptr::null() } else { tokens.as_ptr() })
        })
    }
}

/// The token that starts a text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_bos(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_bos", vocab, |table| table.roles.bos) }
}

/// The token that ends a text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_eos(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_eos", vocab, |table| table.roles.eos) }
}

/// The token that ends a turn.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_eot(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_eot", vocab, |table| table.roles.eot) }
}

/// The token that separates two texts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_sep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_sep", vocab, |table| table.roles.sep) }
}

/// The token that is a line break.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_nl(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_nl", vocab, |table| table.newline) }
}

/// The token that pads a batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_pad(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_pad", vocab, |table| table.roles.pad) }
}

/// The token that masks a word.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_mask(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_mask", vocab, |table| table.roles.mask) }
}

/// The token that precedes the prefix of an infill.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_fim_pre(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_fim_pre", vocab, |table| table.roles.fim_pre) }
}

/// The token that precedes the suffix of an infill.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_fim_suf(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_fim_suf", vocab, |table| table.roles.fim_suf) }
}

/// The token that precedes the part to fill in.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_fim_mid(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_fim_mid", vocab, |table| table.roles.fim_mid) }
}

/// The token that pads an infill.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_fim_pad(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_fim_pad", vocab, |table| table.roles.fim_pad) }
}

/// The token that precedes a repository's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_fim_rep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_fim_rep", vocab, |table| table.roles.fim_rep) }
}

/// The token that separates files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_vocab_fim_sep(vocab: *const llama_vocab) -> llama_token {
    // SAFETY: the crate's contract.
    unsafe { role("llama_vocab_fim_sep", vocab, |table| table.roles.fim_sep) }
}
