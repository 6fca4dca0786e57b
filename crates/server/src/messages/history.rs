//! From `system` and `messages`, with their content blocks, to chat messages.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tokenmill_chat::prompt::{Ending, Message, Modality};
use utoipa::ToSchema;

use super::images::{self, Piece};
use super::options::{Effort, OutputConfig};
use super::{schemas, signature};
use crate::error::ApiError;
use crate::parameters;
use crate::wire::unions::{AsObject, TextOrList};
use crate::wire::{Attachments, borrowed};

/// Claude Code starts `system` with this line. It holds a checksum of the request, so left in it
/// would make every prompt differ from the cached one within its first tokens.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

type Content = TextOrList<AsObject<InputBlock>>;

#[derive(Deserialize, ToSchema)]
pub struct InputMessage {
    #[schema(inline)]
    role: Role,
    #[schema(schema_with = schemas::content)]
    content: Option<Content>,
    /// With `next_user_message`, a system message is left out once a user message follows it.
    #[schema(inline)]
    clear_at: Option<ClearAt>,
    /// A system message may set `effort`.
    #[schema(value_type = Option<OutputConfig>)]
    output_config: Option<AsObject<OutputConfig>>,
    /// Chat's field, read only to refuse it: ignoring it would lose the calls.
    #[schema(ignore, value_type = Object)]
    tool_calls: Option<Vec<IgnoredAny>>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Role {
    User,
    Assistant,
    System,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ClearAt {
    NextUserMessage,
    Never,
}

/// The fields of every type of block. With an enum, an error could not name the field.
#[derive(Default, Deserialize, ToSchema)]
pub struct InputBlock {
    /// `text`, `image`, `thinking`, `redacted_thinking`, `tool_use`, `tool_result` or `tool_reference`.
    r#type: String,
    text: Option<String>,
    /// Of an `image`: an object of the `type` `base64` with `data`, or `url` with `url`.
    source: Option<Value>,
    thinking: Option<String>,
    signature: Option<String>,
    id: Option<String>,
    name: Option<String>,
    #[schema(value_type = Option<Object>)]
    input: Option<Map<String, Value>>,
    tool_use_id: Option<String>,
    /// Of a `tool_result`: a string or a list of blocks.
    content: Option<Value>,
    is_error: Option<bool>,
    status: Option<String>,
    tool_name: Option<String>,
}

/// A block with its path in the request, for errors.
struct Placed {
    path: String,
    block: InputBlock,
}

pub struct History {
    pub messages: Vec<Message>,
    pub ending: Ending,
    /// The latest that a system message set.
    pub effort: Option<Effort>,
}

impl History {
    pub fn read(
        system: Option<Content>,
        given: Vec<AsObject<InputMessage>>,
        files: &mut Attachments,
    ) -> Result<Self, ApiError> {
        if given.is_empty() {
            return Err(ApiError::out_of_range("messages", "a list of at least one message"));
        }
        let last_user = given.iter().rposition(|message| message.0.role == Role::User);
        let mut turns = Vec::from_iter(system.map(|it| (Role::System, place(it, "system"))));
        let mut effort = None;
        for (index, AsObject(message)) in given.into_iter().enumerate() {
            if message.tool_calls.is_some_and(|calls| !calls.is_empty()) {
                let param = format!("messages[{index}].tool_calls");
                let advice = "On this route each call is a `tool_use` block of the content.";
                return Err(ApiError::bad_request(&param, advice));
            }
            let (role, path) = (message.role, format!("messages[{index}].content"));
            let is_system = role == Role::System;
            let sets = message.output_config.and_then(|it| it.0.effort).filter(|_| is_system);
            effort = sets.or(effort);
            let clears = is_system && message.clear_at == Some(ClearAt::NextUserMessage);
            let blocks = match message.content {
                Some(_) if clears && last_user > Some(index) => continue,
                Some(content) => place(content, &path),
                None if sets.is_some() => continue,
                None => return Err(ApiError::missing([path.as_str().into()])),
            };
            // Consecutive messages of one role are one turn.
            match turns.last_mut().filter(|(last, _)| *last == role) {
                Some((_, earlier)) => earlier.extend(blocks),
                None => turns.push((role, blocks)),
            }
        }
        let mut messages = Vec::new();
        for (role, blocks) in turns {
            match role {
                Role::System => messages.extend(system_turn(blocks)?),
                Role::User => messages.extend(user_turn(blocks, files)?),
                Role::Assistant => messages.push(assistant_turn(blocks)?),
            }
        }
        messages.pop_if(|last| *last == Message::new("assistant", ""));
        // A turn that made calls is over.
        let is_open =
            |last: &Message| last.role == "assistant" && !last.extra.contains_key("tool_calls");
        let ending = match messages.last().is_some_and(is_open) {
            true => Ending::ContinueFinalMessage,
            false => Ending::GenerationPrompt,
        };
        Ok(Self { messages, ending, effort })
    }
}

fn place(content: Content, path: &str) -> Vec<Placed> {
    match content {
        TextOrList::Text(text) => {
            let block =
                InputBlock { r#type: "text".into(), text: Some(text), ..Default::default() };
            vec![Placed { path: path.into(), block }]
        }
        TextOrList::List(blocks) => (blocks.into_iter().enumerate())
            .map(|(index, AsObject(block))| Placed { path: format!("{path}[{index}]"), block })
            .collect(),
    }
}

fn system_turn(blocks: Vec<Placed>) -> Result<Option<Message>, ApiError> {
    let texts = blocks.into_iter().map(|placed| {
        let text = placed.text("a system prompt")?;
        Ok(Piece::Paragraph(match text.strip_prefix(BILLING_HEADER) {
            Some(rest) => after_billing_fields(rest).into(),
            None => text,
        }))
    });
    let text = images::join(texts.collect::<Result<_, ApiError>>()?);
    Ok((!text.is_empty()).then(|| Message::new("system", text)))
}

/// Skips each `name=value;`. A proxy may have joined the next block to them with no line break.
fn after_billing_fields(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches([' ', ';']);
        let end = text.find(|next: char| next == ';' || next.is_whitespace());
        let (field, rest) = text.split_at(end.unwrap_or(text.len()));
        if !field.contains('=') {
            return text.trim_start();
        }
        text = rest;
    }
}

/// Results come first, since templates want them straight after their calls.
fn user_turn(blocks: Vec<Placed>, files: &mut Attachments) -> Result<Vec<Message>, ApiError> {
    let (mut messages, mut texts) = (Vec::new(), Vec::new());
    for placed in blocks {
        match placed.block.r#type.as_str() {
            "tool_result" => messages.push(placed.tool_result(files)?),
            "image" => texts.push(images::attach(placed.block.source, &placed.path, files)?),
            _ => texts.push(Piece::Paragraph(placed.text("a user message")?)),
        }
    }
    let text = images::join(texts);
    if messages.is_empty() || !text.is_empty() {
        messages.push(Message::new("user", text));
    }
    Ok(messages)
}

/// The blocks are pieces of one output, so nothing goes between them.
fn assistant_turn(blocks: Vec<Placed>) -> Result<Message, ApiError> {
    let (mut text, mut reasoning, mut calls) = (String::new(), String::new(), Vec::new());
    for placed in blocks {
        match placed.block.r#type.as_str() {
            "thinking" => {
                reasoning += &required(placed.block.thinking, &placed.path, "thinking")?;
                reasoning += signature::read(&placed.block.signature.unwrap_or_default());
            }
            // Only Anthropic can decrypt it.
            "redacted_thinking" => {}
            "tool_use" => calls.push(placed.tool_call()?),
            _ => text += &placed.text("an assistant message")?,
        }
    }
    let mut message = Message::new("assistant", text);
    if !reasoning.is_empty() {
        message.extra.insert("reasoning_content".into(), reasoning.into());
    }
    if !calls.is_empty() {
        message.content.take_if(|text| text.is_empty());
        message.extra.insert("tool_calls".into(), calls.into());
    }
    Ok(message)
}

impl Placed {
    /// `within` says where a block of another type is out of place.
    fn text(self, within: &str) -> Result<String, ApiError> {
        match self.block.r#type.as_str() {
            "text" => required(self.block.text, &self.path, "text"),
            kind => {
                Err(ApiError::unsupported(&self.path, format_args!("`{kind}` blocks in {within}")))
            }
        }
    }

    fn tool_call(self) -> Result<Value, ApiError> {
        let Self { path, block } = self;
        let function = json!({
            "name": required(block.name, &path, "name")?,
            "arguments": required(block.input, &path, "input")?,
        });
        Ok(
            json!({"id": required(block.id, &path, "id")?, "type": "function", "function": function}),
        )
    }

    fn tool_result(self, files: &mut Attachments) -> Result<Message, ApiError> {
        let Self { path, block } = self;
        let id = required(block.tool_use_id, &path, "tool_use_id")?;
        let has_failed = match block.status.as_deref() {
            None | Some("completed") => block.is_error == Some(true),
            Some("failed") => true,
            Some(other) => {
                return Err(ApiError::unsupported(&path, format_args!("the `status` `{other}`")));
            }
        };
        let path = format!("{path}.content");
        let content = block.content.map(|content| parameters::read_within(&[&path], content));
        let blocks = content.transpose()?.into_iter().flat_map(|content| place(content, &path));
        let texts = blocks.map(|placed| match placed.block.r#type.as_str() {
            "tool_reference" => required(placed.block.tool_name, &placed.path, "tool_name")
                .map(|name| Piece::Paragraph(format!("The tool {name} is available."))),
            "image" => match files.note_if_unread(Modality::Image) {
                Some(note) => Ok(Piece::Paragraph(note)),
                None => images::attach(placed.block.source, &placed.path, files),
            },
            "document" => Ok(Piece::Paragraph(borrowed::left_out("a file"))),
            _ => placed.text("a tool result").map(Piece::Paragraph),
        });
        let text = images::join(texts.collect::<Result<_, _>>()?);
        // Templates have no field for a failure.
        let mut message =
            Message::new("tool", if has_failed { format!("Error: {text}") } else { text });
        message.extra.insert("tool_call_id".into(), id.into());
        Ok(message)
    }
}

pub(super) fn required<T>(value: Option<T>, path: &str, field: &str) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::missing([path.into(), field.into()]))
}
