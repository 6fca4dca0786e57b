//! A video as a series of frames and timestamps.

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokenmill_media::{FrameStream, Image, Limits, Modality, Video};

use super::bitmap::{Payload, mtmd_bitmap};
use super::{files, mtmd_context};
use crate::boundary::{c_string, free, guard, into_handle, object, object_mut, path, slice, with};

pub(super) const DEFAULT_PARAMS: mtmd_helper_video_init_params = mtmd_helper_video_init_params {
    fps_target: 4.0,
    ffmpeg_bin_dir: ptr::null(),
    timestamp_interval_ms: 5000,
};

#[repr(C)]
pub struct mtmd_helper_video_init_params {
    /// Frames a second, or 0 or less for every frame.
    pub fps_target: f32,
    /// The folder of `ffmpeg` and `ffprobe`, or null for `PATH`.
    pub ffmpeg_bin_dir: *const c_char,
    /// 0 or less for no timestamps.
    pub timestamp_interval_ms: i64,
}

/// Of the frames that a video will give.
#[repr(C)]
#[derive(Default)]
pub struct mtmd_helper_video_info {
    pub width: u32,
    pub height: u32,
    pub fps: f32,
    pub n_frames: i32,
}

/// A video that is being read.
#[derive(Clone)]
pub struct mtmd_helper_video {
    frames: FrameStream,
    /// To be given before the next frame.
    text: Option<String>,
    /// In milliseconds.
    stamp_interval: i64,
    next_stamp: i64,
}

/// What a video or a lazy bitmap gives.
pub(super) enum Item {
    Text(String),
    Bitmap(mtmd_bitmap),
}

impl mtmd_helper_video {
    pub(super) fn new(video: Video, params: &mtmd_helper_video_init_params) -> Result<Self> {
        ensure!(!params.fps_target.is_nan(), "fps_target is not a number");
        let rate = Some(f64::from(params.fps_target)).filter(|&rate| rate > 0.0);
        let (frames, text) = (FrameStream::new(video, rate)?, Some("Video:".into()));
        Ok(Self { frames, text, stamp_interval: params.timestamp_interval_ms, next_stamp: 0 })
    }

    /// A timestamp follows its frame.
    pub(super) fn next_item(&mut self) -> Result<Option<Item>> {
        if let Some(text) = self.text.take() {
            return Ok(Some(Item::Text(text)));
        }
        let Some((pixels, seconds)) = self.frames.next_frame()? else { return Ok(None) };
        let time = (seconds * 1000.0).round() as i64;
        if self.stamp_interval > 0 && time >= self.next_stamp {
            self.text = Some(format!("[{}m{:.2}s]", time / 60_000, (time % 60_000) as f64 / 1e3));
            self.next_stamp = self.next_stamp.saturating_add(self.stamp_interval);
        }
        let frame = Image::from_pixels(pixels, &Limits::default())?;
        Ok(Some(Item::Bitmap(mtmd_bitmap::new(Payload::Frame(frame)))))
    }
}

unsafe fn open(
    ctx: &mtmd_context,
    bytes: Arc<[u8]>,
    params: &mtmd_helper_video_init_params,
) -> Result<*mut mtmd_helper_video> {
    ensure!(ctx.processor.accepts(Modality::Image), "this model does not take video");
    // SAFETY: it is null, which gives no path, or the caller's string.
    let programs = unsafe { path(params.ffmpeg_bin_dir, "ffmpeg_bin_dir") }.ok();
    let video = Video::open_with(programs, bytes, &ctx.limits)?;
    mtmd_helper_video::new(video, params).map(into_handle)
}

/// Four frames a second, and a timestamp every five seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_video_init_params_default() -> mtmd_helper_video_init_params {
    DEFAULT_PARAMS
}

/// Opens a video file of up to 2 GiB; null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_video_init(
    mctx: *mut mtmd_context,
    fname: *const c_char,
    params: mtmd_helper_video_init_params,
) -> *mut mtmd_helper_video {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_helper_video_init", mctx, ptr::null_mut(), |ctx| {
            open(ctx, files::read(path(fname, "fname")?)?, &params)
        })
    }
}

/// Opens a copy of a video file in memory; null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_video_init_from_buf(
    mctx: *mut mtmd_context,
    buf: *const u8,
    len: usize,
    params: mtmd_helper_video_init_params,
) -> *mut mtmd_helper_video {
    // SAFETY: the crate's contract.
    unsafe {
        with("mtmd_helper_video_init_from_buf", mctx, ptr::null_mut(), |ctx| {
            open(ctx, slice(buf, len, "buf")?.into(), &params)
        })
    }
}

/// Frees a video. The frames that were read stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_video_free(ctx: *mut mtmd_helper_video) {
    // SAFETY: the crate's contract.
    unsafe { free("mtmd_helper_video_free", ctx) }
}

/// The size, rate and exact number of the frames; zeros on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_video_get_info(
    ctx: *const mtmd_helper_video,
) -> mtmd_helper_video_info {
    guard("mtmd_helper_video_get_info", mtmd_helper_video_info::default(), || {
        // SAFETY: the crate's contract.
        let frames = &unsafe { object(ctx, "ctx") }?.frames;
        let [height, width] = frames.video().size().map(|side| side as u32);
        let (fps, n_frames) = (frames.rate() as f32, frames.frame_count().try_into()?);
        Ok(mtmd_helper_video_info { width, height, fps, n_frames })
    })
}

/// Gives a frame, or a text for the caller to `free`. Returns 0, -1 at the end, or -2 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_helper_video_read_next(
    ctx: *mut mtmd_helper_video,
    out_bitmap: *mut *mut mtmd_bitmap,
    out_text: *mut *mut c_char,
) -> c_int {
    // SAFETY: the crate's contract, and `strdup` is given a string that ends in a zero.
    guard("mtmd_helper_video_read_next", -2, || unsafe {
        let bitmap = object_mut(out_bitmap, "out_bitmap")?;
        let text = object_mut(out_text, "out_text")?;
        (*bitmap, *text) = (ptr::null_mut(), ptr::null_mut());
        match object_mut(ctx, "ctx")?.next_item()? {
            None => return Ok(-1),
            Some(Item::Bitmap(frame)) => *bitmap = into_handle(frame),
            Some(Item::Text(words)) => {
                *text = libc::strdup(c_string(words).as_ptr());
                ensure!(!text.is_null(), "out of memory");
            }
        }
        Ok(0)
    })
}
