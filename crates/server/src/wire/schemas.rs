//! The OpenAPI schemas that cannot be derived: fields with several forms, and whole requests.

use std::borrow::Cow;
use std::marker::PhantomData;

use serde_json::{Value, json};
use utoipa::openapi::schema::{AnyOfBuilder, ArrayBuilder, ObjectBuilder};
use utoipa::openapi::{Object, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::logprobs::PromptLogprob;
use super::messages::RequestMessage;
use super::parts::ContentPart;
use super::tools::{ChatToolMode, ChatToolSelection, FunctionName};
use super::{Envelope, Fields, GenerationFields, Protocol};
use crate::error::ApiError;

pub fn list(items: RefOr<Schema>) -> RefOr<Schema> {
    ArrayBuilder::new().items(items).into()
}

pub fn null_or(forms: impl IntoIterator<Item = RefOr<Schema>>) -> RefOr<Schema> {
    let forms = forms.into_iter().chain([Object::with_type(Type::Null).into()]);
    RefOr::T(Schema::AnyOf(forms.fold(AnyOfBuilder::new(), AnyOfBuilder::item).build()))
}

fn ids() -> RefOr<Schema> {
    list(u32::schema())
}

pub fn stop() -> RefOr<Schema> {
    null_or([String::schema(), list(String::schema())])
}

pub fn text_or_object() -> RefOr<Schema> {
    null_or([String::schema(), Object::new().into()])
}

pub fn content() -> RefOr<Schema> {
    null_or([String::schema(), list(ContentPart::schema())])
}

pub fn messages() -> RefOr<Schema> {
    null_or([list(RequestMessage::schema()), ids()])
}

pub fn tool_choice() -> RefOr<Schema> {
    null_or([ChatToolMode::schema(), ChatToolSelection::schema()])
}

pub fn function_call() -> RefOr<Schema> {
    null_or([ChatToolMode::schema(), FunctionName::schema()])
}

pub fn prompt() -> RefOr<Schema> {
    let either = AnyOfBuilder::new().item(String::schema()).item(ids()).build();
    null_or([String::schema(), ids(), list(RefOr::T(Schema::AnyOf(either)))])
}

pub fn id_prompts() -> RefOr<Schema> {
    null_or([ids(), list(ids())])
}

pub fn prompt_logprobs() -> RefOr<Schema> {
    let by_id = ObjectBuilder::new().additional_properties(Some(PromptLogprob::schema()));
    list(null_or([by_id.into()]))
}

/// One object, with the fields of each of these in turn.
pub fn merged(objects: impl IntoIterator<Item = RefOr<Schema>>) -> RefOr<Schema> {
    let mut all = Object::new();
    for part in objects {
        if let RefOr::T(Schema::Object(part)) = part {
            all.properties.extend(part.properties);
            all.required.extend(part.required);
        }
    }
    all.into()
}

impl<P: Protocol> PartialSchema for Fields<P> {
    fn schema() -> RefOr<Schema> {
        merged([P::schema(), GenerationFields::schema()])
    }
}

impl<P: Protocol> ToSchema for Fields<P> {
    fn name() -> Cow<'static, str> {
        P::name()
    }

    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        P::schemas(schemas);
        GenerationFields::schemas(schemas);
    }
}

/// A string that holds JSON of the schema `contents`.
fn json_text(contents: Value) -> Object {
    let mut text = Object::with_type(Type::String);
    text.content_media_type = "application/json".into();
    text.extensions.get_or_insert_default().insert("contentSchema".into(), contents);
    text
}

/// A server-sent event with a name, whose data has the schema `contents`.
pub fn named_event(contents: Value) -> RefOr<Schema> {
    let event = ObjectBuilder::new().property("event", String::schema()).required("event");
    event.property("data", json_text(contents)).required("data").into()
}

/// A server-sent event whose data is a chunk around `Choice`s, an error, or `[DONE]`.
pub struct StreamEvent<Choice>(PhantomData<Choice>);

impl<Choice> PartialSchema for StreamEvent<Choice>
where
    Envelope<Choice>: ToSchema,
{
    fn schema() -> RefOr<Schema> {
        let json = json_text(json!({"anyOf": [Envelope::<Choice>::schema(), ApiError::schema()]}));
        let done = ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["[DONE]"]));
        let data = Schema::AnyOf(AnyOfBuilder::new().item(done).item(json).build());
        ObjectBuilder::new().property("data", data).required("data").into()
    }
}

impl<Choice> ToSchema for StreamEvent<Choice>
where
    Envelope<Choice>: ToSchema,
{
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        Envelope::<Choice>::schemas(schemas);
    }
}
