//! The `tojson` filter of transformers, which is Python's `json.dumps`.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::python_text;
use super::sandbox::check_size;

pub fn install(environment: &mut Environment) {
    environment.add_filter("tojson", tojson);
}

fn tojson(value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let mut writer = Writer::new(ensure_ascii, &options)?;
    writer.value(value, 0)?;
    Ok(writer.json)
}

struct Writer {
    json: String,
    ensure_ascii: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
}

impl Writer {
    fn new(ensure_ascii: Option<Value>, options: &Kwargs) -> Result<Self, Error> {
        let option = |name| options.get::<Option<Value>>(name);
        let indent = match option("indent")? {
            None => None,
            Some(indent) => Some(match (indent.as_str(), indent.as_i64()) {
                (Some(text), _) => text.to_owned(),
                (_, Some(width)) => {
                    check_size(width.max(0) as usize)?;
                    " ".repeat(width.max(0) as usize)
                }
                _ => return Err(invalid("indent must be a number or a string")),
            }),
        };
        let (item_separator, key_separator) = match option("separators")? {
            None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
            Some(pair) if pair.len() == Some(2) => {
                (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string())
            }
            Some(_) => return Err(invalid("separators must be a pair")),
        };
        let ensure_ascii =
            option("ensure_ascii")?.or(ensure_ascii).is_some_and(|flag| flag.is_true());
        let sort_keys = option("sort_keys")?.is_some_and(|flag| flag.is_true());
        options.assert_all_used()?;
        let json = String::new();
        Ok(Self { json, ensure_ascii, indent, item_separator, key_separator, sort_keys })
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.container(['[', ']'], value.try_iter()?, depth, |writer, item| {
                    writer.value(&item, depth + 1)
                })?;
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.container(['{', '}'], keys.into_iter(), depth, |writer, key| {
                    match key.as_str() {
                        Some(text) => writer.string(text),
                        None => writer.string(&scalar(&key)?),
                    }
                    writer.json.push_str(&writer.key_separator);
                    writer.value(&value.get_item(&key)?, depth + 1)
                })?;
            }
            _ => self.json.push_str(&scalar(value)?),
        }
        Ok(())
    }

    fn container(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        write_item: impl Fn(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.json.push(open);
        let mut empty = true;
        for item in items {
            if !std::mem::take(&mut empty) {
                self.json.push_str(&self.item_separator);
            }
            self.new_line(depth + 1)?;
            write_item(self, item)?;
        }
        if !empty {
            self.new_line(depth)?;
        }
        self.json.push(close);
        Ok(())
    }

    /// Starts a line if there is indentation. Every item passes here, so the size is checked too.
    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        check_size(self.json.len() + self.indent.as_ref().map_or(0, String::len) * depth)?;
        if let Some(indent) = &self.indent {
            self.json.push('\n');
            self.json.push_str(&indent.repeat(depth));
        }
        Ok(())
    }

    fn string(&mut self, text: &str) {
        self.json.push('"');
        for character in text.chars() {
            let escaped = character < ' '
                || (self.ensure_ascii && character > '~' && !python_text::is_verbatim(character));
            match character {
                '"' => self.json.push_str("\\\""),
                '\\' => self.json.push_str(r"\\"),
                '\n' => self.json.push_str(r"\n"),
                '\r' => self.json.push_str(r"\r"),
                '\t' => self.json.push_str(r"\t"),
                '\u{8}' => self.json.push_str(r"\b"),
                '\u{C}' => self.json.push_str(r"\f"),
                _ if escaped => {
                    for unit in character.encode_utf16(&mut [0; 2]) {
                        self.json.push_str(&format!(r"\u{unit:04x}"));
                    }
                }
                _ => self.json.push(character),
            }
        }
        self.json.push('"');
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number => Ok(python_text::float(value)
            .map_or_else(|| value.to_string(), |text| text.replace("inf", "Infinity"))),
        kind => Err(invalid(&format!("a value of type {kind} has no JSON form"))),
    }
}

fn invalid(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("tojson: {problem}"))
}
