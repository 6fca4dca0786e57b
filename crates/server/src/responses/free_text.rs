//! A custom tool's free text. Models know only functions, so it travels as one string argument.

use serde_json::{Value, json};

const ARGUMENT: &str = "input";

/// `regex` must match the whole text.
pub fn parameters(regex: Option<&str>) -> Value {
    let mut text = json!({"type": "string"});
    if let Some(regex) = regex {
        text["pattern"] = format!("^(?:{regex})$").into();
    }
    json!({
        "type": "object", "properties": {ARGUMENT: text}, "required": [ARGUMENT],
        "additionalProperties": false,
    })
}

pub fn arguments(text: &str) -> String {
    json!({ARGUMENT: text}).to_string()
}

/// Takes the text out of the arguments' JSON as its fragments arrive.
#[derive(Default)]
pub struct Unwrapper {
    /// Unescaped quotes so far. The key has two, so the text follows the third.
    quotes: usize,
    /// An unfinished escape, or pair of them.
    escape: String,
}

impl Unwrapper {
    pub fn push(&mut self, fragment: &str) -> String {
        let mut text = String::new();
        for character in fragment.chars() {
            self.read(character, &mut text);
        }
        text
    }

    fn read(&mut self, character: char, text: &mut String) {
        if !self.escape.is_empty() {
            return self.extend_escape(character, text);
        }
        match character {
            '"' => self.quotes += 1,
            _ if self.quotes != 3 => {}
            '\\' => self.escape.push(character),
            _ => text.push(character),
        }
    }

    fn extend_escape(&mut self, character: char, text: &mut String) {
        const UNIT: usize = r"\u0000".len();
        self.escape.push(character);
        match serde_json::from_str::<String>(&format!("\"{}", self.escape)) {
            // The string has no end yet, so this is the only error of a good start.
            Err(error) if error.is_eof() => {
                if let Ok(whole) = serde_json::from_str::<String>(&format!("\"{}\"", self.escape)) {
                    text.push_str(&whole);
                    self.escape.clear();
                }
            }
            // Half a surrogate pair. What follows it stands alone.
            _ => {
                text.push(char::REPLACEMENT_CHARACTER);
                let escape = std::mem::take(&mut self.escape);
                escape.chars().skip(UNIT).for_each(|character| self.read(character, text));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_the_same_wherever_the_arguments_are_split() {
        for (json, text) in [
            (r#"{"input": "a\"b\\\n\u00e9é\ud83d\ude00\/"}"#, "a\"b\\\néé😀/"),
            (r#"{ "input" : "\ud83d\n\ude00x\ud83d" }"#, "\u{fffd}\n\u{fffd}x\u{fffd}"),
            (r#"{"input":"cut \u00"#, "cut "),
        ] {
            for (at, _) in json.char_indices() {
                let mut unwrapper = Unwrapper::default();
                assert_eq!(unwrapper.push(&json[..at]) + &unwrapper.push(&json[at..]), text);
            }
        }
    }
}
