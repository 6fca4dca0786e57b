//! Tells the formats apart by their bytes, and opens them past their tags.

use std::io::{Cursor, Read};

use symphonia::core::errors::Error;
use symphonia::core::formats::{FormatOptions, FormatReader};
use symphonia::core::io::{MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;
use symphonia::default::formats::{FlacReader, MpaReader, WavReader};

use crate::error::{MediaError, Result};

/// A program that writes WAV to a pipe cannot know the length, and gives one of about 2 or 4 GiB.
const UNKNOWN_LENGTH: usize = 0x7fff_0000;

pub(super) type Reader<'a> = Box<dyn FormatReader + 'a>;

pub(super) fn invalid(problem: impl std::fmt::Display) -> MediaError {
    MediaError::Invalid(format!("the audio {problem}"))
}

pub(super) fn unreadable(error: Error) -> MediaError {
    match error {
        Error::IoError(_) => invalid("is cut off"),
        Error::Unsupported(what) => invalid(format!("has an unsupported encoding ({what})")),
        other => invalid(format!("is damaged ({other})")),
    }
}

/// Whether the file starts as sound does, be it damaged or of an encoding that is not supported.
pub(crate) fn is_sound(bytes: &[u8]) -> bool {
    bytes.get(8..12) == Some(b"WAVE")
        || bytes.starts_with(b"ID3")
        || bytes.starts_with(b"fLaC")
        || matches!(bytes, [0xff, 0xe0..=0xff, ..])
}

pub(super) fn open(bytes: &[u8]) -> Result<Reader<'_>> {
    let options = FormatOptions::default();
    Ok(match without_tags(bytes)? {
        [] => return Err(invalid("is empty")),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', chunks @ ..]
        | [b'R', b'F', b'6', b'4', _, _, _, _, b'W', b'A', b'V', b'E', chunks @ ..] => {
            Box::new(WavReader::try_new(stream(plain_wav(chunks)?), options).map_err(unreadable)?)
        }
        bytes @ [b'f', b'L', b'a', b'C', ..] => {
            Box::new(FlacReader::try_new(stream(bytes), options).map_err(unreadable)?)
        }
        // The sync word, and layer III.
        bytes @ [0xff, second, ..] if second & 0xe6 == 0xe2 => {
            Box::new(MpaReader::try_new(stream(bytes), options).map_err(unreadable)?)
        }
        _ => return Err(invalid("is not a WAV, MP3 or FLAC file")),
    })
}

/// Whether the bytes end too early is for the caller to judge, by the stated length.
pub(super) fn next_packet(reader: &mut Reader) -> Result<Option<Packet>> {
    match reader.next_packet() {
        Err(Error::IoError(_)) => Ok(None),
        other => other.map_err(unreadable),
    }
}

/// It cannot seek, or an MP3 that does not state its length would be given a guessed one.
fn stream<'a>(source: impl Read + Send + Sync + 'a) -> MediaSourceStream<'a> {
    MediaSourceStream::new(Box::new(ReadOnlySource::new(source)), Default::default())
}

fn without_tags(mut bytes: &[u8]) -> Result<&[u8]> {
    while let [b'I', b'D', b'3', _, _, flags, a, b, c, d, rest @ ..] = bytes {
        let size = [a, b, c, d].iter().fold(0, |size, &&byte| size << 7 | usize::from(byte & 0x7f));
        let footer = if flags & 0x10 == 0 { 0 } else { 10 };
        let rest = rest.get(size + footer..).ok_or_else(|| invalid("is cut off"))?;
        bytes = &rest[rest.iter().take_while(|&&byte| byte == 0).count()..];
    }
    // WAV states where its sound ends. The others may end with an APE tag, and then an ID3v1 tag.
    if bytes.starts_with(b"R") {
        return Ok(bytes);
    }
    if let Some((rest, [b'T', b'A', b'G', ..])) = bytes.split_last_chunk::<128>() {
        bytes = rest;
    }
    if let Some(footer) = bytes.last_chunk::<32>().filter(|it| it.starts_with(b"APETAGEX")) {
        let size = u32::from_le_bytes([footer[12], footer[13], footer[14], footer[15]]) as usize;
        let header = if footer[23] & 0x80 == 0 { 0 } else { 32 };
        bytes = &bytes[..bytes.len().saturating_sub(size.saturating_add(header))];
    }
    Ok(bytes)
}

/// The same sound with only a format and its data, whose stated length is then the true one.
fn plain_wav(mut chunks: &[u8]) -> Result<impl Read + Send + Sync> {
    let mut format = None;
    while let Some((&[name @ .., a, b, c, d], rest)) = chunks.split_first_chunk::<8>() {
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        if &name == b"data" {
            let format = format.ok_or_else(|| invalid("is damaged (wav: no format chunk)"))?;
            let length = if length < UNKNOWN_LENGTH { length } else { rest.len() };
            let data = rest.get(..length).ok_or_else(|| {
                invalid(format!("is cut off: it has {} of {length} bytes of sound", rest.len()))
            })?;
            let length = (length as u32).to_le_bytes();
            let header = [&b"RIFF\xff\xff\xff\xffWAVE"[..], format, b"data", &length].concat();
            return Ok(Cursor::new(header).chain(data));
        }
        let Some((chunk, rest)) = chunks.split_at_checked(8 + length.next_multiple_of(2)) else {
            break;
        };
        format = if &name == b"fmt " { Some(chunk) } else { format };
        chunks = rest;
    }
    Err(invalid("is cut off"))
}
