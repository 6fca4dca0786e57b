//! The items of a conversation, and the chat messages that they make.

use serde_json::{Map, Value, json};
use tokenmill_chat::prompt::{Media, Message};

use crate::error::ApiError;

/// Far above any context. It bounds what ids of stored things can add to a small request.
const MAX_BYTES: usize = 16 << 20;

/// An input or output item, less what the model never sees.
#[derive(Clone)]
pub enum Entry {
    Text {
        role: &'static str,
        text: String,
    },
    Reasoning(String),
    Call {
        id: String,
        name: String,
        arguments: String,
    },
    Result {
        call_id: Option<String>,
        text: String,
    },
    /// A list of further tools, as JSON, which takes far less memory than its parsed form.
    Tools(String),
    /// A file whose stand-in is in the text or result before it.
    Media(Box<Media>),
}

impl Entry {
    pub fn text_bytes(&self) -> usize {
        match self {
            Self::Text { text, .. } | Self::Reasoning(text) | Self::Tools(text) => text.len(),
            Self::Call { id, name, arguments } => id.len() + name.len() + arguments.len(),
            Self::Result { call_id, text } => call_id.as_ref().map_or(0, String::len) + text.len(),
            Self::Media(_) => 0,
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.text_bytes() + self.media().map_or(0, |media| media.bytes.len())
    }

    pub fn media(&self) -> Option<&Media> {
        if let Self::Media(media) = self { Some(media) } else { None }
    }

    pub fn is_from_user(&self) -> bool {
        matches!(self, Self::Text { role: "user", .. })
    }

    fn outlives_truncation(&self) -> bool {
        matches!(self, Self::Text { role: "system" | "developer", .. } | Self::Tools(_))
    }
}

/// A conversation within the size limit.
#[derive(Default)]
pub struct History {
    pub entries: Vec<Entry>,
    bytes: usize,
}

impl History {
    pub fn push(&mut self, entry: Entry) -> Result<(), ApiError> {
        // Copies of an entry share its file.
        self.bytes += size_of::<Entry>() + entry.text_bytes();
        if self.bytes > MAX_BYTES {
            let message = format!("The conversation is larger than {} MiB.", MAX_BYTES >> 20);
            return Err(ApiError::bad_request("input", message).code("context_length_exceeded"));
        }
        self.entries.push(entry);
        Ok(())
    }
}

/// What is left of `entries` once the turns before `cut` are dropped.
pub fn truncated(entries: &[Entry], cut: usize) -> impl Iterator<Item = &Entry> + Clone {
    entries[..cut].iter().filter(|entry| entry.outlives_truncation()).chain(&entries[cut..])
}

/// A run of the assistant's items becomes one message, as the model wrote it, so that this prompt
/// extends the one before.
pub fn messages<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Message> {
    let (mut messages, mut turn) = (Vec::new(), None::<AssistantTurn>);
    for entry in entries {
        let message = match entry {
            Entry::Text { role: "assistant", text } => {
                join(&mut turn.get_or_insert_default().text, text);
                continue;
            }
            Entry::Reasoning(text) => {
                join(&mut turn.get_or_insert_default().reasoning, text);
                continue;
            }
            Entry::Call { id, name, arguments } => {
                let function = json!({"name": name, "arguments": arguments});
                let call = json!({"id": id, "type": "function", "function": function});
                turn.get_or_insert_default().calls.push(call);
                continue;
            }
            Entry::Tools(_) | Entry::Media(_) => continue,
            Entry::Text { role, text } => Message::new(*role, text),
            Entry::Result { call_id, text } => {
                let id = call_id.as_deref().map(|id| ("tool_call_id".into(), id.into()));
                Message { extra: id.into_iter().collect(), ..Message::new("tool", text) }
            }
        };
        messages.extend(turn.take().map(AssistantTurn::into_message));
        messages.push(message);
    }
    messages.extend(turn.map(AssistantTurn::into_message));
    messages
}

#[derive(Default)]
struct AssistantTurn {
    reasoning: String,
    text: String,
    calls: Vec<Value>,
}

impl AssistantTurn {
    fn into_message(self) -> Message {
        let content = (self.calls.is_empty() || !self.text.is_empty()).then_some(self.text);
        let mut extra = Map::new();
        if !self.calls.is_empty() {
            extra.insert("tool_calls".into(), self.calls.into());
        }
        if !self.reasoning.is_empty() {
            extra.insert("reasoning_content".into(), self.reasoning.into());
        }
        Message { role: "assistant".into(), content, extra }
    }
}

fn join(whole: &mut String, next: &str) {
    if !whole.is_empty() && !next.is_empty() {
        whole.push_str("\n\n");
    }
    whole.push_str(next);
}
