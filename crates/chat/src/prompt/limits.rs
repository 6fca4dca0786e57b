//! Stops templates that run for too long or build too much text.
//!
//! Fuel counts instructions, but forty instructions can double a string forty times. So values are
//! measured wherever they are joined, stored or written, and their size costs fuel too.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use tokenmill_tokenizer::MAX_TEXT_BYTES;

/// The filter that `syntax` adds to a template. It returns its input, or fails.
pub const CHECK_FILTER: &str = "_check_size";

/// Any rendering gets this much fuel, and more for each string of the conversation.
const BASE_FUEL: u64 = 2_000_000;
const FUEL_PER_STRING: u64 = 2_000;
const BYTES_PER_FUEL: usize = 1024;

/// What one item of a list or map counts for, besides its text.
const ITEM_BYTES: usize = 4;

/// Macros may pass the same text along several times before it is output.
const MAX_WRITTEN_BYTES: usize = 8 * MAX_TEXT_BYTES;

#[derive(Default)]
struct Written(usize);

pub fn set_fuel(environment: &mut Environment, strings: usize) {
    environment.set_fuel(Some(BASE_FUEL + FUEL_PER_STRING * strings as u64));
}

pub fn install(environment: &mut Environment) {
    environment.add_filter(CHECK_FILTER, |state: &State, value: Value| {
        charge(state, size(&value)).map(|()| value)
    });
    environment.set_formatter(|output, state, value| {
        let bytes = size(value);
        charge(state, bytes)?;
        let written = state.get_or_insert_extension_with(Written::default);
        written.0 += bytes;
        if written.0 > MAX_WRITTEN_BYTES {
            return Err(too_large());
        }
        minijinja::escape_formatter(output, state, value)
    });
    // These filters can multiply the size of their input, so they are checked before they run.
    let builtin = Environment::new();
    for name in ["replace", "join", "indent"] {
        let builtin = builtin.clone();
        environment.add_filter(name, move |state: &State, args: Rest<ValueOrKwargs>| {
            let args: Vec<Value> = args.0.into_iter().map(Value::from).collect();
            charge(state, predicted_size(name, &args))?;
            builtin.empty_state().apply_filter(name, &args)
        });
    }
}

/// Checks a call of a Python method before it runs.
pub fn check_method(state: &State, value: &Value, name: &str, args: &[Value]) -> Result<(), Error> {
    let args = match (name, args) {
        ("join", [items]) => vec![items.clone(), value.clone()],
        ("replace", _) => [std::slice::from_ref(value), args].concat(),
        _ => return Ok(()),
    };
    charge(state, predicted_size(name, &args))
}

fn predicted_size(filter: &str, args: &[Value]) -> usize {
    let text = |index: usize| args.get(index).and_then(Value::as_str).unwrap_or_default();
    let Some(input) = args.first() else { return 0 };
    let (count, each) = match filter {
        "replace" => {
            (text(0).matches(text(1)).count(), text(2).len().saturating_sub(text(1).len()))
        }
        "join" => (input.len().unwrap_or(0), text(1).len()),
        _ => (text(0).lines().count(), args.get(1).and_then(Value::as_usize).unwrap_or(0)),
    };
    count.saturating_mul(each).saturating_add(size(input))
}

/// The bytes of a string, or a rough count for a list, without looking into its items.
fn size(value: &Value) -> usize {
    match value.kind() {
        ValueKind::String => value.as_str().map_or(0, str::len),
        _ => value.len().unwrap_or(0).saturating_mul(ITEM_BYTES),
    }
}

fn charge(state: &State, bytes: usize) -> Result<(), Error> {
    if bytes > MAX_TEXT_BYTES {
        return Err(too_large());
    }
    state.consume_fuel((bytes / BYTES_PER_FUEL) as u64)
}

pub fn too_large() -> Error {
    Error::new(
        ErrorKind::InvalidOperation,
        format!("it builds more than {MAX_TEXT_BYTES} bytes of text"),
    )
}

/// Collects a template's output, up to what the tokenizer accepts.
#[derive(Default)]
pub struct BoundedOutput(pub Vec<u8>);

impl std::io::Write for BoundedOutput {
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
