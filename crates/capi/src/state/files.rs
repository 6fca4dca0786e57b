//! Saved state in files, with the caller's tokens.

use std::ffi::c_char;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use tokenmill_model::Saved;

use super::transfer::{self, Part};
use crate::boundary::{self, object_mut, slice, slice_mut};
use crate::context::{llama_context, llama_seq_id, with_context};
use crate::vocab::llama_token;

/// The file has its old contents until it has all the new.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    static DRAFTS: AtomicUsize = AtomicUsize::new(0);
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let old = fs::metadata(&path).ok();
    ensure!(old.as_ref().is_none_or(|it| it.is_file()), "it is not a regular file");
    let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_file_name(format!(".tokenmill-{}-{number}.part", process::id()));
    let mut file = File::create_new(&draft)?;
    let written = old
        .map_or(Ok(()), |old| file.set_permissions(old.permissions()))
        .and_then(|()| file.write_all(bytes))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, &path));
    Ok(written.inspect_err(|_| _ = fs::remove_file(&draft))?)
}

/// No more than the header says, so that a wrong path costs nothing.
fn read(path: &Path) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(Saved::HEADER_BYTES as u64).read_to_end(&mut bytes)?;
    let rest = Saved::stated_len(&bytes)? - bytes.len();
    file.take(rest as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

unsafe fn save(
    function: &str,
    ctx: *mut llama_context,
    part: Part,
    path: *const c_char,
    tokens: *const llama_token,
    count: usize,
) -> usize {
    let body = |ctx: &mut llama_context| {
        // SAFETY: the caller passes a string, and so many tokens.
        let (path, tokens) =
            unsafe { (boundary::path(path, "the path")?, slice(tokens, count, "tokens")?) };
        let mut bytes = vec![0; transfer::size(ctx, part, tokens)?];
        transfer::save(ctx, part, tokens, &mut bytes)?;
        replace(path, &bytes).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(bytes.len())
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, 0, body) }
}

unsafe fn load(
    function: &str,
    ctx: *mut llama_context,
    part: Part,
    path: *const c_char,
    tokens: *mut llama_token,
    capacity: usize,
    count: *mut usize,
) -> usize {
    let body = |ctx: &mut llama_context| {
        // SAFETY: the caller passes a string, and a place for the count.
        let (path, count) =
            unsafe { (boundary::path(path, "the path")?, object_mut(count, "n_token_count_out")?) };
        let bytes = read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let saved = transfer::open(ctx, &bytes)?;
        let found = saved.tokens.len();
        let only_counts = tokens.is_null() && matches!(part, Part::Sequence { .. });
        if !only_counts {
            ensure!(
                found <= capacity,
                "the file has {found} tokens, and the buffer holds {capacity}"
            );
            // SAFETY: the caller's buffer holds `capacity` tokens.
            let tokens = unsafe { slice_mut(tokens, found, "tokens_out") }?;
            transfer::restore(ctx, part, &saved)?;
            tokens.copy_from_slice(&saved.tokens);
        }
        *count = found;
        Ok(saved.len)
    };
    // SAFETY: the caller passes null or a live context.
    unsafe { with_context(function, ctx, 0, body) }
}

/// Saves all sequences and `tokens`. An earlier file survives a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_save_file(
    ctx: *mut llama_context,
    path: *const c_char,
    tokens: *const llama_token,
    n_token_count: usize,
) -> bool {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { save("llama_state_save_file", ctx, Part::Context, path, tokens, n_token_count) > 0 }
}

/// The old name of `llama_state_save_file`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_save_session_file(
    ctx: *mut llama_context,
    path: *const c_char,
    tokens: *const llama_token,
    n_token_count: usize,
) -> bool {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { save("llama_save_session_file", ctx, Part::Context, path, tokens, n_token_count) > 0 }
}

/// Replaces all sequences and gives the saved tokens, or changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_load_file(
    ctx: *mut llama_context,
    path: *const c_char,
    tokens_out: *mut llama_token,
    n_token_capacity: usize,
    n_token_count_out: *mut usize,
) -> bool {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        load(
            "llama_state_load_file",
            ctx,
            Part::Context,
            path,
            tokens_out,
            n_token_capacity,
            n_token_count_out,
        ) > 0
    }
}

/// The old name of `llama_state_load_file`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_load_session_file(
    ctx: *mut llama_context,
    path: *const c_char,
    tokens_out: *mut llama_token,
    n_token_capacity: usize,
    n_token_count_out: *mut usize,
) -> bool {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        load(
            "llama_load_session_file",
            ctx,
            Part::Context,
            path,
            tokens_out,
            n_token_capacity,
            n_token_count_out,
        ) > 0
    }
}

/// Saves one sequence and `tokens`. Returns the bytes written, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_seq_save_file(
    ctx: *mut llama_context,
    path: *const c_char,
    seq_id: llama_seq_id,
    tokens: *const llama_token,
    n_token_count: usize,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        let part = Part::Sequence { seq: seq_id, flags: 0 };
        save("llama_state_seq_save_file", ctx, part, path, tokens, n_token_count)
    }
}

/// Replaces one sequence, or with null `tokens_out` only counts. Returns the bytes read, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llama_state_seq_load_file(
    ctx: *mut llama_context,
    path: *const c_char,
    dest_seq_id: llama_seq_id,
    tokens_out: *mut llama_token,
    n_token_capacity: usize,
    n_token_count_out: *mut usize,
) -> usize {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        let part = Part::Sequence { seq: dest_seq_id, flags: 0 };
        load(
            "llama_state_seq_load_file",
            ctx,
            part,
            path,
            tokens_out,
            n_token_capacity,
            n_token_count_out,
        )
    }
}
