//! Bitmaps from the files of pictures, sounds and videos.

use std::ffi::c_char;
use std::fs;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokenmill_media::{Audio, Bitmap, Image, Modality, Video};

use super::bitmap::{Payload, mtmd_bitmap};
use super::mtmd_context;
use super::video::{DEFAULT_PARAMS, mtmd_helper_video};
use crate::boundary::{c_string, into_handle, path, slice, with};

/// A file is held in memory whole.
const MAX_FILE_BYTES: u64 = 2 << 30;
const FAILED: mtmd_helper_bitmap_wrapper =
    mtmd_helper_bitmap_wrapper { bitmap: ptr::null_mut(), video_ctx: ptr::null_mut() };

/// The caller frees both. `bitmap` is null on failure, and `video_ctx` unless the file is a video.
#[repr(C)]
pub struct mtmd_helper_bitmap_wrapper {
    pub bitmap: *mut mtmd_bitmap,
    pub video_ctx: *mut mtmd_helper_video,
}

pub(super) fn read(path: &Path) -> Result<Arc<[u8]>> {
    let read = || -> Result<_> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_FILE_BYTES, "it is over {} GiB", MAX_FILE_BYTES >> 30);
        Ok(fs::read(path)?.into())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn decode(
    ctx: &mtmd_context,
    bytes: Arc<[u8]>,
    is_placeholder: bool,
) -> Result<mtmd_helper_bitmap_wrapper> {
    const UNKNOWN: &str = "it is no known picture or sound file";
    let (modality, limits) = (Bitmap::guess_modality(&bytes), &ctx.limits);
    let takes_sound = ctx.processor.accepts(Modality::Audio);
    ensure!(takes_sound || modality != Modality::Audio, "this model does not take audio");
    ensure!(!takes_sound || modality != Modality::Video, UNKNOWN);
    let id = if is_placeholder { String::new() } else { blake3::hash(&bytes).to_string() };
    let decoded = match modality {
        Modality::Video => Video::open(bytes, limits).map(Bitmap::Video).context(UNKNOWN)?,
        _ => Bitmap::decode(modality, bytes, limits)?,
    };
    let mut video_ctx = None;
    let payload = match decoded {
        Bitmap::Image(file) => Payload::Whole(Bitmap::Image(match is_placeholder {
            true => Image::placeholder(file.size(), limits)?,
            false => Image::from_pixels(file.pixels()?, limits)?,
        })),
        Bitmap::Audio(file) => Payload::Whole(Bitmap::Audio(match is_placeholder {
            true => Audio::placeholder(file.sample_count(), limits)?,
            false => Audio::from_samples(&file.samples()?, limits)?,
        })),
        Bitmap::Video(video) => {
            let stream = video_ctx.insert(mtmd_helper_video::new(video.clone(), &DEFAULT_PARAMS)?);
            match ctx.processor.accepts(Modality::Video) {
                true => Payload::Whole(Bitmap::Video(video)),
                false => Payload::Stream(Box::new(stream.clone())),
            }
        }
    };
    Ok(mtmd_helper_bitmap_wrapper {
        bitmap: into_handle(mtmd_bitmap { id: c_string(id), payload }),
        video_ctx: video_ctx.map_or(ptr::null_mut(), into_handle),
    })
}

/// Decodes a picture, sound or video file in memory. Its id is a digest of the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_bitmap_init_from_buf(
    ctx: *mut mtmd_context,
    buf: *const u8,
    len: usize,
    placeholder: bool,
) -> mtmd_helper_bitmap_wrapper {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_helper_bitmap_init_from_buf", ctx, FAILED, |ctx| {
            decode(ctx, slice(buf, len, "buf")?.into(), placeholder)
        })
    }
}

/// The same for a file of up to 2 GiB on disk.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_bitmap_init_from_file(
    ctx: *mut mtmd_context,
    fname: *const c_char,
    placeholder: bool,
) -> mtmd_helper_bitmap_wrapper {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_helper_bitmap_init_from_file", ctx, FAILED, |ctx| {
            decode(ctx, read(path(fname, "fname")?)?, placeholder)
        })
    }
}
