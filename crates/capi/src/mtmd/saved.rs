//! A chunk as bytes: its tokens or its shape and id, but no pixels or samples.
//!
//! The version (1 byte), [`MAGIC`], the type (1 byte), a body, and the BLAKE3 digest of all that.
//! Text's body is its tokens. Media's is rows, columns, whether it has axes, and then the id.
//! Numbers take 4 bytes, little-endian.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use anyhow::{Context, Result, bail, ensure};

use super::chunk::{
    Kind, MTMD_INPUT_CHUNK_TYPE_AUDIO, MTMD_INPUT_CHUNK_TYPE_IMAGE, MTMD_INPUT_CHUNK_TYPE_TEXT,
    mtmd_input_chunk,
};
use super::image_tokens::mtmd_image_tokens;
use crate::boundary::{guard, into_handle, object, slice, slice_mut};

const VERSION: u8 = 1;
const MAGIC: &[u8] = b"tmchunk";
const DAMAGED: &str = "the saved chunk is damaged";

fn save(chunk: &mtmd_input_chunk) -> Vec<u8> {
    let mut bytes = [&[VERSION], MAGIC, &[chunk.kind() as u8]].concat();
    match &chunk.0 {
        Kind::Text(tokens) => bytes.extend(tokens.iter().flat_map(|token| token.to_le_bytes())),
        Kind::Image(media) | Kind::Audio(media) => {
            let numbers = [media.shape[0] as u32, media.shape[1] as u32, media.has_axes.into()];
            bytes.extend(numbers.map(u32::to_le_bytes).as_flattened());
            bytes.extend(media.id.as_bytes());
        }
    }
    bytes.extend(*blake3::hash(&bytes).as_bytes());
    bytes
}

fn load(bytes: &[u8]) -> Result<mtmd_input_chunk> {
    ensure!(bytes.get(1..=MAGIC.len()) == Some(MAGIC), "it is not a chunk that tokenmill saved");
    ensure!(bytes[0] == VERSION, "the saved chunk has version {}, not {VERSION}", bytes[0]);
    let (signed, digest) = bytes.split_last_chunk::<32>().context(DAMAGED)?;
    ensure!(blake3::hash(signed) == *digest, DAMAGED);
    let Some([kind, body @ ..]) = signed.get(1 + MAGIC.len()..) else { bail!(DAMAGED) };
    Ok(mtmd_input_chunk(match (c_int::from(*kind), body.as_chunks()) {
        (MTMD_INPUT_CHUNK_TYPE_TEXT, (tokens, [])) => {
            Kind::Text(tokens.iter().copied().map(i32::from_le_bytes).collect())
        }
        (MTMD_INPUT_CHUNK_TYPE_IMAGE, _) => Kind::Image(media(body).context(DAMAGED)?),
        (MTMD_INPUT_CHUNK_TYPE_AUDIO, _) => Kind::Audio(media(body).context(DAMAGED)?),
        _ => bail!(DAMAGED),
    }))
}

fn media(body: &[u8]) -> Option<mtmd_image_tokens> {
    let (numbers, id) = body.split_first_chunk::<12>()?;
    let [rows, columns, axes] = [0, 1, 2].map(|at| i32::from_le_bytes(numbers.as_chunks().0[at]));
    let count = rows.checked_mul(columns).filter(|_| rows > 0 && columns > 0)? as usize;
    let (id, shape) = (CString::new(id).ok()?, [rows as usize, columns as usize]);
    Some(mtmd_image_tokens { id, count, shape, has_axes: axes != 0, source: None })
}

/// Saves a chunk without its pixels or samples. A null `out_buf` asks for the size. -1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_save(
    chunk: *const mtmd_input_chunk,
    out_buf: *mut c_char,
    out_len: usize,
    expected_out_len: *mut usize,
) -> i32 {
    // SAFETY: the crate's contract.
    guard("mtmd_input_chunk_save", -1, || unsafe {
        let bytes = save(object(chunk, "chunk")?);
        let needed = bytes.len();
        if let Some(expected) = expected_out_len.as_mut() {
            *expected = needed;
        }
        if !out_buf.is_null() {
            ensure!(out_len >= needed, "the chunk takes {needed} bytes, and out_buf has {out_len}");
            slice_mut(out_buf.cast(), needed, "out_buf")?.copy_from_slice(&bytes);
        }
        Ok(0)
    })
}

/// Loads a saved chunk, which the caller owns. A media chunk cannot be encoded. Null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_input_chunk_load(
    buf: *const c_char,
    len: usize,
) -> *mut mtmd_input_chunk {
    guard("mtmd_input_chunk_load", ptr::null_mut(), || {
        // SAFETY: the crate's contract.
        load(unsafe { slice(buf.cast(), len, "buf") }?).map(into_handle)
    })
}
