//! Text files, as whatever editor people have saves them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_SETTINGS_BYTES: usize = 1 << 20;

/// Like [`read_up_to`], for a file of settings.
pub fn read(path: &Path) -> Result<String> {
    read_up_to(path, MAX_SETTINGS_BYTES)
}

/// Reads UTF-8 or UTF-16, and gives text with no byte order mark and `\n` after each line.
pub fn read_up_to(path: &Path, max_bytes: usize) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= max_bytes, "it is over the limit of {} MiB", max_bytes >> 20);
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => str::from_utf8(&bytes).map(str::to_owned).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            anyhow::anyhow!("line {line} is not UTF-8. Save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok();
    let text = text.filter(|text| rest.is_empty() && !text.contains('\0'));
    text.context("it is neither UTF-8 nor UTF-16. Save the file as UTF-8")
}
