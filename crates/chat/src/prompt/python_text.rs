//! Text operations in which minijinja differs from Python.

use std::borrow::Cow;
use std::cell::RefCell;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, State, Value};

use super::sandbox::check_size;

thread_local! {
    /// The sorted tags of the template's markers. Each rendering has a thread of its own.
    static TAGS: RefCell<Vec<char>> = const { RefCell::new(Vec::new()) };
}

/// Names the characters that this thread's rendering must never escape.
pub fn keep_verbatim(tags: Vec<char>) {
    TAGS.set(tags);
}

pub fn is_verbatim(character: char) -> bool {
    TAGS.with_borrow(|tags| tags.binary_search(&character).is_ok())
}

pub fn install(environment: &mut Environment) {
    environment.set_unknown_method_callback(call_method);
    environment.add_filter("string", string);
    environment.add_filter("indent", indent);
    environment.add_filter("join", join);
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

/// Python's `str`, unless that is too long.
pub fn to_text(value: &Value) -> Result<Cow<'_, str>, Error> {
    let mut text = String::new();
    match value.as_str() {
        Some(text) => return Ok(text.into()),
        None if value.is_undefined() => {}
        None => write_repr(value, &mut text)?,
    }
    Ok(text.into())
}

fn write_repr(value: &Value, text: &mut String) -> Result<(), Error> {
    let is_map = value.kind() == ValueKind::Map;
    let [open, close] = match value.kind() {
        ValueKind::Map => ["{", "}"],
        _ if value.is_tuple() => ["(", if value.len() == Some(1) { ",)" } else { ")" }],
        ValueKind::Seq | ValueKind::Iterable => ["[", "]"],
        ValueKind::String => return write_quoted(value.as_str().unwrap_or_default(), text),
        _ => {
            text.push_str(&float(value).unwrap_or_else(|| format!("{value:?}")));
            return check_size(text.len());
        }
    };
    text.push_str(open);
    for (index, item) in value.try_iter()?.enumerate() {
        text.push_str(if index > 0 { ", " } else { "" });
        write_repr(&item, text)?;
        if is_map {
            text.push_str(": ");
            write_repr(&value.get_item(&item)?, text)?;
        }
    }
    text.push_str(close);
    check_size(text.len())
}

fn write_quoted(string: &str, text: &mut String) -> Result<(), Error> {
    let quote = if string.contains('\'') && !string.contains('"') { '"' } else { '\'' };
    text.push(quote);
    for character in string.chars() {
        match character {
            '\\' | '\n' | '\r' | '\t' => text.extend(character.escape_default()),
            _ if character == quote => text.extend(['\\', quote]),
            _ if is_printable(character) || is_verbatim(character) => text.push(character),
            ..='\u{FF}' => text.push_str(&format!(r"\x{:02x}", character as u32)),
            ..='\u{FFFF}' => text.push_str(&format!(r"\u{:04x}", character as u32)),
            _ => text.push_str(&format!(r"\U{:08x}", character as u32)),
        }
        check_size(text.len())?;
    }
    text.push(quote);
    Ok(())
}

/// Rust escapes the same characters as Python, except for a combining mark that comes first.
fn is_printable(character: char) -> bool {
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    let mut pair = [b' '; 5];
    let length = 1 + character.encode_utf8(&mut pair[1..]).len();
    str::from_utf8(&pair[..length]).is_ok_and(|pair| pair.escape_debug().nth(1) == Some(character))
}

fn string(value: &Value) -> Result<String, Error> {
    to_text(value).map(Cow::into_owned)
}

fn join(
    state: &mut State,
    mut items: Value,
    separator: Option<Value>,
    attribute: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let separator = options.get::<Option<Value>>("d")?.or(separator).unwrap_or_default();
    if let Some(attribute) = options.get::<Option<Value>>("attribute")?.or(attribute) {
        let choice = Kwargs::from_iter([("attribute", attribute)]);
        items = state.apply_filter("map", &[items, choice.into()])?;
    }
    options.assert_all_used()?;
    let (separator, mut text) = (to_text(&separator)?, String::new());
    for (index, item) in items.try_iter()?.enumerate() {
        text.extend([if index > 0 { &separator } else { "" }, &to_text(&item)?]);
        check_size(text.len())?;
    }
    Ok(text)
}

fn trim(value: &Value, characters: Option<&str>) -> Result<String, Error> {
    let trimmed = |character| characters.map_or(is_space(character), |set| set.contains(character));
    Ok(to_text(value)?.trim_matches(trimmed).to_owned())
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
    check_size(count.saturating_mul(unit.len()).saturating_mul(text.lines().count()))?;
    let (margin, mut indented) = (unit.repeat(count), String::new());
    for (index, line) in text.lines().enumerate() {
        let has_margin = if index == 0 { first } else { blank || !line.is_empty() };
        indented.extend([if has_margin { &margin } else { "" }, line, "\n"]);
    }
    indented.pop();
    Ok(indented)
}
