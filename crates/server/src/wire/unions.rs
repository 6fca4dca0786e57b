//! Fields with several forms. Unlike `#[serde(untagged)]`, these say where and why a value is wrong.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Unexpected, Visitor};
use serde_json::{Map, Value};

use crate::json;

pub enum TextOrList<T> {
    Text(String),
    List(Vec<T>),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOrList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Forms<T> {
            type Value = TextOrList<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string or a list")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOrList::Text(text.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(TextOrList::List)
            }
        }

        deserializer.deserialize_any(Forms(PhantomData))
    }
}

/// An item of a list that holds either token ids or something else.
pub enum IdOr<T> {
    Id(u32),
    /// Boxed to keep long lists of ids small.
    Other(Box<T>),
}

/// Such a list, when all its items are of one kind.
pub enum IdsOr<T> {
    Ids(Vec<u32>),
    Others(Vec<T>),
}

impl<T> IdsOr<T> {
    /// `None` for a mixed list.
    pub fn sort(items: Vec<IdOr<T>>) -> Option<Self> {
        let (mut ids, mut others) = (Vec::new(), Vec::new());
        for item in items {
            match item {
                IdOr::Id(id) => ids.push(id),
                IdOr::Other(other) => others.push(*other),
            }
        }
        if others.is_empty() {
            Some(Self::Ids(ids))
        } else {
            ids.is_empty().then_some(Self::Others(others))
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for IdOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Forms<T> {
            type Value = IdOr<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a token id, a prompt or a message")
            }

            fn visit_u64<E: Error>(self, id: u64) -> Result<Self::Value, E> {
                let too_large = |_| E::invalid_value(Unexpected::Unsigned(id), &"a token id");
                u32::try_from(id).map(IdOr::Id).map_err(too_large)
            }

            fn visit_i64<E: Error>(self, id: i64) -> Result<Self::Value, E> {
                let negative = |_| E::invalid_value(Unexpected::Signed(id), &"a token id");
                self.visit_u64(u64::try_from(id).map_err(negative)?)
            }

            fn visit_f64<E: Error>(self, id: f64) -> Result<Self::Value, E> {
                let fraction = || E::invalid_type(Unexpected::Float(id), &"a token id");
                self.visit_i64(json::whole(id).ok_or_else(fraction)?)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                Box::deserialize(StrDeserializer::new(text)).map(IdOr::Other)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Box::deserialize(SeqAccessDeserializer::new(items)).map(IdOr::Other)
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(fields)).map(IdOr::Other)
            }
        }

        deserializer.deserialize_any(Forms(PhantomData))
    }
}

pub enum TextOrObject {
    Text(String),
    Object(Map<String, Value>),
}

impl<'de> Deserialize<'de> for TextOrObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self::Text(text)),
            Value::Object(fields) => Ok(Self::Object(fields)),
            _ => Err(Error::custom("invalid type: expected a string or an object")),
        }
    }
}

/// A struct that must be written as an object. Left alone, serde also takes a list of its values.
pub struct AsObject<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AsObject<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Form<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Form<T> {
            type Value = AsObject<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields)).map(AsObject)
            }
        }

        deserializer.deserialize_any(Form(PhantomData))
    }
}
