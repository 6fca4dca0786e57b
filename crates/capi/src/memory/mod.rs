//! Removing, copying and looking at the sequences that a context remembers.

mod out_of_scope;
mod table;

use anyhow::{Error, Result};
use tokenmill_model::Memory;

use crate::context::{Cache, llama_context, llama_pos, llama_seq_id, with_context};
use crate::log;
pub(crate) use table::{Limits, Sequences};

/// A context's memory. It is valid as long as the context.
pub struct llama_memory_i;

pub type llama_memory_t = *mut llama_memory_i;

unsafe fn with_memory<T>(
    function: &str,
    mem: llama_memory_t,
    failure: T,
    body: impl FnOnce(&mut Sequences, &mut Memory) -> Result<T, String>,
) -> T {
    let body = |ctx: &mut llama_context| {
        let Cache { core, sequences, .. } = ctx.cache()?;
        body(sequences, core.memory()).map_err(Error::msg)
    };
    // SAFETY: the handle is null or its context's own pointer.
    unsafe { with_context(function, mem.cast::<llama_context>(), failure, body) }
}

/// The context's memory, or null if it keeps none, as with an encoder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_memory(ctx: *mut llama_context) -> llama_memory_t {
    let body = |context: &mut llama_context| {
        let keeps = context.cache().is_ok_and(|it| !it.core.model().info().abilities.is_encoder);
        Ok(if keeps { ctx.cast() } else { std::ptr::null_mut() })
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context("llama_get_memory", ctx, std::ptr::null_mut(), body) }
}

/// Empties every sequence. Nothing reads the old values again, so `data` makes no difference.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_clear(mem: llama_memory_t, _data: bool) {
    let body = |sequences: &mut Sequences, memory: &mut Memory| {
        sequences.clear_all(memory);
        Ok(())
    };
    if !mem.is_null() {
        // SAFETY: the caller passes a live context's memory.
        unsafe { with_memory("llama_memory_clear", mem, (), body) }
    }
}

/// Removes positions `[p0, p1)`; negatives mean all. False, with nothing changed, if it cannot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_seq_rm(
    mem: llama_memory_t,
    seq_id: llama_seq_id,
    p0: llama_pos,
    p1: llama_pos,
) -> bool {
    let body = |sequences: &mut Sequences, memory: &mut Memory| {
        let seqs = match seq_id {
            ..0 => sequences.all(),
            _ => sequences.id(seq_id).map(|_| seq_id..seq_id + 1)?,
        };
        // Callers try this and start over, so a refusal is no error.
        let outcome = sequences.remove(memory, seqs, [p0, p1]);
        Ok(outcome.map_err(|why| log::info(format_args!("llama_memory_seq_rm: {why}"))).is_ok())
    };
    // SAFETY: the caller passes a live context's memory. Without any there is nothing to remove.
    mem.is_null() || unsafe { with_memory("llama_memory_seq_rm", mem, false, body) }
}

/// Makes `seq_id_dst` a copy of `seq_id_src` up to `p1`. It must share what lies before `p0`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_seq_cp(
    mem: llama_memory_t,
    seq_id_src: llama_seq_id,
    seq_id_dst: llama_seq_id,
    p0: llama_pos,
    p1: llama_pos,
) {
    let body = |sequences: &mut Sequences, memory: &mut Memory| {
        sequences.id(seq_id_src).and(sequences.id(seq_id_dst))?;
        sequences.copy(memory, [seq_id_src, seq_id_dst], [p0, p1])
    };
    // SAFETY: the caller passes null or a live context's memory.
    unsafe { with_memory("llama_memory_seq_cp", mem, (), body) }
}

/// Empties every other sequence.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_seq_keep(mem: llama_memory_t, seq_id: llama_seq_id) {
    let body = |sequences: &mut Sequences, memory: &mut Memory| {
        sequences.id(seq_id)?;
        sequences.all().filter(|&seq| seq != seq_id).for_each(|seq| sequences.clear(memory, seq));
        Ok(())
    };
    // SAFETY: the caller passes null or a live context's memory.
    unsafe { with_memory("llama_memory_seq_keep", mem, (), body) }
}

/// The first position that every layer still has, or -1 for an empty sequence.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_seq_pos_min(
    mem: llama_memory_t,
    seq_id: llama_seq_id,
) -> llama_pos {
    let body = |sequences: &mut Sequences, memory: &mut Memory| {
        let first = memory.first_slot(sequences.id(seq_id)?);
        Ok(sequences.positions(seq_id).get(first).copied().unwrap_or(-1))
    };
    // SAFETY: the caller passes null or a live context's memory.
    unsafe { with_memory("llama_memory_seq_pos_min", mem, -1, body) }
}

/// The sequence's last position, or -1 if it is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_seq_pos_max(
    mem: llama_memory_t,
    seq_id: llama_seq_id,
) -> llama_pos {
    let body = |sequences: &mut Sequences, _: &mut Memory| {
        sequences.id(seq_id)?;
        Ok(sequences.positions(seq_id).last().copied().unwrap_or(-1))
    };
    // SAFETY: the caller passes null or a live context's memory.
    unsafe { with_memory("llama_memory_seq_pos_max", mem, -1, body) }
}

/// Always false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_memory_can_shift(_mem: llama_memory_t) -> bool {
    false
}
