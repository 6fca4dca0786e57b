//! The OpenAPI schemas that cannot be derived.

use serde_json::json;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::errors::MessagesError;
use super::events::MessageEvent;
use super::history::InputBlock;
use super::request::{Generation, MessagesRequest, TokenCountRequest};
use crate::wire::borrowed;
use crate::wire::schemas::{list, named_event, null_or};

pub fn content() -> RefOr<Schema> {
    null_or([String::schema(), list(InputBlock::schema())])
}

impl PartialSchema for MessagesRequest {
    fn schema() -> RefOr<Schema> {
        let mut all = borrowed::schema([TokenCountRequest::schema(), Generation::schema()]);
        all.required = vec!["messages".into(), "max_tokens".into()];
        all.into()
    }
}

impl ToSchema for MessagesRequest {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        TokenCountRequest::schemas(schemas);
    }
}

/// A server-sent event, named after the `type` in its data.
pub struct MessageStreamEvent;

impl PartialSchema for MessageStreamEvent {
    fn schema() -> RefOr<Schema> {
        named_event(json!({"anyOf": [MessageEvent::schema(), MessagesError::schema()]}))
    }
}

impl ToSchema for MessageStreamEvent {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        MessageEvent::schemas(schemas);
        MessagesError::schemas(schemas);
    }
}
