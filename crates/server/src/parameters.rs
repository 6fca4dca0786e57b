//! From a request body to wire types, with errors that name the field.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use axum::http::StatusCode;
use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use crate::error::{ApiError, Fault, Step};
use crate::json::{self, AsJson};

/// Parsed, even `[1]` takes hundreds of bytes, so the size of a body alone is a poor bound.
const MAX_CONTAINERS: usize = 250_000;
const MAX_IGNORED_NAMES: usize = 256;
const MAX_NAME_CHARACTERS: usize = 64;

/// The fields of a request body that are not null.
pub type Parameters = Map<String, Value>;

/// serde_json refuses more than 127 levels of nesting, which bounds all later recursion.
pub fn parse(body: &[u8]) -> Result<Parameters, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if count_containers(body) > MAX_CONTAINERS {
        let message = format!("The request has more than {MAX_CONTAINERS} JSON lists and objects.");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    let problem = match serde_json::from_slice(body) {
        Ok(Value::Object(mut parameters)) => {
            parameters.retain(|_, value| !value.is_null());
            return Ok(parameters);
        }
        Ok(_) => "The request body must be a JSON object.".into(),
        Err(error) => format!("The request body is not valid JSON: {error}."),
    };
    Err(ApiError::new(StatusCode::BAD_REQUEST, problem))
}

fn count_containers(json: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut count) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// Reads the fields that `T` declares.
pub fn read<T: DeserializeOwned>(parameters: &Parameters) -> Result<T, ApiError> {
    read_within(&[], parameters)
}

/// Reads the list in `field` a second time, for a caller that also keeps it as it was written.
pub fn read_list<T: DeserializeOwned>(field: &str, items: &[Value]) -> Result<Vec<T>, ApiError> {
    read_within(&[field], items)
}

/// Reads a value that stands at `path` in the request.
pub fn read_within<T: DeserializeOwned>(path: &[&str], value: impl AsJson) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value.as_json()).map_err(|error| {
        let steps = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Index(*index)),
            // Some keys are the client's own, and of any length.
            Segment::Map { key } => {
                Some(Step::Key(key.chars().take(MAX_NAME_CHARACTERS).collect()))
            }
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        let path = path.iter().copied().map(Step::from).chain(steps);
        let problem = error.inner().to_string();
        if let Some(name) = problem.strip_prefix("missing field `") {
            return ApiError::missing(path.chain([name.trim_end_matches('`').into()]));
        }
        let mistyped = problem.starts_with("invalid type");
        let fault = if mistyped { Fault::TypeError } else { Fault::ValueError };
        ApiError::field(path, fault, json::in_plain_words(&problem))
    })
}

/// The names of the fields that the struct `T` declares, which serde tells its deserializer.
pub fn declared<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Probe<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("a probe holds no data"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    let _always_an_error = T::deserialize(Probe(&mut fields));
    fields
}

/// The names of fields that were ignored, so that each is logged once.
#[derive(Default)]
pub struct IgnoredNames(Mutex<HashSet<String>>);

impl IgnoredNames {
    pub fn log(&self, name: &str) {
        if let Some(name) = self.first_sight(name) {
            tracing::warn!("ignoring the request field {name:?}");
        }
    }

    fn first_sight(&self, name: &str) -> Option<String> {
        let name: String = name.chars().take(MAX_NAME_CHARACTERS).collect();
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (seen.len() < MAX_IGNORED_NAMES && seen.insert(name.clone())).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_names_are_reported_once_and_within_bounds() {
        let names = IgnoredNames::default();
        assert_eq!(names.first_sight("colour").as_deref(), Some("colour"));
        assert_eq!(names.first_sight("colour"), None);
        assert_eq!(names.first_sight(&"x".repeat(1000)), Some("x".repeat(MAX_NAME_CHARACTERS)));
        let reported = (0..1000).filter_map(|number| names.first_sight(&number.to_string()));
        assert_eq!(reported.count(), MAX_IGNORED_NAMES - 2);
    }
}
