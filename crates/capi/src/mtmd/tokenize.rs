//! Splits a prompt at each marker, and lays the bitmaps out as the model's processor does.

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::{mem, ptr};

use anyhow::{Context, Result, bail, ensure};
use tokenmill_media::{Image, Modality, Piece};

use super::bitmap::{Payload, mtmd_bitmap, mtmd_bitmap_lazy_callback};
use super::chunk::{Kind, mtmd_input_chunk, mtmd_input_chunks};
use super::image_tokens::mtmd_image_tokens;
use super::mtmd_context;
use super::video::Item;
use crate::boundary::{object, object_mut, slice, with};
use crate::log;

/// So that a callback that never ends gets an error.
const MAX_ITEMS: usize = 16_384;

#[repr(C)]
pub struct mtmd_input_text {
    pub text: *const c_char,
    pub text_len: usize,
    /// Adds the tokenizer's own BOS and EOS, unless the text has them already.
    pub add_special: bool,
    /// Whether the text of a control token becomes its id. The model's own markers always do.
    pub parse_special: bool,
}

struct Splitter<'a> {
    ctx: &'a mtmd_context,
    parses_special: bool,
    chunks: Vec<Kind>,
    /// The text since the last media chunk, which is tokenized as a whole, as in transformers.
    run: String,
    trusted: Vec<Range<usize>>,
}

impl Splitter<'_> {
    fn text(&mut self, text: &str, is_trusted: bool) {
        let start = self.run.len();
        self.run += text;
        match self.trusted.last_mut() {
            _ if !is_trusted => {}
            Some(last) if last.end == start => last.end = self.run.len(),
            _ => self.trusted.push(start..self.run.len()),
        }
    }

    fn end_run(&mut self) -> Result<()> {
        let (run, trusted) = (mem::take(&mut self.run), mem::take(&mut self.trusted));
        let tokens = self.ctx.vocab.tokenizer.encode_trusting(&run, &trusted)?;
        self.chunks.push(Kind::Text(tokens.into_iter().map(u32::cast_signed).collect()));
        Ok(())
    }

    fn pieces(&mut self, pieces: Vec<Piece>, id: &CStr, is_video: bool) -> Result<()> {
        let [before, after] = self.ctx.processor.brackets();
        self.text(before, true);
        for piece in pieces {
            match piece {
                Piece::Text(text) => self.text(&text, true),
                Piece::Chunk(chunk) => {
                    // This finds a damaged file now, and keeps only the frames' small views.
                    if is_video {
                        chunk.input()?;
                    }
                    self.end_run()?;
                    let kind =
                        if chunk.modality == Modality::Audio { Kind::Audio } else { Kind::Image };
                    self.chunks.push(kind(mtmd_image_tokens::new(chunk, id)));
                }
            }
        }
        self.text(after, true);
        Ok(())
    }

    fn frames(&mut self, frames: &[Image], id: &CStr) -> Result<()> {
        self.pieces(self.ctx.processor.frames(frames, &self.ctx.options)?, id, true)
    }

    unsafe fn bitmap(&mut self, payload: &Payload, id: &CStr) -> Result<()> {
        match payload {
            Payload::Whole(part) => {
                let pieces = self.ctx.processor.pieces(part, &self.ctx.options)?;
                self.pieces(pieces, id, part.modality() == Modality::Video)
            }
            Payload::Frame(frame) => self.frames(std::slice::from_ref(frame), id),
            Payload::Stream(video) => {
                let mut video = video.clone();
                self.series(id, |_| video.next_item())
            }
            &Payload::Lazy(callback, data) => {
                // SAFETY: the caller keeps the callback and its data alive as long as the bitmap.
                self.series(id, |index| unsafe { ask(callback, index, data) })
            }
        }
    }

    /// An item that has no id of its own gets `id`.
    fn series(
        &mut self,
        id: &CStr,
        mut next: impl FnMut(usize) -> Result<Option<Item>>,
    ) -> Result<()> {
        // A frame waits for the next, since some models take them in pairs.
        let mut waiting = None::<Image>;
        for index in 0..=MAX_ITEMS {
            let item = next(index)?;
            if let Some(Item::Bitmap(mtmd_bitmap { id: own, payload: Payload::Frame(frame) })) =
                &item
                && own.is_empty()
            {
                match waiting.take() {
                    Some(first) => self.frames(&[first, frame.clone()], id)?,
                    None => waiting = Some(frame.clone()),
                }
                continue;
            }
            if let Some(frame) = waiting.take() {
                self.frames(&[frame], id)?;
            }
            match item {
                None => return Ok(()),
                Some(Item::Text(text)) => self.text(&text, self.parses_special),
                Some(Item::Bitmap(mtmd_bitmap { id: own, payload })) => {
                    ensure!(!matches!(payload, Payload::Lazy(..)), "lazy bitmaps cannot be nested");
                    // SAFETY: it holds no callback.
                    unsafe { self.bitmap(&payload, if own.is_empty() { id } else { &own }) }?;
                }
            }
        }
        bail!("it gives more than {MAX_ITEMS} frames and texts")
    }

    fn finish(mut self, adds_special: bool) -> Result<Vec<mtmd_input_chunk>> {
        self.end_run()?;
        let [before, after] = self.ctx.vocab.framing(adds_special);
        if let Some(Kind::Text(first)) = self.chunks.first_mut() {
            first.splice(..0, before.filter(|token| first.first() != Some(token)));
        }
        if let Some(Kind::Text(last)) = self.chunks.last_mut() {
            last.extend(after.filter(|token| last.last() != Some(token)));
        }
        self.chunks.retain(|chunk| !matches!(chunk, Kind::Text(tokens) if tokens.is_empty()));
        Ok(self.chunks.into_iter().map(mtmd_input_chunk).collect())
    }
}

unsafe fn ask(
    callback: mtmd_bitmap_lazy_callback,
    index: usize,
    data: *mut c_void,
) -> Result<Option<Item>> {
    let callback = callback.context("callback is null")?;
    let (mut bitmap, mut text) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the callback hands over a bitmap of this library's, or a string from `malloc`.
    let (code, bitmap, text) = unsafe {
        let code = callback(index, data, &mut bitmap, &mut text);
        let words = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        libc::free(text.cast());
        (code, (!bitmap.is_null()).then(|| *Box::from_raw(bitmap)), words)
    };
    match (code, bitmap, text) {
        (-1, ..) => Ok(None),
        (0, Some(bitmap), None) => Ok(Some(Item::Bitmap(bitmap))),
        (0, None, Some(text)) => Ok(Some(Item::Text(text))),
        (0, ..) => bail!("its callback must give either a bitmap or a text"),
        _ => bail!("its callback returned {code}"),
    }
}

/// Fills `output`. Returns 0, 1 if bitmaps and markers differ in number, or 2 on any other failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_tokenize(
    ctx: *mut mtmd_context,
    output: *mut mtmd_input_chunks,
    text: *const mtmd_input_text,
    bitmaps: *mut *const mtmd_bitmap,
    n_bitmaps: usize,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_tokenize", ctx, 2, |ctx| {
            let (output, input) = (object_mut(output, "output")?, object(text, "text")?);
            let prompt = str::from_utf8(slice(input.text.cast(), input.text_len, "text")?);
            let texts: Vec<_> =
                prompt.context("text is not UTF-8")?.split(ctx.marker.to_str()?).collect();
            let markers = texts.len() - 1;
            if markers != n_bitmaps {
                log::error(format!(
                    "mtmd_tokenize: there are {n_bitmaps} bitmaps for {markers} markers"
                ));
                return Ok(1);
            }
            let (parses_special, run) = (input.parse_special, String::new());
            let mut splitter =
                Splitter { ctx, parses_special, chunks: vec![], run, trusted: vec![] };
            splitter.text(texts[0], parses_special);
            for (index, &bitmap) in slice(bitmaps, n_bitmaps, "bitmaps")?.iter().enumerate() {
                let added =
                    object(bitmap, "it").and_then(|it| splitter.bitmap(&it.payload, &it.id));
                added.with_context(|| format!("bitmap {index}"))?;
                splitter.text(texts[index + 1], parses_special);
            }
            output.0 = splitter.finish(input.add_special)?;
            Ok(0)
        })
    }
}
