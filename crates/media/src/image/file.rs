//! Picture files, known by their first bytes whatever type they were said to have.

use std::fmt::Display;
use std::io::Cursor;

use image::metadata::Orientation;
use image::{ImageDecoder, ImageFormat, ImageReader};

use super::{Rgb, check_size, turned_size};
use crate::error::{MediaError, Result};

/// For colour profiles, comments and other things that a decoder inflates beside the pixels.
const SIDE_BYTES: u64 = 32 << 20;
/// Each scan of a progressive JPEG passes over the whole picture. Encoders write about ten.
const MAX_SCANS: usize = 100;

/// The upright height and width, without decoding.
pub(super) fn inspect(bytes: &[u8], max_pixels: usize) -> Result<[usize; 2]> {
    let (format, mut decoder) = open(bytes, SIDE_BYTES)?;
    let size = turned_size(stored_size(&decoder), orientation(&mut decoder));
    check_size("picture", size, max_pixels)?;
    match format {
        ImageFormat::Jpeg => check_jpeg(bytes),
        ImageFormat::Png => png_end(bytes).ok_or_else(|| cut_short(format)),
        ImageFormat::WebP => webp_end(bytes).ok_or_else(|| cut_short(format)),
        _ => Ok(()),
    }?;
    Ok(size)
}

/// `size` is what [`inspect`] gave.
pub(super) fn decode(bytes: &[u8], size: [usize; 2]) -> Result<Rgb> {
    let pixels = size[0] * size[1];
    // A GIF's frame may need a buffer of its own.
    let (format, mut decoder) = open(bytes, SIDE_BYTES + 4 * pixels as u64)?;
    let (stored, orientation) = (stored_size(&decoder), orientation(&mut decoder));
    let color = decoder.color_type();
    let mut samples = vec![0; pixels * usize::from(color.bytes_per_pixel())];
    decoder.read_image(&mut samples).map_err(|cause| damaged(format, cause))?;
    if color.bytes_per_pixel() > color.channel_count() {
        let high_byte = |pair: &[u8; 2]| (u16::from_ne_bytes(*pair) >> 8) as u8;
        samples = samples.as_chunks().0.iter().map(high_byte).collect();
    }
    let rgb = match color.channel_count() {
        1 => to_rgb(&samples, |[grey]| [grey; 3]),
        2 => to_rgb(&samples, |[grey, alpha]| [on_white(grey, alpha); 3]),
        3 => samples,
        _ => to_rgb(&samples, |[r, g, b, alpha]| [r, g, b].map(|value| on_white(value, alpha))),
    };
    let rgb = Rgb::new(stored, rgb).ok_or_else(|| damaged(format, "unknown colour type"))?;
    Ok(rgb.turned(orientation))
}

fn open(bytes: &[u8], memory: u64) -> Result<(ImageFormat, impl ImageDecoder)> {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    let Ok(format @ (Png | Jpeg | WebP | Gif)) = image::guess_format(bytes) else {
        return Err(MediaError::Invalid("the picture is not a PNG, JPEG, WebP or GIF file".into()));
    };
    let mut limits = image::Limits::no_limits();
    limits.max_alloc = Some(memory);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    Ok((format, reader.into_decoder().map_err(|cause| damaged(format, cause))?))
}

fn stored_size(decoder: &impl ImageDecoder) -> [usize; 2] {
    let (width, height) = decoder.dimensions();
    [height as usize, width as usize]
}

/// Viewers show a picture whose EXIF data is broken as it is stored.
fn orientation(decoder: &mut impl ImageDecoder) -> Orientation {
    decoder.orientation().unwrap_or(Orientation::NoTransforms)
}

fn to_rgb<const N: usize>(samples: &[u8], convert: impl Fn([u8; N]) -> [u8; 3]) -> Vec<u8> {
    let pixels: Vec<_> = samples.as_chunks().0.iter().map(|&pixel| convert(pixel)).collect();
    pixels.into_flattened()
}

fn on_white(value: u8, alpha: u8) -> u8 {
    let (value, alpha) = (u32::from(value), u32::from(alpha));
    ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8
}

/// The decoder would paint the missing part of a JPEG grey, so this looks for the end marker.
fn check_jpeg(mut rest: &[u8]) -> Result<()> {
    let mut scans = 0;
    while let Some(at) = rest.iter().position(|&byte| byte == 0xFF) {
        rest = &rest[at + 1..];
        match *rest {
            [0xD9, ..] => return Ok(()),
            // Stuffing, padding, restarts and the start have no length.
            [0x00 | 0x01 | 0xD0..=0xD8 | 0xFF, ..] => {}
            [marker, high, low, ..] => {
                scans += usize::from(marker == 0xDA);
                if scans > MAX_SCANS {
                    let problem = format!("it has more than {MAX_SCANS} scans");
                    return Err(damaged(ImageFormat::Jpeg, problem));
                }
                let length = usize::from(u16::from_be_bytes([high, low]));
                rest = rest.get(1 + length..).unwrap_or_default();
            }
            _ => break,
        }
    }
    Err(cut_short(ImageFormat::Jpeg))
}

fn png_end(bytes: &[u8]) -> Option<()> {
    let mut chunk = bytes.get(8..)?;
    while chunk.get(4..8)? != b"IEND" {
        let length = u32::from_be_bytes(*chunk.first_chunk()?) as usize;
        chunk = chunk.get(12..)?.get(length..)?;
    }
    Some(())
}

fn webp_end(bytes: &[u8]) -> Option<()> {
    let length = u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?) as usize;
    (bytes.len() - 8 >= length).then_some(())
}

fn cut_short(format: ImageFormat) -> MediaError {
    damaged(format, "it is cut short")
}

fn damaged(format: ImageFormat, cause: impl Display) -> MediaError {
    let name = format!("{format:?}").to_uppercase();
    let cause = cause.to_string().replace(char::is_control, " ");
    MediaError::Invalid(format!("the {name} picture cannot be read: {}", cause.trim()))
}
