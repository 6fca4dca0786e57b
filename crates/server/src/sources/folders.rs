//! `file:` URLs.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::{MAX_BYTES, too_large};

/// The same words for a missing file and a forbidden one, so that neither shows what exists.
const NOT_THERE: &str = "the URL names no readable file in a folder that --media-folder lists";

pub(super) fn read(url: &str, folders: &[PathBuf]) -> Result<Vec<u8>, String> {
    if folders.is_empty() {
        return Err("this server reads no local files. Send a data: URL, or list the folder with --media-folder".into());
    }
    let path = url.strip_prefix("//localhost").or(url.strip_prefix("//")).unwrap_or(url);
    let path = percent_decode_str(path).decode_utf8().map_err(|_| NOT_THERE)?;
    let path = Path::new(if cfg!(windows) { path.trim_start_matches('/') } else { &path });
    // Links and `..` are resolved first. Opening a pipe or a device could block for ever.
    let real = path.is_absolute().then(|| fs::canonicalize(path).ok()).flatten();
    let real = real.filter(|real| folders.iter().any(|it| real.starts_with(it)) && real.is_file());
    let file = real.and_then(|real| File::open(real).ok()).ok_or(NOT_THERE)?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|_| NOT_THERE)?;
    if bytes.len() as u64 > MAX_BYTES { Err(too_large()) } else { Ok(bytes) }
}
