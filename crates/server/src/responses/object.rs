//! The response object.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use tokenmill_chat::reply::Usage;
use tokenmill_sampling::{Scored, TokenScores};
use tokenmill_tokenizer::Tokenizer;
use utoipa::ToSchema;

use super::free_text;
use super::history::Entry;
use super::request::{ReasoningOptions, TextOptions, Truncation};
use super::tools::{self, ToolSpec};

/// JSON has no infinity; this is what OpenAI reports for an impossible token.
const IMPOSSIBLE: f32 = -9999.0;

#[derive(Default, Serialize, ToSchema)]
pub struct ResponseObject {
    pub id: String,
    pub object: &'static str,
    pub created_at: u64,
    pub completed_at: Option<u64>,
    pub status: ResponseStatus,
    pub error: Option<ResponseError>,
    pub incomplete_details: Option<IncompleteDetails>,
    pub model: String,
    pub output: Vec<OutputItem>,
    pub usage: Option<ResponseUsage>,

    // The rest repeats the request.
    pub background: bool,
    pub instructions: Option<String>,
    pub max_output_tokens: Option<usize>,
    pub metadata: BTreeMap<String, String>,
    pub parallel_tool_calls: bool,
    pub previous_response_id: Option<String>,
    pub prompt_cache_key: Option<String>,
    pub reasoning: ReasoningOptions,
    pub safety_identifier: Option<String>,
    /// Whether the response can be retrieved.
    pub store: bool,
    pub temperature: Option<f32>,
    pub text: TextOptions,
    pub tool_choice: Value,
    /// Without the hosted ones.
    pub tools: Vec<ToolSpec>,
    pub top_logprobs: i64,
    pub top_p: Option<f32>,
    pub truncation: Truncation,
    pub user: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ResponseStatus {
    #[default]
    InProgress,
    Completed,
    Incomplete,
    /// Only a whole response can be this.
    Failed,
}

#[derive(Serialize, ToSchema)]
pub struct ResponseError {
    pub code: &'static str,
    pub message: String,
}

#[derive(Serialize, ToSchema)]
pub struct IncompleteDetails {
    pub reason: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct OutputItem {
    pub id: String,
    pub status: ResponseStatus,
    #[serde(flatten)]
    #[schema(inline)]
    pub body: ItemBody,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ItemBody {
    Reasoning {
        /// Always empty: `content` has the reasoning itself.
        summary: Vec<OutputPart>,
        content: Vec<OutputPart>,
    },
    Message {
        role: &'static str,
        content: Vec<OutputPart>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<String>,
        arguments: String,
    },
    CustomToolCall {
        call_id: String,
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<String>,
        input: String,
    },
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputPart {
    ReasoningText {
        text: String,
    },
    OutputText {
        text: String,
        /// Always empty.
        annotations: Vec<Value>,
        logprobs: Vec<OutputLogprob>,
    },
}

impl OutputPart {
    pub fn text(&self) -> &str {
        let (Self::ReasoningText { text } | Self::OutputText { text, .. }) = self;
        text
    }
}

impl ItemBody {
    /// What a later prompt holds of this.
    pub fn entry(&self) -> Entry {
        let text = |parts: &[OutputPart]| parts.iter().map(OutputPart::text).collect();
        let call = |id: &str, namespace: &Option<String>, name: &str, arguments| Entry::Call {
            id: id.into(),
            name: tools::flat_name(namespace.as_deref(), name),
            arguments,
        };
        match self {
            Self::Reasoning { content, .. } => Entry::Reasoning(text(content)),
            Self::Message { role, content } => Entry::Text { role, text: text(content) },
            Self::FunctionCall { call_id, name, namespace, arguments } => {
                call(call_id, namespace, name, arguments.clone())
            }
            Self::CustomToolCall { call_id, name, namespace, input } => {
                call(call_id, namespace, name, free_text::arguments(input))
            }
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct OutputLogprob {
    #[serde(flatten)]
    #[schema(inline)]
    pub chosen: Alternative,
    #[schema(inline)]
    pub top_logprobs: Vec<Alternative>,
}

#[derive(Serialize, ToSchema)]
pub struct Alternative {
    token: String,
    logprob: f32,
    #[schema(value_type = Vec<u32>)]
    pub bytes: Vec<u8>,
}

impl OutputLogprob {
    pub fn new(scores: &TokenScores, tokenizer: &Tokenizer) -> Self {
        let alternative = |scored: &Scored| {
            let bytes = tokenizer.token_bytes(scored.token);
            let (token, logprob) = (String::from_utf8_lossy(bytes), scored.logprob.max(IMPOSSIBLE));
            Alternative { token: token.into(), logprob, bytes: bytes.into() }
        };
        let top_logprobs = scores.top.iter().map(alternative).collect();
        Self { chosen: alternative(&scores.chosen), top_logprobs }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ResponseUsage {
    input_tokens: usize,
    input_tokens_details: InputTokensDetails,
    output_tokens: usize,
    output_tokens_details: OutputTokensDetails,
    total_tokens: usize,
}

#[derive(Serialize, ToSchema)]
struct InputTokensDetails {
    cached_tokens: usize,
    /// Every input token that is computed goes into the cache.
    cache_write_tokens: usize,
}

#[derive(Serialize, ToSchema)]
struct OutputTokensDetails {
    reasoning_tokens: usize,
}

impl From<Usage> for ResponseUsage {
    fn from(usage: Usage) -> Self {
        let Usage { prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens, .. } = usage;
        let cache_write_tokens = prompt_tokens.saturating_sub(cached_tokens);
        Self {
            input_tokens: prompt_tokens,
            input_tokens_details: InputTokensDetails { cached_tokens, cache_write_tokens },
            output_tokens: completion_tokens,
            output_tokens_details: OutputTokensDetails { reasoning_tokens },
            total_tokens: prompt_tokens + completion_tokens,
        }
    }
}
