//! The chunks that a prompt is split into, and lists of them.

use std::ffi::{c_char, c_int};
use std::ptr;

use anyhow::Context;

use super::image_tokens::mtmd_image_tokens;
use crate::boundary::{Subject, free, guard, into_handle, object, object_mut, with};
use crate::context::llama_pos;
use crate::vocab::llama_token;

pub const MTMD_INPUT_CHUNK_TYPE_TEXT: c_int = 0;
pub const MTMD_INPUT_CHUNK_TYPE_IMAGE: c_int = 1;
pub const MTMD_INPUT_CHUNK_TYPE_AUDIO: c_int = 2;
pub const MTMD_INPUT_CHUNK_TYPE_COUNT: c_int = 3;

/// A run of text, or one input of the encoder.
#[derive(Clone)]
pub struct mtmd_input_chunk(pub(super) Kind);

#[derive(Clone)]
pub(super) enum Kind {
    Text(Vec<llama_token>),
    Image(mtmd_image_tokens),
    Audio(mtmd_image_tokens),
}

/// A prompt's chunks, in order.
#[derive(Default)]
pub struct mtmd_input_chunks(pub(super) Vec<mtmd_input_chunk>);

impl mtmd_input_chunk {
    pub(super) fn media(&self) -> Option<&mtmd_image_tokens> {
        match &self.0 {
            Kind::Text(_) => None,
            Kind::Image(media) | Kind::Audio(media) => Some(media),
        }
    }

    pub(super) fn kind(&self) -> c_int {
        match self.0 {
            Kind::Text(_) => MTMD_INPUT_CHUNK_TYPE_TEXT,
            Kind::Image(_) => MTMD_INPUT_CHUNK_TYPE_IMAGE,
            Kind::Audio(_) => MTMD_INPUT_CHUNK_TYPE_AUDIO,
        }
    }

    fn token_count(&self) -> usize {
        match &self.0 {
            Kind::Text(tokens) => tokens.len(),
            Kind::Image(media) | Kind::Audio(media) => media.count,
        }
    }

    pub(super) fn extent(&self) -> usize {
        self.media().map_or(self.token_count(), mtmd_image_tokens::extent)
    }
}

impl Subject for mtmd_input_chunk {
    const NAME: &str = "chunk";
}

impl Subject for mtmd_input_chunks {
    const NAME: &str = "chunks";
}

/// An empty list, for `mtmd_tokenize` to fill.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunks_init() -> *mut mtmd_input_chunks {
    into_handle(mtmd_input_chunks::default())
}

/// A list for testing bindings: the tokens 1 to 5, then a 4 x 4 placeholder with the id `image_1`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_test_create_input_chunks() -> *mut mtmd_input_chunks {
    let (id, shape) = (c"image_1".into(), [4, 4]);
    let image = mtmd_image_tokens { id, count: 16, shape, has_axes: false, source: None };
    let kinds = [Kind::Text((1..=5).collect()), Kind::Image(image)];
    into_handle(mtmd_input_chunks(kinds.map(mtmd_input_chunk).into()))
}

/// Frees a list and its chunks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunks_free(chunks: *mut mtmd_input_chunks) {
    // SAFETY: the crate's contract.
    unsafe { free("mtmd_input_chunks_free", chunks) }
}

/// A chunk that the list owns, or null beyond its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunks_get(
    chunks: *const mtmd_input_chunks,
    idx: usize,
) -> *const mtmd_input_chunk {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_input_chunks_get", chunks, ptr::null(), |mtmd_input_chunks(all)| {
            let chunk = all.get(idx).map(ptr::from_ref);
            chunk.with_context(|| format!("there is no chunk {idx} among {}", all.len()))
        })
    }
}

/// A text chunk's tokens and their number; null and 0 for other chunks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_get_tokens_text(
    chunk: *const mtmd_input_chunk,
    n_tokens_output: *mut usize,
) -> *const llama_token {
    // SAFETY: the crate's contract.
    guard("mtmd_input_chunk_get_tokens_text", ptr::null(), || unsafe {
        let count = object_mut(n_tokens_output, "n_tokens_output")?;
        *count = 0;
        let Kind::Text(tokens) = &object(chunk, "chunk")?.0 else { return Ok(ptr::null()) };
        *count = tokens.len();
        Ok(tokens.as_ptr())
    })
}

/// Frees a chunk that was copied or loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_free(chunk: *mut mtmd_input_chunk) {
    // SAFETY: the crate's contract.
    unsafe { free("mtmd_input_chunk_free", chunk) }
}

/// A copy that the caller owns, and that outlives the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_copy(
    chunk: *const mtmd_input_chunk,
) -> *mut mtmd_input_chunk {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_input_chunk_copy", chunk, ptr::null_mut(), |it| Ok(into_handle(it.clone())))
    }
}

/// Text, image or audio. A video's chunks are images. `MTMD_INPUT_CHUNK_TYPE_COUNT` on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_get_type(chunk: *const mtmd_input_chunk) -> c_int {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_input_chunk_get_type", chunk, MTMD_INPUT_CHUNK_TYPE_COUNT, |it| Ok(it.kind()))
    }
}

/// An image chunk's tokens; null for other chunks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_get_tokens_image(
    chunk: *const mtmd_input_chunk,
) -> *const mtmd_image_tokens {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_input_chunk_get_tokens_image", chunk, ptr::null(), |it| {
            Ok(if let Kind::Image(image) = &it.0 { ptr::from_ref(image) } else { ptr::null() })
        })
    }
}

/// The id of the bitmap that a chunk came from; null for text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_get_id(chunk: *const mtmd_input_chunk) -> *const c_char {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_input_chunk_get_id", chunk, ptr::null(), |it| {
            Ok(it.media().map_or(ptr::null(), |media| media.id.as_ptr()))
        })
    }
}

/// The rows that a chunk takes in a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_get_n_tokens(chunk: *const mtmd_input_chunk) -> usize {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_input_chunk_get_n_tokens", chunk, 0, |it| Ok(it.token_count())) }
}

/// How far a chunk advances the position: by its tokens, or under M-RoPE by its longest side.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_get_n_pos(chunk: *const mtmd_input_chunk) -> llama_pos {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_input_chunk_get_n_pos", chunk, 0, |it| Ok(it.extent().try_into()?)) }
}

/// The number of chunks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunks_size(chunks: *const mtmd_input_chunks) -> usize {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_input_chunks_size", chunks, 0, |it| Ok(it.0.len())) }
}

/// The rows that all chunks take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_get_n_tokens(chunks: *const mtmd_input_chunks) -> usize {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_helper_get_n_tokens", chunks, 0, |it| {
            Ok(it.0.iter().map(mtmd_input_chunk::token_count).sum())
        })
    }
}

/// How far all chunks advance the position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_get_n_pos(chunks: *const mtmd_input_chunks) -> llama_pos {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_helper_get_n_pos", chunks, 0, |it| {
            Ok(it.0.iter().map(mtmd_input_chunk::extent).sum::<usize>().try_into()?)
        })
    }
}
