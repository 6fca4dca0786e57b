//! The messages of a chat request, and the fields that say how they are templated.

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenmill_chat::prompt::{Ending, Message};
use utoipa::ToSchema;

use super::parts::{self, Attachments, ContentPart};
use super::schemas;
use super::unions::{AsObject, IdOr, IdsOr, TextOrList};
use crate::error::{ApiError, Fault, Step};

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

/// Sorts the field `messages`, which is required.
pub fn ids_or_messages(
    given: Option<Vec<IdOr<AsObject<RequestMessage>>>>,
) -> Result<IdsOr<AsObject<RequestMessage>>, ApiError> {
    let items = given.ok_or_else(|| ApiError::missing(["messages".into()]))?;
    IdsOr::sort(items).ok_or_else(|| {
        let problem = "must hold either messages or token ids, not both";
        ApiError::field(["messages".into()], Fault::TypeError, problem)
    })
}

pub fn check_template(given: Option<&str>, is_allowed: bool) -> Result<(), ApiError> {
    if given.is_none() || is_allowed {
        return Ok(());
    }
    let message = "This server's operator has not allowed `chat_template` in requests.";
    Err(ApiError::bad_request("chat_template", message))
}

pub fn ending(
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
) -> Result<Ending, ApiError> {
    match (add_generation_prompt, continue_final_message) {
        (Some(true), Some(true)) => {
            let message = "`continue_final_message` cannot be used with `add_generation_prompt`.";
            Err(ApiError::bad_request("continue_final_message", message))
        }
        (_, Some(true)) => Ok(Ending::ContinueFinalMessage),
        (Some(false), _) => Ok(Ending::Closed),
        _ => Ok(Ending::GenerationPrompt),
    }
}

/// The messages as a template reads them. Legacy calls and their results take today's shape.
/// Without `files` to add them to, media are refused.
pub fn read_messages(
    given: Vec<AsObject<RequestMessage>>,
    mut files: Option<&mut Attachments>,
) -> Result<Vec<Message>, ApiError> {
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
        messages.push(message.into_message(index, files.as_deref_mut())?);
    }
    Ok(messages)
}

impl RequestMessage {
    pub fn has_media(&self) -> bool {
        let Some(TextOrList::List(parts)) = &self.content else { return false };
        parts.iter().any(|part| parts::modality(&part.0.r#type).is_some())
    }

    /// `index` is the message's place in the request, for errors.
    fn into_message(
        self,
        index: usize,
        mut files: Option<&mut Attachments>,
    ) -> Result<Message, ApiError> {
        if self.audio.is_some() {
            let param = format!("messages[{index}].audio");
            return Err(ApiError::unsupported(&param, "`audio` in messages"));
        }
        let content = match self.content {
            Some(TextOrList::Text(text)) => Some(text),
            Some(TextOrList::List(parts)) => {
                let texts = parts
                    .into_iter()
                    .enumerate()
                    .map(|(at, part)| read_part(part.0, (index, at), files.as_deref_mut()));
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

/// A part's text, or the stand-in of its file.
fn read_part(
    part: ContentPart,
    (message, at): (usize, usize),
    files: Option<&mut Attachments>,
) -> Result<String, ApiError> {
    let path = || format!("messages[{message}].content[{at}]");
    let text = match (part.r#type.as_str(), parts::modality(&part.r#type), files) {
        ("text", ..) => part.text,
        ("refusal", ..) => part.refusal,
        (_, Some(modality), Some(files)) => return part.attach(modality, &path(), files),
        (other, modality, _) => {
            let place = if modality.is_some() { " outside a templated chat prompt" } else { "" };
            let what = format_args!("`{other}` content{place}");
            return Err(ApiError::unsupported(&format!("{}.type", path()), what));
        }
    };
    text.ok_or_else(|| missing_content(message, [Step::Index(at), Step::Key(part.r#type)]))
}

fn missing_content(message: usize, within: impl IntoIterator<Item = Step>) -> ApiError {
    let content = ["messages".into(), Step::Index(message), "content".into()];
    ApiError::missing(content.into_iter().chain(within))
}
