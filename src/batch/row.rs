//! The output's format. Each row starts with its `id`, which says which format, model and input
//! line it belongs to, so that a run can resume from the output alone.

use std::fmt::{self, Write};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokenmill_server::Answer;

use super::input::{Entry, Fault};

/// How every row starts, in any version.
const OPENING: &str = r#"{"id":"batch_req_v"#;
/// Any change to what the digests cover needs a new version, and the old one must stay readable.
const VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub struct ModelDigest(pub u64);

#[derive(Clone, Copy)]
pub struct RowId {
    model: ModelDigest,
    line: u128,
}

impl RowId {
    /// `index` counts rows and not lines, so that blank lines change nothing.
    pub fn new(model: ModelDigest, index: u64, line: &[u8]) -> Self {
        let digest = blake3::Hasher::new().update(&index.to_le_bytes()).update(line).finalize();
        let start = digest.as_bytes().first_chunk().expect("a digest has 32 bytes");
        Self { model, line: u128::from_be_bytes(*start) }
    }

    pub fn request_id(self) -> String {
        format!("{:032x}", self.line)
    }

    /// The first bytes of this id's row.
    pub fn opening(self) -> String {
        format!(r#"{{"id":"{self}","#)
    }

    /// How a line that starts with `found` differs from this id's row.
    pub fn mismatch(self, found: &[u8]) -> Mismatch {
        let has = |start: String| found.starts_with(start.as_bytes());
        if has(format!("{OPENING}{VERSION}_{:016x}_", self.model.0)) {
            Mismatch::Line
        } else if has(format!("{OPENING}{VERSION}_")) {
            Mismatch::Model
        } else if has(OPENING.into()) {
            Mismatch::Version
        } else {
            Mismatch::Foreign
        }
    }
}

impl fmt::Display for RowId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "batch_req_v{VERSION}_{:016x}_{:032x}", self.model.0, self.line)
    }
}

pub enum Mismatch {
    Foreign,
    Version,
    Model,
    Line,
}

#[derive(Serialize)]
struct Fields<'a> {
    id: String,
    custom_id: &'a str,
    response: Option<Response<'a>>,
    error: Option<Value>,
}

#[derive(Serialize)]
struct Response<'a> {
    status_code: u16,
    request_id: String,
    body: Option<&'a RawValue>,
}

/// A row that is ready to be written.
pub struct Row {
    /// With its newline.
    pub text: String,
    pub is_error: bool,
    pub prompt_tokens: u64,
    pub output_tokens: u64,
}

/// What is read of a reply, in the words of any route.
#[derive(Deserialize)]
struct Reply {
    usage: Option<Value>,
    error: Option<Value>,
}

impl Row {
    pub fn refused(entry: &Entry, Fault { code, param, message }: &Fault) -> Self {
        let kind = "invalid_request_error";
        let error = json!({"message": message, "type": kind, "param": param, "code": code});
        Self::new(entry, None, Some(&error))
    }

    pub fn answered(entry: &Entry, Answer { status, body }: &Answer) -> Result<Self> {
        let unreadable = || format!("the reply to line {} is not a JSON object", entry.line);
        let body: &RawValue = serde_json::from_slice(body).with_context(unreadable)?;
        let Reply { usage, error } = serde_json::from_str(body.get()).with_context(unreadable)?;
        let is_success = (200..300).contains(status);
        let response = Response {
            status_code: *status,
            request_id: entry.id.request_id(),
            body: is_success.then_some(body),
        };
        let error = (!is_success).then(|| error.unwrap_or_default());
        let usage = usage.unwrap_or_default();
        let sum = |names: &[&str]| names.iter().filter_map(|name| usage[name].as_u64()).sum();
        Ok(Self {
            prompt_tokens: sum(&["prompt_tokens", "input_tokens", "cache_read_input_tokens"]),
            output_tokens: sum(&["completion_tokens", "output_tokens"]),
            ..Self::new(entry, Some(response), error.as_ref())
        })
    }

    fn new(entry: &Entry, response: Option<Response>, error: Option<&Value>) -> Self {
        let Entry { id, line, custom_id, .. } = entry;
        let error = error.map(|error| {
            let message = error["message"].as_str().unwrap_or("The request failed.");
            json!({
                "message": format!("Line {line}: {message}"),
                "type": error["type"],
                "param": error["param"],
                "code": error["code"],
                "line": line,
            })
        });
        let is_error = error.is_some();
        let fields = Fields { id: id.to_string(), custom_id, response, error };
        let json = serde_json::to_string(&fields).expect("all keys are strings");
        Self { text: as_one_line(&json), is_error, prompt_tokens: 0, output_tokens: 0 }
    }

    /// Whether a written row is an error, or `None` if it is damaged.
    pub fn was_error(text: &[u8]) -> Option<bool> {
        serde_json::from_slice::<Reply>(text).ok().map(|row| row.error.is_some())
    }
}

/// Escapes what JSON leaves in strings, but terminals obey and some readers split lines at.
fn as_one_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        match character {
            '\n' | '\r' => {}
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' => {
                _ = write!(line, "\\u{:04x}", u32::from(character));
            }
            _ => line.push(character),
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_row_is_one_harmless_line_with_the_same_text() {
        let text = "é\n\x1b\u{85}\u{9b}\u{2028}😀";
        let line = super::as_one_line(&serde_json::to_string_pretty(&[text]).unwrap());
        assert_eq!(line, concat!(r#"[  "é\n\u001b\u0085\u009b\u2028😀"]"#, "\n"));
        assert_eq!(serde_json::from_str::<[String; 1]>(&line).unwrap(), [text]);
    }
}
