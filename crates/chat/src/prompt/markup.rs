//! Jinja's `safe` strings. Even without autoescaping, text added to one is escaped as HTML.

use minijinja::{Environment, Error, Value};

use super::python_text::to_text;
use super::sandbox::check_size;

/// The filters that make a safe string.
pub const FILTERS: [&str; 3] = ["safe", "escape", "e"];

pub fn install(environment: &mut Environment) {
    environment.add_filter("safe", safe);
    environment.add_filter("escape", escape);
    environment.add_filter("e", escape);
}

fn safe(value: &Value) -> Result<Value, Error> {
    Ok(Value::from_safe_string(to_text(value)?.into()))
}

/// minijinja's own also escapes slashes, and spells quotes differently.
pub fn escape(value: &Value) -> Result<Value, Error> {
    if value.is_safe() {
        return Ok(value.clone());
    }
    let mut escaped = String::new();
    for character in to_text(value)?.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '\'' => escaped.push_str("&#39;"),
            '"' => escaped.push_str("&#34;"),
            _ => escaped.push(character),
        }
        check_size(escaped.len())?;
    }
    Ok(Value::from_safe_string(escaped))
}
