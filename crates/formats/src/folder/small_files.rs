//! Reading the files beside the weights whole. Each function gives `None` if there is no such file.

use std::io::ErrorKind;
use std::path::Path;

use serde_json::Value;

use crate::error::{FormatError, Result};
use crate::file::ModelFile;

/// The largest real `tokenizer.json` files are about 35 MB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

pub fn read_bytes(path: &Path) -> Result<Option<Vec<u8>>> {
    let file = match ModelFile::open(path) {
        Err(FormatError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
            return Ok(None);
        }
        opened => opened?,
    };
    file.refuse_placeholder()?;
    if file.len() > MAX_TEXT_BYTES {
        let limit = MAX_TEXT_BYTES >> 20;
        return Err(file.invalid(format!("the file is over the limit of {limit} MiB")));
    }
    let mut bytes = vec![0; file.len() as usize];
    file.read_at(0, &mut bytes)?;
    Ok(Some(bytes))
}

pub fn read_text(path: &Path) -> Result<Option<String>> {
    let Some(bytes) = read_bytes(path)? else { return Ok(None) };
    let mut text = String::from_utf8(bytes)
        .map_err(|error| FormatError::invalid(path, format!("this is not UTF-8 text: {error}")))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(Some(text))
}

pub fn read_json(path: &Path) -> Result<Option<Value>> {
    let invalid = |error| FormatError::invalid(path, format!("this is not valid JSON: {error}"));
    read_text(path)?.map(|text| serde_json::from_str(&text).map_err(invalid)).transpose()
}

pub fn read_object(path: &Path) -> Result<Option<Value>> {
    match read_json(path)? {
        Some(Value::Object(fields)) => Ok(Some(fields.into())),
        Some(_) => Err(FormatError::invalid(path, "this is not a JSON object")),
        None => Ok(None),
    }
}
