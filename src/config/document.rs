//! TOML, YAML and JSON, all read into one kind of tree.

use std::fmt;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::text_file;

const MAX_DEPTH: usize = 32;

/// Errors give a line's number and never its text, which may hold a key.
pub fn read(path: &Path) -> Result<Value> {
    let text = text_file::read(path)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    parse(&text, &extension).map_err(|error| match likely_cause(&text, &extension) {
        Some((line, cause)) => anyhow!("{error}. Line {line} {cause}"),
        None => error,
    })
}

/// What pasting leaves behind, which the parsers' own messages do not name.
fn likely_cause(text: &str, extension: &str) -> Option<(usize, &'static str)> {
    (1..).zip(text.lines().map(|line| line.trim_start_matches([' ', '\t']))).find_map(
        |(at, line)| {
            let cause = if line.starts_with("```") {
                "is a Markdown fence. Remove it"
            } else if line.contains('\u{a0}') {
                "has a no-break space. Replace it with a plain one"
            } else if line.starts_with("//") || (extension == "json" && line.starts_with('#')) {
                "is a comment. Only TOML and YAML have them, after a #"
            } else {
                return None;
            };
            Some((at, cause))
        },
    )
}

fn parse(text: &str, extension: &str) -> Result<Value> {
    let Tree(tree) = match extension {
        "toml" => toml::from_str(text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = before.split(|&byte| byte == b'\n').count();
            anyhow!("{} at line {line}", error.message())
        })?,
        "yaml" | "yml" => yaml(text)?,
        // llama-cpp-python reads JSON under any name.
        _ if extension == "json" || text.trim_start().starts_with('{') => {
            serde_json::from_str(text)?
        }
        _ => bail!("its name must end in .toml, .yaml, .yml or .json"),
    };
    Ok(tree)
}

fn yaml(text: &str) -> Result<Tree> {
    // Otherwise `no` would be false, `007` would be 7 and `!x` null, even where text is wanted.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        local_tags_as_maps: true,
        with_snippet: false,
    };
    let Tree(tree) = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        anyhow!(error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
    })?;
    // A key that starts with `#` or `&` reads as null, which would leave the server open.
    for name in ["api_key", "api-key"] {
        let mut values = text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let says_null = |value: &str| matches!(value.split_whitespace().next(), Some("null" | "~"));
        ensure!(
            tree.get(name) != Some(&Value::Null) || values.any(says_null),
            "{name} has no value. Put the key in quotes, or leave the setting out"
        );
    }
    Ok(Tree(tree))
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Unlike a plain [`Value`], it refuses a repeated key and does not turn NaN into null.
struct Tree(Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The parsers have higher limits of their own, which protect the stack.
        let value = deserializer.deserialize_any(Builder)?;
        if depth(&value) > MAX_DEPTH {
            return Err(Error::custom(format!("values are nested over {MAX_DEPTH} deep")));
        }
        Ok(Self(value))
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a number, a boolean, a list or a table")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    // Serde's own errors for these two would quote the number, which may be a key.
    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(if value.is_finite() { value.into() } else { value.to_string().into() })
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.map(|item| item.map(|Tree(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if map.contains_key(&key) {
                return Err(Error::custom(format!("duplicate key `{key}`")));
            }
            map.insert(key, entries.next_value::<Tree>()?.0);
        }
        Ok(map.into())
    }
}
