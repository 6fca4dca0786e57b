//! The events of a stream, numbered and written out.

use std::collections::VecDeque;

use serde::Serialize;
use utoipa::ToSchema;

use super::object::{OutputItem, OutputLogprob, OutputPart, ResponseObject};

/// Which fields an event has depends on its `type`.
#[derive(Default, Serialize, ToSchema)]
pub struct ResponseEvent<'a> {
    pub r#type: &'static str,
    pub sequence_number: u64,
    /// On a socket, that of the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<&'a ResponseObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<&'a OutputItem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<&'a OutputPart>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<&'a [OutputLogprob]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<&'a str>,
}

pub struct Frame {
    pub kind: &'static str,
    pub json: String,
}

/// The events that wait to be sent.
#[derive(Default)]
pub struct Outbox {
    /// If not, events are not even written.
    pub is_streamed: bool,
    stream_id: Option<String>,
    written: u64,
    due: VecDeque<Frame>,
}

impl Outbox {
    pub fn new(is_streamed: bool, stream_id: Option<String>) -> Self {
        Self { is_streamed, stream_id, ..Self::default() }
    }

    pub fn push(&mut self, kind: &'static str, fields: ResponseEvent<'_>) {
        if self.is_streamed {
            let (sequence_number, stream_id) = (self.written, self.stream_id.as_deref());
            let json =
                to_json(&ResponseEvent { r#type: kind, sequence_number, stream_id, ..fields });
            self.due.push_back(Frame { kind, json });
            self.written += 1;
        }
    }

    pub fn pop(&mut self) -> Option<Frame> {
        self.due.pop_front()
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these types have only text for keys")
}
