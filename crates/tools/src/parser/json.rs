//! Reading and writing JSON a character at a time.

use serde::de::IgnoredAny;

/// Finds the end of an object or array. It only counts, so any depth is safe.
#[derive(Clone, Default)]
pub struct Nesting {
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

impl Nesting {
    pub fn read(&mut self, character: char) {
        match character {
            _ if std::mem::take(&mut self.after_backslash) => {}
            '"' => self.in_string = !self.in_string,
            _ if self.in_string => self.after_backslash = character == '\\',
            '{' | '[' => self.depth += 1,
            '}' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    pub fn is_in_string(&self) -> bool {
        self.in_string
    }

    pub fn is_closed(&self) -> bool {
        self.depth == 0
    }
}

/// Writes a character as it stands inside a string.
pub fn escape(character: char, json: &mut String) {
    match character {
        '"' | '\\' => json.extend(['\\', character]),
        '\n' => json.push_str("\\n"),
        '\r' => json.push_str("\\r"),
        '\t' => json.push_str("\\t"),
        '\0'..' ' => json.push_str(&format!("\\u{:04x}", u32::from(character))),
        _ => json.push(character),
    }
}

/// Writes a string without its closing quote.
pub fn open_string(text: &str, json: &mut String) {
    json.push('"');
    text.chars().for_each(|character| escape(character, json));
}

pub fn string(text: &str, json: &mut String) {
    open_string(text, json);
    json.push('"');
}

/// Constants and their JSON. Templates print them as Python does.
pub const CONSTANTS: [(&str, &str); 6] = [
    ("true", "true"),
    ("True", "true"),
    ("false", "false"),
    ("False", "false"),
    ("null", "null"),
    ("None", "null"),
];

/// The JSON that `text` stands for, if any. Numbers keep their digits.
pub fn literal(text: &str) -> Option<&str> {
    let text = text.trim_ascii();
    let constant = CONSTANTS.into_iter().find(|(written, _)| *written == text);
    constant.map(|(_, json)| json).or(serde_json::from_str::<IgnoredAny>(text).ok().map(|_| text))
}
