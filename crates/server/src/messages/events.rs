//! The JSON of a message and of its stream, and the fold from one to the other.

use serde::Serialize;
use serde_json::value::RawValue;
use tokenmill_chat::reply::Usage;
use utoipa::ToSchema;

use crate::stamps::random_id;

#[derive(Serialize, ToSchema)]
pub struct Message {
    id: String,
    r#type: &'static str,
    role: &'static str,
    model: String,
    content: Vec<OutputBlock>,
    stop_reason: Option<StopReason>,
    stop_sequence: Option<String>,
    usage: MessageUsage,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputBlock {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
        signature: String,
    },
    ToolUse {
        id: String,
        name: String,
        /// Empty if the call was cut off.
        #[schema(value_type = Object)]
        input: Input,
    },
}

/// A call's arguments as JSON text, which is sent as it is: parsing would round large numbers.
#[derive(Default)]
pub struct Input(String);

impl Serialize for Input {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serde_json::from_str::<&RawValue>(&self.0) {
            Ok(json) if json.get().starts_with('{') => json.serialize(serializer),
            _ => serde_json::Map::new().serialize(serializer),
        }
    }
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    EndTurn,
    MaxTokens,
    StopSequence,
    ToolUse,
    ModelContextWindowExceeded,
}

#[derive(Serialize, ToSchema)]
pub struct MessageUsage {
    /// The prompt tokens that did not come from the cache.
    input_tokens: usize,
    cache_read_input_tokens: usize,
    /// Always 0: every prompt is cached, and counts in `input_tokens`.
    cache_creation_input_tokens: usize,
    output_tokens: usize,
    output_tokens_details: ThinkingTokens,
}

#[derive(Serialize, ToSchema)]
struct ThinkingTokens {
    thinking_tokens: usize,
}

impl From<Usage> for MessageUsage {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.prompt_tokens - usage.cached_tokens,
            cache_read_input_tokens: usage.cached_tokens,
            cache_creation_input_tokens: 0,
            output_tokens: usage.completion_tokens,
            output_tokens_details: ThinkingTokens { thinking_tokens: usage.reasoning_tokens },
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum MessageEvent {
    MessageStart { message: Message },
    ContentBlockStart { index: usize, content_block: OutputBlock },
    ContentBlockDelta { index: usize, delta: BlockDelta },
    ContentBlockStop { index: usize },
    MessageDelta { delta: MessageEnd, usage: MessageUsage },
    MessageStop,
    Ping,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type")]
pub enum BlockDelta {
    #[serde(rename = "text_delta")]
    Text { text: String },
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: String },
    #[serde(rename = "signature_delta")]
    Signature { signature: String },
    #[serde(rename = "input_json_delta")]
    InputJson { partial_json: String },
}

#[derive(Serialize, ToSchema)]
pub struct MessageEnd {
    pub stop_reason: StopReason,
    pub stop_sequence: Option<String>,
}

impl MessageEvent {
    /// For the `event:` line, without which the SDKs skip an event.
    pub fn name(&self) -> &'static str {
        match self {
            Self::MessageStart { .. } => "message_start",
            Self::ContentBlockStart { .. } => "content_block_start",
            Self::ContentBlockDelta { .. } => "content_block_delta",
            Self::ContentBlockStop { .. } => "content_block_stop",
            Self::MessageDelta { .. } => "message_delta",
            Self::MessageStop => "message_stop",
            Self::Ping => "ping",
        }
    }
}

impl Message {
    pub fn empty(model: &str, usage: Usage) -> Self {
        Self {
            id: format!("msg_{}", random_id()),
            r#type: "message",
            role: "assistant",
            model: model.into(),
            content: Vec::new(),
            stop_reason: None,
            stop_sequence: None,
            usage: usage.into(),
        }
    }

    /// Takes in the next event of this message's stream.
    pub fn apply(&mut self, event: MessageEvent) {
        match event {
            MessageEvent::ContentBlockStart { content_block, .. } => {
                self.content.push(content_block);
            }
            MessageEvent::ContentBlockDelta { index, delta } => self.content[index].apply(delta),
            MessageEvent::MessageDelta { delta, usage } => {
                (self.stop_reason, self.usage) = (Some(delta.stop_reason), usage);
                self.stop_sequence = delta.stop_sequence;
            }
            _ => {}
        }
    }
}

impl OutputBlock {
    fn apply(&mut self, delta: BlockDelta) {
        match (self, delta) {
            (Self::Text { text: all }, BlockDelta::Text { text: more })
            | (Self::Thinking { thinking: all, .. }, BlockDelta::Thinking { thinking: more })
            | (Self::Thinking { signature: all, .. }, BlockDelta::Signature { signature: more })
            | (
                Self::ToolUse { input: Input(all), .. },
                BlockDelta::InputJson { partial_json: more },
            ) => {
                *all += &more;
            }
            _ => unreachable!("a delta has the type of its block"),
        }
    }
}
