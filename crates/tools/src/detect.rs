//! Finds a model's syntax by having its template write a call.

use serde_json::{Value, json};
use tokenmill_tokenizer::Tokenizer;

use crate::Syntax;
use crate::format::{
    FORMATS, Format, GENERIC, Notation, Placement, THINK_BRACKETS, THINK_TAGS, THOUGHT_CHANNEL,
    Thinking, spell,
};

/// Renders messages and tools, both as the chat API takes them, and then the generation prompt.
/// Gives `None` if the template fails on them.
pub type Trial<'a> = &'a dyn Fn(&[Value], &[Value]) -> Option<String>;

#[derive(Clone, Debug)]
pub struct Detection {
    pub syntax: Syntax,
    /// The template knows tools but writes calls in a way that is not in the table, so the model
    /// is taught the generic format in place of its own. The operator should be told.
    pub is_fallback: bool,
}

const NAME: &str = "qz_probe";
const ID: &str = "Qz3456789";
const KEY: &str = "qz_key";
const VALUE: &str = "qz_value";

impl Syntax {
    /// `source` is the template that `render` runs.
    pub fn detect(source: &str, tokenizer: &Tokenizer, render: Trial) -> Detection {
        let properties = json!({KEY: {"type": "string", "description": "A key."}});
        let parameters = json!({"type": "object", "properties": properties, "required": [KEY]});
        let function = json!({"name": NAME, "description": "A tool.", "parameters": parameters});
        let tools = [json!({"type": "function", "function": function})];
        let function = json!({"name": NAME, "arguments": json!({KEY: VALUE}).to_string()});
        let calls = json!([{"id": ID, "type": "function", "function": function}]);
        let messages = [
            json!({"role": "user", "content": "Hi"}),
            json!({"role": "assistant", "content": null, "tool_calls": calls}),
            json!({"role": "tool", "tool_call_id": ID, "name": NAME, "content": "Done"}),
        ];
        let [before, after] = [&messages[..1], &messages]
            .map(|messages| without_spaces(&render(messages, &tools).unwrap_or_default()));

        let shows_tools = before.contains(NAME);
        let own = FORMATS.into_iter().find(|format| shows_tools && writes(format, &before, &after));
        let is_fallback = own.is_none() && (shows_tools || after.contains(VALUE));
        let syntax = Self::new(own.unwrap_or(&GENERIC), Thinking::detect(source), tokenizer);
        Detection { syntax, is_fallback }
    }
}

impl Thinking {
    /// The markers that a template mentions.
    pub fn detect(source: &str) -> Option<&'static Self> {
        [&THINK_TAGS, &THINK_BRACKETS, &THOUGHT_CHANNEL].into_iter().find(|thinking| {
            source.contains(thinking.close) || source.contains(&spell(thinking.open, "", "", ""))
        })
    }
}

/// Whether the call that turned the prompt `before` into `after` is in this format.
fn writes(format: &Format, before: &str, after: &str) -> bool {
    let arguments = match format.notation {
        Notation::Json => json!({KEY: VALUE}).to_string(),
        Notation::Tags { open, after_key, close, end } => {
            [open, KEY, after_key, VALUE, close, end].concat()
        }
        Notation::BareKeys { quote } => format!("{{{KEY}:{quote}{VALUE}{quote}}}"),
    };
    format.layouts.iter().any(|layout| {
        let parts = [format.opening, layout, format.closing].concat();
        let call = without_spaces(&spell(&parts, NAME, ID, &arguments));
        match format.placement {
            // Other formats wrap the same object in markers of their own.
            Placement::Bare => after.strip_prefix(before).is_some_and(|it| it.starts_with(&call)),
            Placement::Marked | Placement::Channels(_) => after.contains(&call),
        }
    })
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}
