//! The rows of one media chunk, and their positions.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use anyhow::{Result, ensure};
use tokenmill_media::Chunk;

use crate::boundary::{Subject, slice_mut, with};
use crate::context::llama_pos;

/// The rows that a picture, a tile of one or a few frames become. A sound's are held the same way.
#[derive(Clone)]
pub struct mtmd_image_tokens {
    pub(super) id: CString,
    pub(super) count: usize,
    /// Rows and columns, whose product is `count`.
    pub(super) shape: [usize; 2],
    /// Whether a token's position is its row and column.
    pub(super) has_axes: bool,
    /// `None` for a chunk that was loaded.
    pub(super) source: Option<Chunk>,
}

/// A row's position on each axis.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct mtmd_decoder_pos {
    pub t: u32,
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

impl mtmd_image_tokens {
    pub(super) fn new(chunk: Chunk, id: &CStr) -> Self {
        let (count, has_axes) = (chunk.tokens, chunk.grid.is_some());
        let shape = chunk.grid.unwrap_or([1, count]);
        Self { id: id.into(), count, shape, has_axes, source: Some(chunk) }
    }

    pub(super) fn extent(&self) -> usize {
        if self.has_axes { self.shape[0].max(self.shape[1]) } else { self.count }
    }

    pub(super) fn position(&self, start: llama_pos, index: usize) -> Result<mtmd_decoder_pos> {
        ensure!(index < self.count, "there is no token {index} among {}", self.count);
        advanced(start, self.extent())?;
        let (t, index, width) = (start as u32, index as u32, self.shape[1] as u32);
        Ok(match self.has_axes {
            true => mtmd_decoder_pos { t, x: t + index % width, y: t + index / width, z: 0 },
            false => mtmd_decoder_pos { t: t + index, x: t + index, y: t + index, z: t + index },
        })
    }
}

pub(super) fn advanced(start: llama_pos, extent: usize) -> Result<llama_pos> {
    let end = i64::from(start) + extent as i64;
    ensure!(start >= 0 && end <= llama_pos::MAX.into(), "the position {start} is out of range");
    Ok(end as llama_pos)
}

impl Subject for mtmd_image_tokens {
    const NAME: &str = "image_tokens";
}

/// The position of token `i` if the image starts at `pos_0`; zeros on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_image_tokens_get_decoder_pos(
    image_tokens: *const mtmd_image_tokens,
    pos_0: llama_pos,
    i: usize,
) -> mtmd_decoder_pos {
    let (name, failure) = ("mtmd_image_tokens_get_decoder_pos", mtmd_decoder_pos::default());
    // SAFETY: the crate's contract.
    unsafe { with(name, image_tokens, failure, |it| it.position(pos_0, i)) }
}

/// Writes the position of each of the image's tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_image_get_decoder_pos(
    image: *const mtmd_image_tokens,
    pos_0: llama_pos,
    out_pos: *mut mtmd_decoder_pos,
) {
    // SAFETY: the crate's contract; `out_pos` has room for each token.
    unsafe {
        with("mtmd_helper_image_get_decoder_pos", image, (), |it| {
            for (index, out) in slice_mut(out_pos, it.count, "out_pos")?.iter_mut().enumerate() {
                *out = it.position(pos_0, index)?;
            }
            Ok(())
        });
    }
}

/// The rows that the image takes in a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_image_tokens_get_n_tokens(
    image_tokens: *const mtmd_image_tokens,
) -> usize {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_image_tokens_get_n_tokens", image_tokens, 0, |it| Ok(it.count)) }
}

/// Columns of tokens under M-RoPE, and otherwise all tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_image_tokens_get_nx(image_tokens: *const mtmd_image_tokens) -> usize {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_image_tokens_get_nx", image_tokens, 0, |it| Ok(it.shape[1])) }
}

/// Rows of tokens under M-RoPE, and otherwise 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_image_tokens_get_ny(image_tokens: *const mtmd_image_tokens) -> usize {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_image_tokens_get_ny", image_tokens, 0, |it| Ok(it.shape[0])) }
}

/// The id of the bitmap that it came from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_image_tokens_get_id(
    image_tokens: *const mtmd_image_tokens,
) -> *const c_char {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_image_tokens_get_id", image_tokens, ptr::null(), |it| Ok(it.id.as_ptr())) }
}

/// How far the image advances the position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_image_tokens_get_n_pos(
    image_tokens: *const mtmd_image_tokens,
) -> llama_pos {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_image_tokens_get_n_pos", image_tokens, 0, |it| Ok(it.extent().try_into()?))
    }
}
