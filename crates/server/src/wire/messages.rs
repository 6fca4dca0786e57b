//! The messages of a chat request.

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenmill_chat::prompt::Message;
use utoipa::ToSchema;

use super::schemas;
use super::unions::{AsObject, TextOrList};
use crate::error::{ApiError, Step};

#[derive(Deserialize, ToSchema)]
pub struct RequestMessage {
    role: String,
    #[schema(schema_with = schemas::content)]
    content: Option<TextOrList<AsObject<ContentPart>>>,
    name: Option<String>,
    #[schema(value_type = Option<Vec<Object>>)]
    tool_calls: Option<Vec<Map<String, Value>>>,
    tool_call_id: Option<String>,
    #[schema(value_type = Option<Object>)]
    function_call: Option<Map<String, Value>>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    /// Refused unless null.
    audio: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct ContentPart {
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
}

/// The messages as a template reads them. Legacy calls and their results take today's shape.
pub fn read_messages(given: Vec<AsObject<RequestMessage>>) -> Result<Vec<Message>, ApiError> {
    let (mut messages, mut legacy_id) = (Vec::with_capacity(given.len()), None);
    for (index, AsObject(mut message)) in given.into_iter().enumerate() {
        let has_calls = message.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty());
        if let Some(function) = message.function_call.take().filter(|_| !has_calls) {
            let id = legacy_id.insert(format!("call_{index}")).as_str();
            let call =
                [("id", id.into()), ("type", "function".into()), ("function", function.into())];
            message.tool_calls =
                Some(vec![call.map(|(key, it)| (key.into(), it)).into_iter().collect()]);
        }
        if message.role == "function" {
            message.role = "tool".into();
            message.tool_call_id = message.tool_call_id.or(legacy_id.take());
        }
        messages.push(message.into_message(index)?);
    }
    Ok(messages)
}

impl RequestMessage {
    /// `index` is the message's place in the request, for errors.
    fn into_message(self, index: usize) -> Result<Message, ApiError> {
        if self.audio.is_some() {
            let param = format!("messages[{index}].audio");
            return Err(ApiError::unsupported(&param, "`audio` in messages"));
        }
        let content = match self.content {
            Some(TextOrList::Text(text)) => Some(text),
            Some(TextOrList::List(parts)) => {
                let texts = parts.into_iter().enumerate().map(|(at, part)| part.0.text(index, at));
                Some(texts.collect::<Result<String, _>>()?)
            }
            None if matches!(self.role.as_str(), "system" | "developer" | "user") => {
                return Err(missing_content(index, []));
            }
            None => None,
        };
        // Templates test whether `tool_calls` is there, and some clients always send an empty list.
        let tool_calls = self.tool_calls.filter(|calls| !calls.is_empty());
        let extra = [
            ("name", self.name.map(Value::from)),
            ("tool_calls", tool_calls.map(Value::from)),
            ("tool_call_id", self.tool_call_id.map(Value::from)),
            ("reasoning_content", self.reasoning_content.or(self.reasoning).map(Value::from)),
        ];
        let extra = extra.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        Ok(Message { role: self.role, content, extra: extra.collect() })
    }
}

impl ContentPart {
    fn text(self, message: usize, part: usize) -> Result<String, ApiError> {
        let text = match self.r#type.as_str() {
            "text" => self.text,
            "refusal" => self.refusal,
            other => {
                let param = format!("messages[{message}].content[{part}].type");
                return Err(ApiError::unsupported(&param, format_args!("`{other}` content")));
            }
        };
        text.ok_or_else(|| missing_content(message, [Step::Index(part), Step::Key(self.r#type)]))
    }
}

fn missing_content(message: usize, within: impl IntoIterator<Item = Step>) -> ApiError {
    let content = ["messages".into(), Step::Index(message), "content".into()];
    ApiError::missing(content.into_iter().chain(within))
}
