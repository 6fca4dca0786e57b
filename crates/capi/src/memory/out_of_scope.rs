//! Shifting positions, which would make stored keys differ from computed ones.

use super::llama_memory_t;
use crate::boundary::unsupported;
use crate::context::{llama_pos, llama_seq_id};

/// Not supported: logs an error and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_seq_add(
    _mem: llama_memory_t,
    _seq_id: llama_seq_id,
    _p0: llama_pos,
    _p1: llama_pos,
    _delta: llama_pos,
) {
    unsupported("llama_memory_seq_add", "shifting positions", ())
}

/// Not supported: logs an error and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_seq_div(
    _mem: llama_memory_t,
    _seq_id: llama_seq_id,
    _p0: llama_pos,
    _p1: llama_pos,
    _d: i32,
) {
    unsupported("llama_memory_seq_div", "shifting positions", ())
}
