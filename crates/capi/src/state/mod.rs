//! Saved state in the caller's buffers. `tokenmill_model` defines the format.

mod files;
mod transfer;

use tokenmill_model::Saved;

use crate::boundary::{slice, slice_mut};
use crate::context::{llama_context, llama_seq_id, with_context};
use transfer::Part;

pub type llama_state_seq_flags = u32;

unsafe fn get_size(function: &str, ctx: *mut llama_context, part: Part) -> usize {
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, 0, |ctx| transfer::size(ctx, part, &[])) }
}

/// Without a `size`, the caller vouches that the state fits.
unsafe fn get_data(
    function: &str,
    ctx: *mut llama_context,
    part: Part,
    dst: *mut u8,
    size: Option<usize>,
) -> usize {
    let body = |ctx: &mut llama_context| {
        let size = transfer::size(ctx, part, &[])?.min(size.unwrap_or(usize::MAX));
        // SAFETY: the caller's buffer has at least so many bytes.
        transfer::save(ctx, part, &[], unsafe { slice_mut(dst, size, "dst") }?)
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, 0, body) }
}

/// Without a `size`, the caller vouches that the state is whole.
unsafe fn set_data(
    function: &str,
    ctx: *mut llama_context,
    part: Part,
    src: *const u8,
    size: Option<usize>,
) -> usize {
    let body = |ctx: &mut llama_context| {
        let limit = size.unwrap_or(usize::MAX);
        // SAFETY: the caller's buffer has `size` bytes, or else as many as its header says.
        let first = |len: usize| unsafe { slice(src, len.min(limit), "src") };
        let saved = transfer::open(ctx, first(Saved::stated_len(first(Saved::HEADER_BYTES)?)?)?)?;
        transfer::restore(ctx, part, &saved)?;
        Ok(saved.len)
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, 0, body) }
}

/// The bytes that the state of all sequences takes now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_get_size(ctx: *mut llama_context) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { get_size("llama_state_get_size", ctx, Part::Context) }
}

/// Saves all sequences. Returns the bytes written, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_get_data(
    ctx: *mut llama_context,
    dst: *mut u8,
    size: usize,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { get_data("llama_state_get_data", ctx, Part::Context, dst, Some(size)) }
}

/// Replaces all sequences. Returns the bytes read, or 0 with nothing changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_set_data(
    ctx: *mut llama_context,
    src: *const u8,
    size: usize,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { set_data("llama_state_set_data", ctx, Part::Context, src, Some(size)) }
}

/// The old name of `llama_state_get_size`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_get_state_size(ctx: *mut llama_context) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { get_size("llama_get_state_size", ctx, Part::Context) }
}

/// The old `llama_state_get_data`, for a buffer that is large enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_copy_state_data(ctx: *mut llama_context, dst: *mut u8) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { get_data("llama_copy_state_data", ctx, Part::Context, dst, None) }
}

/// The old `llama_state_set_data`, for a buffer that holds a whole state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_set_state_data(ctx: *mut llama_context, src: *const u8) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { set_data("llama_set_state_data", ctx, Part::Context, src, None) }
}

/// The bytes that the state of one sequence takes now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_seq_get_size(
    ctx: *mut llama_context,
    seq_id: llama_seq_id,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { get_size("llama_state_seq_get_size", ctx, Part::Sequence { seq: seq_id, flags: 0 }) }
}

/// Saves one sequence. Returns the bytes written, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_seq_get_data(
    ctx: *mut llama_context,
    dst: *mut u8,
    size: usize,
    seq_id: llama_seq_id,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        let part = Part::Sequence { seq: seq_id, flags: 0 };
        get_data("llama_state_seq_get_data", ctx, part, dst, Some(size))
    }
}

/// Replaces one sequence. Returns the bytes read, or 0 with nothing changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_seq_set_data(
    ctx: *mut llama_context,
    src: *const u8,
    size: usize,
    dest_seq_id: llama_seq_id,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        let part = Part::Sequence { seq: dest_seq_id, flags: 0 };
        set_data("llama_state_seq_set_data", ctx, part, src, Some(size))
    }
}

/// Like `llama_state_seq_get_size`. Flag 1 counts only the window and the recurrent state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_seq_get_size_ext(
    ctx: *mut llama_context,
    seq_id: llama_seq_id,
    flags: llama_state_seq_flags,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { get_size("llama_state_seq_get_size_ext", ctx, Part::Sequence { seq: seq_id, flags }) }
}

/// Like `llama_state_seq_get_data`. Flag 1 saves only those; flag 2 still copies to `dst`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_seq_get_data_ext(
    ctx: *mut llama_context,
    dst: *mut u8,
    size: usize,
    seq_id: llama_seq_id,
    flags: llama_state_seq_flags,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        let part = Part::Sequence { seq: seq_id, flags };
        get_data("llama_state_seq_get_data_ext", ctx, part, dst, Some(size))
    }
}

/// Like `llama_state_seq_set_data`. Flag 1 takes a sequence back to where it was saved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_seq_set_data_ext(
    ctx: *mut llama_context,
    src: *const u8,
    size: usize,
    dest_seq_id: llama_seq_id,
    flags: llama_state_seq_flags,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        let part = Part::Sequence { seq: dest_seq_id, flags };
        set_data("llama_state_seq_set_data_ext", ctx, part, src, Some(size))
    }
}
