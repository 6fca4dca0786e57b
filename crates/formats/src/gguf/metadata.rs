//! The key-value section of a GGUF file.

use std::collections::BTreeMap;

use crate::error::{FormatError, Result};

/// A metadata value. Numbers are widened, because writers disagree on their widths.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Uint(u64),
    Int(i64),
    Float(f64),
    Bool(bool),
    String(String),
    Uints(Vec<u64>),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Bools(Vec<bool>),
    Strings(Vec<String>),
}

impl Value {
    fn describe(&self) -> String {
        match self {
            Self::Uint(number) => format!("the integer {number}"),
            Self::Int(number) => format!("the integer {number}"),
            Self::Float(number) => format!("the float {number}"),
            Self::Bool(flag) => format!("the boolean {flag}"),
            Self::String(_) => "a string".into(),
            Self::Uints(_) => "an array of unsigned integers".into(),
            Self::Ints(_) => "an array of integers".into(),
            Self::Floats(_) => "an array of floats".into(),
            Self::Bools(_) => "an array of booleans".into(),
            Self::Strings(_) => "an array of strings".into(),
        }
    }
}

/// Each typed getter returns `None` for an absent key, and an error for a value of another type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(pub(super) BTreeMap<String, Value>);

impl Metadata {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// Sets or replaces a value in memory. The file is not written.
    pub fn insert(&mut self, key: impl Into<String>, value: Value) {
        self.0.insert(key.into(), value);
    }

    /// Every entry, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn string(&self, key: &str) -> Result<Option<&str>> {
        self.typed(key, "a string", |value| match value {
            Value::String(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// Accepts any integer that is not negative.
    pub fn uint(&self, key: &str) -> Result<Option<u64>> {
        self.typed(key, "an integer that is not negative", |value| match *value {
            Value::Uint(number) => Some(number),
            Value::Int(number) => number.try_into().ok(),
            _ => None,
        })
    }

    /// Accepts integers too.
    pub fn float(&self, key: &str) -> Result<Option<f64>> {
        self.typed(key, "a number", |value| match *value {
            Value::Float(number) => Some(number),
            Value::Uint(number) => Some(number as f64),
            Value::Int(number) => Some(number as f64),
            _ => None,
        })
    }

    pub fn bool(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "a boolean", |value| match *value {
            Value::Bool(flag) => Some(flag),
            _ => None,
        })
    }

    pub fn strings(&self, key: &str) -> Result<Option<&[String]>> {
        self.typed(key, "an array of strings", |value| match value {
            Value::Strings(texts) => Some(texts.as_slice()),
            _ => None,
        })
    }

    pub fn ints(&self, key: &str) -> Result<Option<Vec<i64>>> {
        self.typed(key, "an array of integers below 2^63", |value| match value {
            Value::Ints(numbers) => Some(numbers.clone()),
            Value::Uints(numbers) => numbers.iter().map(|&number| number.try_into().ok()).collect(),
            _ => None,
        })
    }

    pub fn floats(&self, key: &str) -> Result<Option<Vec<f32>>> {
        self.typed(key, "an array of floats", |value| match value {
            Value::Floats(numbers) => Some(numbers.iter().map(|&number| number as f32).collect()),
            _ => None,
        })
    }

    fn typed<'a, T>(
        &'a self,
        key: &str,
        expected: &'static str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let wrong =
            || FormatError::WrongValue { key: key.into(), expected, found: value.describe() };
        convert(value).map(Some).ok_or_else(wrong)
    }
}

impl<K: Into<String>> FromIterator<(K, Value)> for Metadata {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}
