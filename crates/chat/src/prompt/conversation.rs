use minijinja::Value as Jinja;
use serde_json::{Map, Value};

use super::{Media, PromptError, syntax};

/// How deeply a tool, a variable or a message's field may nest.
const MAX_DEPTH: usize = 128;

/// Variables that come from the conversation itself, or from us.
const RESERVED: [&str; 4] = ["messages", "tools", "add_generation_prompt", syntax::ONE];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub role: String,
    pub content: Option<String>,
    /// Other fields as the template reads them, such as `name`, `tool_calls` and `tool_call_id`.
    pub extra: Map<String, Value>,
}

impl Message {
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: Some(content.into()), extra: Map::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    pub messages: Vec<Message>,
    pub tools: Vec<Value>,
    /// Further variables for the template, such as `enable_thinking`.
    pub variables: Map<String, Value>,
    pub ending: Ending,
    /// The files whose stand-ins are in the messages' content. Others are ignored.
    pub media: Vec<Media>,
    /// Overrides the media processor's settings, under transformers' names.
    pub media_settings: Map<String, Value>,
}

/// What follows the last message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// The opening of the assistant's turn.
    #[default]
    GenerationPrompt,
    /// Nothing.
    Closed,
    /// Not even the end of its turn, so that the model goes on with that message.
    ContinueFinalMessage,
}

impl Conversation {
    pub(super) fn check(&self) -> Result<(), PromptError> {
        if let Some(name) = RESERVED.iter().find(|&&name| self.variables.contains_key(name)) {
            let problem = format!("`{name}` cannot be set as a template variable");
            return Err(PromptError::InvalidConversation(problem));
        }
        self.strings().map(drop)
    }

    /// Every string that the client wrote, keys included. This also checks the nesting.
    pub(super) fn strings(&self) -> Result<Vec<&str>, PromptError> {
        let mut strings = Vec::new();
        let mut pending: Vec<_> = self.tools.iter().map(|tool| (tool, 1)).collect();
        for message in &self.messages {
            strings.push(message.role.as_str());
            strings.extend(message.content.as_deref());
        }
        let fields = self.messages.iter().flat_map(|message| &message.extra);
        for (key, value) in fields.chain(&self.variables) {
            strings.push(key);
            pending.push((value, 1));
        }
        while let Some((value, depth)) = pending.pop() {
            if depth > MAX_DEPTH {
                let problem = format!("a value nests more than {MAX_DEPTH} levels deep");
                return Err(PromptError::InvalidConversation(problem));
            }
            match value {
                Value::String(text) => strings.push(text),
                Value::Array(items) => pending.extend(items.iter().map(|item| (item, depth + 1))),
                Value::Object(fields) => {
                    strings.extend(fields.keys().map(String::as_str));
                    pending.extend(fields.values().map(|field| (field, depth + 1)));
                }
                _ => {}
            }
        }
        Ok(strings)
    }

    /// The template's variables.
    pub(super) fn context(&self) -> Jinja {
        let messages = self.messages.iter().map(|message| {
            let role = ("role", Jinja::from(message.role.as_str()));
            let content = message.content.as_deref().map(|text| ("content", text.into()));
            Jinja::from_pairs([role].into_iter().chain(content).chain(fields(&message.extra)))
        });
        let tools =
            (!self.tools.is_empty()).then(|| Jinja::from_iter(self.tools.iter().map(convert)));
        let own = [
            ("messages", messages.collect()),
            ("tools", tools.into()),
            ("documents", Jinja::from(())),
            ("add_generation_prompt", (self.ending == Ending::GenerationPrompt).into()),
        ];
        Jinja::from_pairs(own.into_iter().chain(fields(&self.variables)))
    }
}

fn fields(map: &Map<String, Value>) -> impl Iterator<Item = (&str, Jinja)> {
    map.iter().map(|(key, value)| (key.as_str(), convert(value)))
}

fn convert(value: &Value) -> Jinja {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i128().map_or_else(|| number.as_f64().into(), Jinja::from)
        }
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(convert).collect(),
        Value::Object(map) => Jinja::from_pairs(fields(map)),
    }
}
