//! Bitmaps: what a marker in a prompt stands for.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;

use anyhow::{Context, Result};
use tokenmill_media::{Audio, Bitmap, Image, Limits, Rgb};

use super::mtmd_context;
use super::video::mtmd_helper_video;
use crate::boundary::{Subject, c_str, free, guard, into_handle, object_mut, slice, with};

/// Sets one of the two outputs, which the library frees (the text with `free`), and returns 0; or
/// returns -1 at the end, or -2 on failure.
pub type mtmd_bitmap_lazy_callback = Option<
    unsafe extern "C" fn(
        chunk_idx: usize,
        user_data: *mut c_void,
        out_bitmap: *mut *mut mtmd_bitmap,
        out_text: *mut *mut c_char,
    ) -> c_int,
>;

/// A picture, a sound or a video.
pub struct mtmd_bitmap {
    pub(super) id: CString,
    pub(super) payload: Payload,
}

pub(super) enum Payload {
    Whole(Bitmap),
    /// A picture that was read from a video.
    Frame(Image),
    /// A video for a model that has no layout of its own for one.
    Stream(Box<mtmd_helper_video>),
    Lazy(mtmd_bitmap_lazy_callback, *mut c_void),
}

impl mtmd_bitmap {
    pub(super) fn new(payload: Payload) -> Self {
        Self { id: CString::default(), payload }
    }

    fn image(&self) -> Option<&Image> {
        match &self.payload {
            Payload::Whole(Bitmap::Image(image)) | Payload::Frame(image) => Some(image),
            _ => None,
        }
    }

    fn audio(&self) -> Option<&Audio> {
        match &self.payload {
            Payload::Whole(Bitmap::Audio(audio)) => Some(audio),
            _ => None,
        }
    }

    /// Height and width.
    fn size(&self) -> [usize; 2] {
        let sound = self.audio().map(|audio| [1, audio.sample_count()]);
        self.image().map(Image::size).or(sound).unwrap_or_default()
    }

    /// The address and the number of bytes.
    fn data(&self) -> (*const u8, usize) {
        let pixels = self.image().and_then(Image::held_pixels).map(Rgb::bytes);
        match (pixels, self.audio().and_then(Audio::held_samples)) {
            (Some(pixels), _) => (pixels.as_ptr(), pixels.len()),
            (_, Some(samples)) => (samples.as_ptr().cast(), size_of_val(samples)),
            _ => (ptr::null(), 0),
        }
    }
}

impl Subject for mtmd_bitmap {
    const NAME: &str = "bitmap";
}

/// Null is the empty id.
unsafe fn owned_id(id: *const c_char) -> Result<CString> {
    // SAFETY: the caller passes null or a string.
    Ok(if id.is_null() { CString::default() } else { unsafe { c_str(id, "id") }?.into() })
}

/// Copies `ny` rows of `nx` RGB pixels. With null `data` it is a placeholder, for counting tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_init(nx: u32, ny: u32, data: *const u8) -> *mut mtmd_bitmap {
    guard("mtmd_bitmap_init", ptr::null_mut(), || {
        let (size @ [height, width], limits) = ([ny as usize, nx as usize], Limits::default());
        let mut image = Image::placeholder(size, &limits)?;
        if !data.is_null() {
            // SAFETY: the crate's contract.
            let bytes = unsafe { slice(data, 3 * height * width, "data") }?;
            image = Image::from_pixels(Rgb::new(size, bytes.into()).context("bad size")?, &limits)?;
        }
        Ok(into_handle(mtmd_bitmap::new(Payload::Whole(Bitmap::Image(image)))))
    })
}

/// Copies mono samples at the encoder's rate. With null `data` it is a placeholder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_init_from_audio(
    n_samples: usize,
    data: *const f32,
) -> *mut mtmd_bitmap {
    guard("mtmd_bitmap_init_from_audio", ptr::null_mut(), || {
        let limits = Limits::default();
        let mut audio = Audio::placeholder(n_samples, &limits)?;
        if !data.is_null() {
            // SAFETY: the crate's contract.
            audio = Audio::from_samples(unsafe { slice(data, n_samples, "data") }?, &limits)?;
        }
        Ok(into_handle(mtmd_bitmap::new(Payload::Whole(Bitmap::Audio(audio)))))
    })
}

/// A bitmap whose pictures, sounds and texts `mtmd_tokenize` takes from `callback`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_init_lazy(
    _ctx: *mut mtmd_context,
    id: *const c_char,
    user_data: *mut c_void,
    callback: mtmd_bitmap_lazy_callback,
) -> *mut mtmd_bitmap {
    guard("mtmd_bitmap_init_lazy", ptr::null_mut(), || {
        callback.context("callback is null")?;
        // SAFETY: the crate's contract.
        let id = unsafe { owned_id(id) }?;
        Ok(into_handle(mtmd_bitmap { id, payload: Payload::Lazy(callback, user_data) }))
    })
}

/// Frees a bitmap. The chunks that were made from it stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_free(bitmap: *mut mtmd_bitmap) {
    // SAFETY: the crate's contract.
    unsafe { free("mtmd_bitmap_free", bitmap) }
}

/// Sets the id that the bitmap's chunks will carry. Null clears it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_set_id(bitmap: *mut mtmd_bitmap, id: *const c_char) {
    // SAFETY: the crate's contract. `id` may be the bitmap's own, so it is copied first.
    guard("mtmd_bitmap_set_id", (), || unsafe {
        let id = owned_id(id)?;
        object_mut(bitmap, "bitmap")?.id = id;
        Ok(())
    });
}

/// The bitmap's id, which is empty if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_get_id(bitmap: *const mtmd_bitmap) -> *const c_char {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_bitmap_get_id", bitmap, ptr::null(), |it| Ok(it.id.as_ptr())) }
}

/// A picture's width or a sound's number of samples; 0 for a video or a lazy bitmap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_get_nx(bitmap: *const mtmd_bitmap) -> u32 {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_bitmap_get_nx", bitmap, 0, |it| Ok(it.size()[1] as u32)) }
}

/// A picture's height; 1 for a sound, and 0 for a video or a lazy bitmap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_get_ny(bitmap: *const mtmd_bitmap) -> u32 {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_bitmap_get_ny", bitmap, 0, |it| Ok(it.size()[0] as u32)) }
}

/// The pixels or the samples, or null if it holds neither.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_get_data(bitmap: *const mtmd_bitmap) -> *const u8 {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_bitmap_get_data", bitmap, ptr::null(), |it| Ok(it.data().0)) }
}

/// The length of what `mtmd_bitmap_get_data` gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_get_n_bytes(bitmap: *const mtmd_bitmap) -> usize {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_bitmap_get_n_bytes", bitmap, 0, |it| Ok(it.data().1)) }
}

/// Whether it is a sound.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mtmd_bitmap_is_audio(bitmap: *const mtmd_bitmap) -> bool {
    // SAFETY: the crate's contract.
    unsafe { with("mtmd_bitmap_is_audio", bitmap, false, |it| Ok(it.audio().is_some())) }
}
