//! What a reply holds besides its text: reasoning and tool calls.

use serde::Serialize;
use tokenmill_chat::reply::{CallDelta, Delta};
use utoipa::ToSchema;

/// A stream has a call's `id`, `type` and `name` only in its first piece, since clients join them.
#[derive(Serialize, ToSchema)]
pub struct ReasoningAndCalls {
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_calls: Option<Vec<ToolCall>>,
    /// In place of `tool_calls`, for a request with `functions`.
    #[serde(skip_serializing_if = "Option::is_none")]
    function_call: Option<CalledFunction>,
}

#[derive(Serialize, ToSchema)]
struct ToolCall {
    /// Only in a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    function: CalledFunction,
}

#[derive(Serialize, ToSchema)]
struct CalledFunction {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// JSON text, or in a stream its next fragment.
    arguments: String,
}

impl ReasoningAndCalls {
    pub fn take(delta: &mut Delta, is_chunk: bool, is_legacy: bool) -> Self {
        let reasoning = std::mem::take(&mut delta.reasoning);
        let pieces = std::mem::take(&mut delta.calls).into_iter();
        let pieces = pieces.filter(|piece| piece.opening.is_some() || !piece.arguments.is_empty());
        let mut calls = pieces.map(|piece| ToolCall::new(piece, is_chunk)).peekable();
        let function_call = calls.next_if(|_| is_legacy).map(|call| call.function);
        Self {
            reasoning_content: (!reasoning.is_empty()).then_some(reasoning),
            tool_calls: (!is_legacy && calls.peek().is_some()).then(|| calls.collect()),
            function_call,
        }
    }

    pub fn has_calls(&self) -> bool {
        self.tool_calls.is_some() || self.function_call.is_some()
    }

    pub fn has_reasoning(&self) -> bool {
        self.reasoning_content.is_some()
    }
}

impl ToolCall {
    fn new(CallDelta { index, opening, arguments, .. }: CallDelta, is_chunk: bool) -> Self {
        let (id, name) = opening.map(|opening| (opening.id, opening.name)).unzip();
        Self {
            index: is_chunk.then_some(index),
            r#type: id.is_some().then_some("function"),
            id,
            function: CalledFunction { name, arguments },
        }
    }
}
