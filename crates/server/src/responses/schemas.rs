//! The OpenAPI schemas that cannot be derived.

use std::borrow::Cow;

use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::events::ResponseEvent;
use super::input::InputItem;
use super::request::ResponseRequest;
use crate::wire::borrowed;
use crate::wire::schemas::{list, named_event, null_or};

pub fn input() -> RefOr<Schema> {
    null_or([String::schema(), list(InputItem::schema())])
}

/// One object, with the route's own fields and then those that it shares with chat.
pub struct RequestBody;

impl PartialSchema for RequestBody {
    fn schema() -> RefOr<Schema> {
        borrowed::schema([ResponseRequest::schema()]).into()
    }
}

impl ToSchema for RequestBody {
    fn name() -> Cow<'static, str> {
        ResponseRequest::name()
    }

    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        ResponseRequest::schemas(schemas);
    }
}

/// A server-sent event, named after the `type` in its data.
pub struct ServerSentEvent;

impl PartialSchema for ServerSentEvent {
    fn schema() -> RefOr<Schema> {
        named_event(serde_json::json!(ResponseEvent::schema()))
    }
}

impl ToSchema for ServerSentEvent {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        ResponseEvent::schemas(schemas);
    }
}
