//! Stops templates that run for too long or build too much text.
//!
//! minijinja charges one fuel for an instruction or for 64 bytes that a template builds, so fuel
//! bounds both time and memory. It is not a sandbox: `~` turns a list into text before paying, so
//! a template written to exhaust memory still can.

use std::io::Write;

use minijinja::value::{Kwargs, StringInput};
use minijinja::{Error, ErrorKind, State, Value};
use tokenmill_tokenizer::MAX_TEXT_BYTES;

const BASE_FUEL: u64 = 2_000_000;
const MAX_FUEL: u64 = 32_000_000;

/// The fuel for a conversation with these strings. Some templates copy all their output so far
/// for each message, so it grows with the number of strings times their size.
pub fn fuel(strings: &[&str]) -> u64 {
    let bytes: usize = strings.iter().map(|text| text.len()).sum();
    let (count, bytes) = (strings.len() as u64, bytes as u64);
    (BASE_FUEL + bytes).saturating_add(count.saturating_mul(500 + bytes / 32)).min(MAX_FUEL)
}

/// minijinja's `join` pays for the items only afterwards, and a list can repeat one long string.
pub fn join(
    state: &mut State,
    items: &Value,
    separator: Option<StringInput>,
    attribute: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    let mut bytes = 0;
    for item in items.try_iter()? {
        bytes += 1 + to_text(&item)?.len();
        if bytes > MAX_TEXT_BYTES {
            return Err(too_large());
        }
    }
    minijinja::filters::join(state, items, separator, attribute, options)
}

/// The value as it would be output, unless that is too long.
pub fn to_text(value: &Value) -> Result<String, Error> {
    let mut output = BoundedOutput::default();
    write!(output, "{value}").map_err(|_| too_large())?;
    Ok(String::from_utf8_lossy(&output.0).into_owned())
}

pub fn too_large() -> Error {
    let problem = format!("it builds more than {MAX_TEXT_BYTES} bytes of text");
    Error::new(ErrorKind::InvalidOperation, problem)
}

/// Collects a template's output, up to what the tokenizer accepts.
#[derive(Default)]
pub struct BoundedOutput(pub Vec<u8>);

impl Write for BoundedOutput {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_TEXT_BYTES {
            return Err(std::io::ErrorKind::FileTooLarge.into());
        }
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
