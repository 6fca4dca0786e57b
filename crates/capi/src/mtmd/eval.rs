//! Decodes chunks into a context.

use std::ffi::c_void;
use std::ptr;

use anyhow::{Context, Result, anyhow, ensure};

use super::chunk::{Kind, mtmd_input_chunk, mtmd_input_chunks};
use super::image_tokens::{advanced, mtmd_image_tokens};
use super::mtmd_context;
use crate::boundary::{guard, object, object_mut, slice};
use crate::context::{
    PLANES, Rows, llama_batch, llama_context, llama_get_model, llama_pos, llama_seq_id,
};

/// Is given each batch after it is decoded, and returns 0 to go on.
pub type mtmd_helper_post_decode_callback =
    Option<unsafe extern "C" fn(batch: llama_batch, user_data: *mut c_void) -> i32>;

/// Where chunks go.
struct Feed<'a> {
    ctx: &'a mtmd_context,
    /// A callback may use it too, so it is borrowed only while it decodes.
    lctx: *mut llama_context,
    sequence: llama_seq_id,
    batch_size: usize,
    position: llama_pos,
    callback: (mtmd_helper_post_decode_callback, *mut c_void),
    /// What the exported function returns if a step fails.
    failure: i32,
}

/// The arguments that all the helpers take: `ctx`, `lctx`, `n_past`, `seq_id` and `n_batch`.
type Target = (*const mtmd_context, *mut llama_context, llama_pos, llama_seq_id, i32);

/// `new_n_past` gets the position after the last chunk that was decoded whole.
unsafe fn feed(
    function: &str,
    (ctx, lctx, position, sequence, n_batch): Target,
    new_n_past: *mut llama_pos,
    body: impl FnOnce(&mut Feed) -> Result<()>,
) -> i32 {
    let mut failure = -1;
    let is_done = guard(function, false, || {
        // SAFETY: the caller passes null or live objects.
        let (ctx, limit, model) = unsafe {
            let limit = object(lctx, "lctx")?.settings.n_batch;
            let model = object(llama_get_model(lctx), "the model")?.weights()?;
            (object(ctx, "ctx")?, limit, model)
        };
        ensure!(!new_n_past.is_null(), "new_n_past is null");
        ctx.info.check_fits(model.info())?;
        ensure!(model.info().input_size == ctx.info.row_width, "the encoder is for another model");
        ensure!(n_batch > 0, "n_batch is {n_batch}");
        let (batch_size, callback) = (limit.min(n_batch as usize), (None, ptr::null_mut()));
        let mut feed = Feed { ctx, lctx, sequence, batch_size, position, callback, failure };
        let outcome = body(&mut feed);
        failure = feed.failure;
        // SAFETY: it is the caller's variable. It was not borrowed earlier: a callback may read it.
        unsafe { new_n_past.write(feed.position) };
        outcome.map(|()| true)
    });
    if is_done { 0 } else { failure }
}

impl Feed<'_> {
    fn chunk(&mut self, chunk: &mtmd_input_chunk, wants_logits: bool) -> Result<()> {
        let media = match &chunk.0 {
            Kind::Text(tokens) => return self.text(tokens, wants_logits),
            Kind::Image(media) | Kind::Audio(media) => media,
        };
        // Held here while they are decoded: another thread may use the encoder meanwhile.
        let rows = self.ctx.tower.encode(media).inspect_err(|_| self.failure = 1)?;
        let outcome = self.media(media, &rows, wants_logits);
        self.ctx.keep_output(rows);
        outcome
    }

    fn text(&mut self, tokens: &[i32], wants_logits: bool) -> Result<()> {
        let end = advanced(self.position, tokens.len())?;
        let (positions, size) = (Vec::from_iter(self.position..end), self.batch_size);
        let wanted = flags(tokens.len(), wants_logits);
        for ((tokens, positions), wanted) in
            tokens.chunks(size).zip(positions.chunks(size)).zip(wanted.chunks(size))
        {
            self.decode(Rows { tokens, positions, wanted, ..Rows::default() })?;
        }
        self.position = end;
        Ok(())
    }

    fn media(&mut self, media: &mtmd_image_tokens, rows: &[f32], wants_logits: bool) -> Result<()> {
        let (width, is_mutual) = (self.ctx.info.row_width, !self.ctx.info.is_causal);
        let places = (0..media.count).map(|index| media.position(self.position, index));
        let places = places.collect::<Result<Vec<_>>>()?;
        // Rows that see each other cannot be parted.
        let size = if is_mutual { media.count } else { self.batch_size };
        let (wanted, planes) =
            (flags(media.count, wants_logits), if self.ctx.uses_mrope() { PLANES } else { 1 });
        for ((embeddings, places), wanted) in
            rows.chunks(size * width).zip(places.chunks(size)).zip(wanted.chunks(size))
        {
            let plane =
                |axis: usize| places.iter().map(move |at| [at.t, at.y, at.x, at.z][axis] as i32);
            let positions = &mut Vec::from_iter((0..planes).flat_map(plane))[..];
            self.decode(Rows { embeddings, positions, wanted, is_mutual, ..Rows::default() })?;
            self.report(embeddings, positions, wanted)?;
        }
        self.position = advanced(self.position, media.extent())?;
        Ok(())
    }

    fn decode(&mut self, rows: Rows) -> Result<()> {
        let sequence = [self.sequence];
        let rows = Rows { sequences: vec![&sequence[..]; rows.wanted.len()], ..rows };
        // SAFETY: `feed` was given a live context, and nothing else has borrowed it.
        unsafe { object_mut(self.lctx, "lctx") }?.decode(&rows).map_err(|error| {
            self.failure = error.code();
            anyhow!("{error}")
        })
    }

    fn report(&mut self, embeddings: &[f32], positions: &mut [i32], wanted: &[i8]) -> Result<()> {
        let (Some(callback), user_data) = self.callback else { return Ok(()) };
        let (count, mut sequence, mut wanted) = (wanted.len(), self.sequence, wanted.to_vec());
        let (mut counts, mut sequences) = (vec![1; count], vec![&raw mut sequence; count]);
        sequences.push(ptr::null_mut());
        let batch = llama_batch {
            n_tokens: count.try_into()?,
            token: ptr::null_mut(),
            embd: embeddings.as_ptr().cast_mut(),
            pos: positions.as_mut_ptr(),
            n_seq_id: counts.as_mut_ptr(),
            seq_id: sequences.as_mut_ptr(),
            logits: wanted.as_mut_ptr(),
        };
        // SAFETY: the callback and its data are the caller's, and the arrays outlive the call.
        let code = unsafe { callback(batch, user_data) };
        if code != 0 {
            self.failure = code;
        }
        ensure!(code == 0, "the callback returned {code}");
        Ok(())
    }
}

fn flags(count: usize, wants_last: bool) -> Vec<i8> {
    (1..=count).map(|row| i8::from(wants_last && row == count)).collect()
}

/// Encodes and decodes all chunks. Returns 0, 1 if encoding fails, or `llama_decode`'s code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_eval_chunks(
    ctx: *mut mtmd_context,
    lctx: *mut llama_context,
    chunks: *const mtmd_input_chunks,
    n_past: llama_pos,
    seq_id: llama_seq_id,
    n_batch: i32,
    logits_last: bool,
    new_n_past: *mut llama_pos,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        feed("mtmd_helper_eval_chunks", (ctx, lctx, n_past, seq_id, n_batch), new_n_past, |feed| {
            let chunks = &object(chunks, "chunks")?.0;
            for (index, chunk) in chunks.iter().enumerate() {
                let wants_logits = logits_last && index + 1 == chunks.len();
                feed.chunk(chunk, wants_logits).with_context(|| format!("chunk {index}"))?;
            }
            Ok(())
        })
    }
}

/// The same as `mtmd_helper_eval_chunks`, for one chunk.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_eval_chunk_single(
    ctx: *mut mtmd_context,
    lctx: *mut llama_context,
    chunk: *const mtmd_input_chunk,
    n_past: llama_pos,
    seq_id: llama_seq_id,
    n_batch: i32,
    logits_last: bool,
    new_n_past: *mut llama_pos,
) -> i32 {
    let target: Target = (ctx, lctx, n_past, seq_id, n_batch);
    // SAFETY: the crate's contract.
    unsafe {
        feed("mtmd_helper_eval_chunk_single", target, new_n_past, |feed| {
            feed.chunk(object(chunk, "chunk")?, logits_last)
        })
    }
}

/// Decodes a media chunk's rows. Returns 0, -1 for text, or the code of `llama_decode` or `callback`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_decode_image_chunk(
    ctx: *mut mtmd_context,
    lctx: *mut llama_context,
    chunk: *const mtmd_input_chunk,
    encoded_embd: *mut f32,
    n_past: llama_pos,
    seq_id: llama_seq_id,
    n_batch: i32,
    new_n_past: *mut llama_pos,
    callback: mtmd_helper_post_decode_callback,
    user_data: *mut c_void,
) -> i32 {
    let target: Target = (ctx, lctx, n_past, seq_id, n_batch);
    // SAFETY: the crate's contract.
    unsafe {
        feed("mtmd_helper_decode_image_chunk", target, new_n_past, |feed| {
            feed.callback = (callback, user_data);
            let media = object(chunk, "chunk")?.media().context("the chunk is text")?;
            let length = media.count * feed.ctx.info.row_width;
            feed.media(media, slice(encoded_embd, length, "encoded_embd")?, false)
        })
    }
}
