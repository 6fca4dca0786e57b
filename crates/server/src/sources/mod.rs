//! From a media part's URL to its bytes: `data:` always, and otherwise only what the operator lists.

mod folders;
mod remote;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine as _, alphabet};
use percent_encoding::percent_decode_str;

/// Of one file or download.
const MAX_BYTES: u64 = 64 << 20;

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
const STANDARD: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, ANY_PADDING);
const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, ANY_PADDING);

#[derive(Clone, Default)]
pub struct Sources {
    /// Lower-case names, with a port where it is not the scheme's own.
    pub hosts: Vec<String>,
    /// Canonical paths.
    pub folders: Vec<PathBuf>,
}

impl Sources {
    /// Blocks. An error is the client's, and quotes nothing of a payload.
    pub(crate) fn fetch(&self, url: &str) -> Result<Vec<u8>, String> {
        let url = url.trim();
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let is = |name| scheme.eq_ignore_ascii_case(name);
        if is("data") {
            data(rest)
        } else if is("http") || is("https") {
            remote::download(url, &self.hosts, remote::TIMEOUT)
        } else if is("file") {
            folders::read(rest, &self.folders)
        } else {
            Err("the URL must be like data:image/png;base64,... or start with http:, https: or file:".into())
        }
    }
}

fn data(url: &str) -> Result<Vec<u8>, String> {
    let (header, payload) = url.split_once(',').ok_or("the data: URL has no comma")?;
    let is_base64 =
        header.rsplit(';').next().is_some_and(|last| last.trim().eq_ignore_ascii_case("base64"));
    match is_base64 {
        true if payload.contains('%') => {
            decode_base64(&percent_decode_str(payload).decode_utf8_lossy())
        }
        true => decode_base64(payload),
        false => Ok(percent_decode_str(payload).collect()),
    }
}

/// Either alphabet, with or without padding and line breaks.
pub(crate) fn decode_base64(text: &str) -> Result<Vec<u8>, String> {
    let lenient = |_| {
        let text = Vec::from_iter(text.bytes().filter(|byte| !byte.is_ascii_whitespace()));
        STANDARD.decode(&text).or_else(|_| URL_SAFE.decode(&text))
    };
    let bytes = STANDARD.decode(text).or_else(lenient);
    bytes.map_err(|_| "the data is not valid base64".into())
}

fn too_large() -> String {
    format!("the file is over {} MiB", MAX_BYTES >> 20)
}
