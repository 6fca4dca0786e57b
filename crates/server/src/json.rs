//! Reading parsed JSON as Python's servers do, and saying what is wrong with it in JSON's terms.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Map, Value};

/// Above this a float may not be the number that was written.
const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;

/// A deserializer for which `40.0` is a whole number. Where any JSON is taken, it stays `40.0`.
#[derive(Clone, Copy)]
pub enum Json<'a> {
    Value(&'a Value),
    Object(&'a Map<String, Value>),
    List(&'a [Value]),
}

pub trait AsJson {
    fn as_json(&self) -> Json<'_>;
}

impl AsJson for Value {
    fn as_json(&self) -> Json<'_> {
        Json::Value(self)
    }
}

impl AsJson for Map<String, Value> {
    fn as_json(&self) -> Json<'_> {
        Json::Object(self)
    }
}

impl AsJson for [Value] {
    fn as_json(&self) -> Json<'_> {
        Json::List(self)
    }
}

impl<T: AsJson + ?Sized> AsJson for &T {
    fn as_json(&self) -> Json<'_> {
        T::as_json(self)
    }
}

pub fn whole(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() <= MAX_EXACT_INTEGER).then_some(number as i64)
}

impl<'de> IntoDeserializer<'de, Error> for Json<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            if let Self::Value(value) = self
                && let Some(number) = value.as_f64().filter(|_| value.is_f64()).and_then(whole)
            {
                return visitor.visit_i64(number);
            }
            self.deserialize_any(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Json<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Value(Value::Object(fields)) => Self::Object(fields).deserialize_any(visitor),
            Self::Value(Value::Array(items)) => Self::List(items).deserialize_any(visitor),
            Self::Value(scalar) => scalar.deserialize_any(visitor),
            Self::Object(fields) => {
                let fields = fields.iter().map(|(name, value)| (name.as_str(), Self::Value(value)));
                MapDeserializer::new(fields).deserialize_any(visitor)
            }
            Self::List(items) => {
                SeqDeserializer::new(items.iter().map(Self::Value)).deserialize_any(visitor)
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Value(Value::Null) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self {
            Self::Value(value) => value.deserialize_enum(name, variants, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    integers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        bool f32 f64 char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map
        struct identifier
    }
}

/// Rewords serde's `invalid type: X, expected Y` and the like, which name Rust's types.
pub fn in_plain_words(problem: &str) -> String {
    let reworded = problem.rsplit_once(", expected ").and_then(|(start, expected)| {
        let is_mistyped = start.starts_with("invalid type: ");
        let prefixes = ["invalid type: ", "invalid value: ", "unknown variant "];
        let found = match prefixes.into_iter().find_map(|prefix| start.strip_prefix(prefix))? {
            "sequence" => "a list",
            "map" => "an object",
            "unit value" => "null",
            found => {
                let kinds = ["integer ", "floating point ", "boolean ", "string "];
                kinds.into_iter().find_map(|kind| found.strip_prefix(kind)).unwrap_or(found)
            }
        };
        let expected = match expected {
            "u8" => "a whole number from 0 to 255",
            "u16" => "a whole number from 0 to 65535",
            "u32" => "a whole number from 0 to 4294967295",
            "u64" | "usize" => "a whole number, 0 or more",
            "i8" | "i16" | "i32" | "i64" if is_mistyped => "a whole number",
            "i8" | "i16" | "i32" | "i64" => "a whole number nearer to 0",
            "f32" | "f64" => "a number",
            "a boolean" => "true or false",
            "a sequence" => "a list",
            "string or map" | "string only" | "variant identifier" => "a string",
            "map with a single key" => "a string",
            "a map" => "an object",
            rust if rust.starts_with("struct ") || rust.contains("enum ") => "an object",
            plain => plain,
        };
        Some(format!("must be {expected}, not {found}"))
    });
    reworded.unwrap_or_else(|| problem.into())
}
