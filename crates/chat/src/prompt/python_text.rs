//! Text operations in which minijinja differs from Python.

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, State, Value};
use tokenmill_tokenizer::MAX_TEXT_BYTES;

use super::limits::{self, too_large};

pub fn install(environment: &mut Environment) {
    environment.set_formatter(|output, state, value| match float(value) {
        Some(text) => Ok(output.write_str(&text)?),
        None => minijinja::escape_formatter(output, state, value),
    });
    environment.set_unknown_method_callback(call_method);
    environment.add_filter("string", string);
    environment.add_filter("indent", indent);
    environment.add_filter("join", limits::join);
    environment.add_filter("trim", trim);
}

fn call_method(
    state: &mut State,
    value: &Value,
    name: &str,
    args: &[Value],
) -> Result<Value, Error> {
    match (value.as_str(), name, args) {
        (Some(text), "strip", []) => Ok(text.trim_matches(is_space).into()),
        (Some(text), "lstrip", []) => Ok(text.trim_start_matches(is_space).into()),
        (Some(text), "rstrip", []) => Ok(text.trim_end_matches(is_space).into()),
        (Some(_), "join", [items]) => state.apply_filter("join", &[items.clone(), value.clone()]),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, name, args),
    }
}

/// A float as Python writes it. Like Rust's `Debug` it uses an exponent below 1e-4 and from 1e16
/// on, but with a sign and two digits.
pub fn float(value: &Value) -> Option<String> {
    if !value.is_number() || value.is_integer() {
        return None;
    }
    let text = format!("{:?}", f64::try_from(value.clone()).ok()?);
    Some(match text.split_once('e') {
        None => text,
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
    })
}

fn string(value: &Value) -> Result<String, Error> {
    float(value).map_or_else(|| limits::to_text(value), Ok)
}

fn trim(value: &Value, characters: Option<&str>) -> Result<String, Error> {
    let trimmed = |character| characters.map_or(is_space(character), |set| set.contains(character));
    Ok(string(value)?.trim_matches(trimmed).to_owned())
}

/// Python counts the four ASCII separators as whitespace too.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\u{1C}'..='\u{1F}').contains(&character)
}

/// Unlike minijinja's, this keeps a final line break.
fn indent(
    value: &Value,
    width: Option<Value>,
    first: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let width = options.get::<Option<Value>>("width")?.or(width).unwrap_or_else(|| 4.into());
    let first = options.get::<Option<bool>>("first")?.or(first).unwrap_or(false);
    let blank = options.get::<Option<bool>>("blank")?.unwrap_or(false);
    options.assert_all_used()?;
    let (unit, count) = match width.as_str() {
        Some(unit) => (unit, 1),
        None => (" ", usize::try_from(width.clone())?),
    };
    let text = string(value)? + "\n";
    let added = count.saturating_mul(unit.len()).saturating_mul(text.lines().count());
    if added > MAX_TEXT_BYTES {
        return Err(too_large());
    }
    let lines = text.lines().enumerate().map(|(index, line)| {
        let indented = if index == 0 { first } else { blank || !line.is_empty() };
        unit.repeat(if indented { count } else { 0 }) + line
    });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}
