//! Runs the encoder on one chunk, or on a batch of them.

use std::ptr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokenmill_model::{Tower, TowerRunner};

use super::chunk::mtmd_input_chunk;
use super::image_tokens::mtmd_image_tokens;
use super::mtmd_context;
use super::params::mtmd_context_params;
use crate::boundary::{free, guard, into_handle, lock, object, object_mut, with};
use crate::log;

/// The encoder of a context and of its batches.
pub(super) struct SharedTower {
    runner: Mutex<TowerRunner>,
    row_width: usize,
    prints_timings: bool,
}

/// Chunks that are encoded by one call.
pub struct mtmd_batch {
    tower: Arc<SharedTower>,
    max_tokens: usize,
    members: Vec<Member>,
}

struct Member {
    /// Of the caller's chunk, by which its rows are asked for.
    address: usize,
    media: mtmd_image_tokens,
    rows: Vec<f32>,
}

impl SharedTower {
    pub fn new(tower: Tower, params: &mtmd_context_params) -> Self {
        let (row_width, mut runner) = (tower.info().row_width, Arc::new(tower).runner());
        if params.n_threads > 0 {
            runner.limit_threads(params.n_threads as usize);
        }
        Self { runner: Mutex::new(runner), row_width, prints_timings: params.print_timings }
    }

    pub fn encode(&self, media: &mtmd_image_tokens) -> Result<Vec<f32>> {
        let started = Instant::now();
        let input = media.source.as_ref().context("the chunk is a placeholder")?.input()?;
        let rows = lock(&self.runner).encode(&[&input], &|| false)?;
        ensure!(rows.len() == media.count * self.row_width, "the chunk is for another encoder");
        if self.prints_timings {
            let time = started.elapsed().as_millis();
            log::info(format_args!("encoded {} media tokens in {time} ms", media.count));
        }
        Ok(rows)
    }
}

impl mtmd_context {
    fn encode(&self, media: &mtmd_image_tokens) -> Result<i32> {
        lock(&self.output).clear();
        self.keep_output(self.tower.encode(media)?);
        Ok(0)
    }

    /// For `mtmd_get_output_embd`.
    pub(super) fn keep_output(&self, rows: Vec<f32>) {
        *lock(&self.output) = rows;
    }
}

/// Encodes a media chunk for `mtmd_get_output_embd`, and ignores text. Returns 0, or 1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_encode_chunk(
    ctx: *mut mtmd_context,
    chunk: *const mtmd_input_chunk,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_encode_chunk", ctx, 1, |ctx| {
            object(chunk, "chunk")?.media().map_or(Ok(0), |media| ctx.encode(media))
        })
    }
}

/// The same as `mtmd_encode_chunk` on the image's chunk.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_encode(
    ctx: *mut mtmd_context,
    image_tokens: *const mtmd_image_tokens,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_encode", ctx, 1, |ctx| ctx.encode(object(image_tokens, "image_tokens")?)) }
}

/// The last encoded chunk's rows, each of `llama_model_n_embd_inp` values, until the next is encoded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_get_output_embd(ctx: *mut mtmd_context) -> *mut f32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_get_output_embd", ctx, ptr::null_mut(), |ctx| {
            let mut output = lock(&ctx.output);
            ensure!(!output.is_empty(), "no chunk has been encoded");
            Ok(output.as_mut_ptr())
        })
    }
}

/// An empty batch for the encoder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_batch_init(ctx: *mut mtmd_context) -> *mut mtmd_batch {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_batch_init", ctx, ptr::null_mut(), |ctx| {
            let (tower, max_tokens) = (Arc::clone(&ctx.tower), ctx.batch_tokens);
            Ok(into_handle(mtmd_batch { tower, max_tokens, members: Vec::new() }))
        })
    }
}

/// Frees a batch and its rows, but not its chunks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_batch_free(batch: *mut mtmd_batch) {
    // SAFETY: the crate's contract.
    unsafe { free("mtmd_batch_free", batch) }
}

/// Returns 0, 1 on failure, or 2 if a chunk after the first would pass `batch_max_tokens`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_batch_add_chunk(
    batch: *mut mtmd_batch,
    chunk: *const mtmd_input_chunk,
) -> i32 {
    guard("mtmd_batch_add_chunk", 1, || {
        // SAFETY: the crate's contract.
        let (batch, added) = unsafe { (object_mut(batch, "batch")?, object(chunk, "chunk")?) };
        let media = added.media().context("text cannot be encoded")?.clone();
        let held: usize = batch.members.iter().map(|member| member.media.count).sum();
        if held > 0 && held + media.count > batch.max_tokens {
            return Ok(2);
        }
        batch.members.push(Member { address: chunk.addr(), media, rows: Vec::new() });
        Ok(0)
    })
}

/// Encodes the batch's chunks, each to the same bits as alone. Returns 0, or 1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_batch_encode(batch: *mut mtmd_batch) -> i32 {
    guard("mtmd_batch_encode", 1, || {
        // SAFETY: the crate's contract.
        let batch = unsafe { object_mut(batch, "batch") }?;
        ensure!(!batch.members.is_empty(), "the batch is empty");
        for member in batch.members.iter_mut().filter(|member| member.rows.is_empty()) {
            member.rows = batch.tower.encode(&member.media)?;
        }
        Ok(0)
    })
}

/// The rows of one of the batch's chunks, until the batch is freed; null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_batch_get_output_embd(
    batch: *mut mtmd_batch,
    chunk: *const mtmd_input_chunk,
) -> *mut f32 {
    guard("mtmd_batch_get_output_embd", ptr::null_mut(), || {
        // SAFETY: the crate's contract.
        let members = &mut unsafe { object_mut(batch, "batch") }?.members;
        let member = members.iter_mut().rfind(|member| member.address == chunk.addr());
        let rows = &mut member.context("the chunk is not in the batch")?.rows;
        ensure!(!rows.is_empty(), "the chunk has not been encoded");
        Ok(rows.as_mut_ptr())
    })
}
