//! The OpenAPI schemas that cannot be derived: fields with several forms, and whole requests.

use std::borrow::Cow;

use utoipa::openapi::schema::{AnyOfBuilder, ArrayBuilder, ObjectBuilder};
use utoipa::openapi::{Object, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::logprobs::PromptLogprob;
use super::messages::{ContentPart, RequestMessage};
use super::{Fields, GenerationFields, Protocol};

fn list(items: RefOr<Schema>) -> RefOr<Schema> {
    ArrayBuilder::new().items(items).into()
}

fn null_or(forms: impl IntoIterator<Item = RefOr<Schema>>) -> RefOr<Schema> {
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

/// One object, with the route's own fields and then the shared ones.
impl<P: Protocol> PartialSchema for Fields<P> {
    fn schema() -> RefOr<Schema> {
        let mut all = Object::new();
        for part in [P::schema(), GenerationFields::schema()] {
            if let RefOr::T(Schema::Object(part)) = part {
                all.properties.extend(part.properties);
            }
        }
        all.into()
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
