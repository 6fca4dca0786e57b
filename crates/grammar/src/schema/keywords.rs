//! What becomes of each keyword: it is checked and kept, dropped as an annotation, or refused.

use serde_json::{Map, Value};

use super::size::Size;
use super::{Place, Walk};
use crate::error::{GrammarError, Result, at_most};

/// llguidance holds numbers as doubles.
const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;

/// llguidance's time is quadratic in each of these.
pub const MAX_PROPERTIES: usize = 500;
const MAX_PATTERN_PROPERTIES: usize = 16;

/// Paths are built for every schema, so long keys in them are cut.
const MAX_KEY_IN_PATH: usize = 64;

impl Walk<'_> {
    pub(super) fn keywords(
        &mut self,
        schema: &Map<String, Value>,
        path: &str,
    ) -> Result<(Value, Size)> {
        let mut kept = Map::new();
        // The schemas that llguidance merges with this one's own keywords.
        let (mut merged, mut parts) = (Vec::new(), Vec::new());
        let mut merge_first = false;
        let mut own = Size::LEAF;
        let mut dropped = Vec::new();
        for keyword in schema.keys() {
            let place = Place { keyword, path };
            let outcome = match keyword.as_str() {
                "$ref" | "allOf" | "anyOf" | "oneOf" | "const" | "enum" => {
                    self.applicator(schema, place).map(|(part, size)| {
                        merge_first |= !kept.contains_key("properties");
                        merged.push(part);
                        parts.push(size);
                    })
                }
                _ => self.own_keyword(schema, place, &mut kept, &mut own),
            };
            match outcome {
                Err(GrammarError::Keyword { .. }) if self.loosens() => dropped.push(keyword),
                outcome => outcome?,
            }
        }
        // What a dropped keyword covered must not fall to the one that covers the rest.
        for keyword in dropped {
            match keyword.as_str() {
                "properties" | "patternProperties" => {
                    kept.insert("additionalProperties".into(), true.into())
                }
                "prefixItems" => kept.shift_remove("items"),
                _ => None,
            };
        }
        self.check_string(&mut kept, path)?;
        let declares = |keyword| {
            kept.get(keyword).and_then(Value::as_object).is_some_and(|map| !map.is_empty())
        };
        self.escapes.has_open_object |= (declares("properties") || declares("patternProperties"))
            && kept.get("additionalProperties") != Some(&Value::Bool(false));
        if !kept.is_empty() {
            parts.push(own);
        }
        let size = self.merge(&parts)?;
        if !merged.is_empty() {
            // Where this goes decides whose properties come first.
            let index = if merge_first { 0 } else { kept.len() };
            kept.shift_insert(index, "allOf".into(), merged.into());
        }
        Ok((kept.into(), size))
    }

    fn own_keyword(
        &mut self,
        schema: &Map<String, Value>,
        place: Place,
        kept: &mut Map<String, Value>,
        own: &mut Size,
    ) -> Result<()> {
        let (keyword, value) = (place.keyword, &schema[place.keyword]);
        let is_tuple = schema.get("items").is_some_and(Value::is_array);
        let (name, value) = match keyword {
            "properties" | "patternProperties" => (keyword, self.properties(value, place, own)?),
            "prefixItems" | "items" if is_tuple || keyword == "prefixItems" => {
                place.require(!kept.contains_key("prefixItems"), "repeats the list of items")?;
                let (items, sizes) = self.schemas(value, place)?;
                own.add_members(&sizes);
                ("prefixItems", items)
            }
            "additionalItems" if !is_tuple => return Ok(()),
            "items" | "additionalItems" | "additionalProperties" => {
                let (filler, size) = self.schema(value, &place.inner_path())?;
                own.add_filler(size);
                (if keyword == "additionalItems" { "items" } else { keyword }, filler)
            }
            _ => match self.assertion(schema, place, own)? {
                Some(value) => (keyword, value),
                None => return Ok(()),
            },
        };
        kept.insert(name.to_owned(), value);
        Ok(())
    }

    /// One keyword that applies other schemas to the same value, as a schema of its own.
    fn applicator(&mut self, schema: &Map<String, Value>, place: Place) -> Result<(Value, Size)> {
        let value = &schema[place.keyword];
        let (name, value, size) = match place.keyword {
            "$ref" => {
                let (reference, size) = self.reference(value, place)?;
                ("$ref", reference, size)
            }
            "const" => ("const", value.clone(), self.constant(value, place)?),
            "enum" => {
                let values = value.as_array().filter(|values| !values.is_empty());
                let values = values.ok_or_else(|| place.error("must be a non-empty array"))?;
                let sizes: Result<Vec<_>> =
                    values.iter().map(|value| self.constant(value, place)).collect();
                ("enum", value.clone(), Size::any_of(&sizes?))
            }
            "allOf" => {
                let (parts, sizes) = self.schemas(value, place)?;
                ("allOf", parts, self.merge(&sizes)?)
            }
            _ => {
                let (options, sizes) = self.schemas(value, place)?;
                place.require(!sizes.is_empty(), "must not be empty")?;
                if place.keyword == "oneOf" && !self.loosens() {
                    self.check_exclusive(schema, place)?;
                }
                ("anyOf", options, Size::any_of(&sizes))
            }
        };
        Ok((Map::from_iter([(name.to_owned(), value)]).into(), size))
    }

    fn schemas(&mut self, schemas: &Value, place: Place) -> Result<(Value, Vec<Size>)> {
        let schemas = schemas.as_array().ok_or_else(|| place.error("must be an array"))?;
        let path = place.inner_path();
        let rewrite = |(index, schema)| self.schema(schema, &format!("{path}/{index}"));
        let (schemas, sizes): (Vec<_>, _) =
            schemas.iter().enumerate().map(rewrite).collect::<Result<_>>()?;
        Ok((schemas.into(), sizes))
    }

    fn properties(&mut self, properties: &Value, place: Place, own: &mut Size) -> Result<Value> {
        let properties = properties.as_object().ok_or_else(|| place.error("must be an object"))?;
        at_most(properties.len(), MAX_PROPERTIES, "properties in an object")?;
        let (mut kept, mut sizes) = (Map::new(), Vec::new());
        for (key, schema) in properties {
            let segment: String = key.chars().take(MAX_KEY_IN_PATH).collect();
            let segment = segment.replace('~', "~0").replace('/', "~1");
            let (schema, mut size) =
                self.schema(schema, &format!("{}/{segment}", place.inner_path()))?;
            size.add(Size::of_text(key.len()));
            if place.keyword == "patternProperties" {
                at_most(
                    properties.len(),
                    MAX_PATTERN_PROPERTIES,
                    "patternProperties in an object",
                )?;
                self.check_pattern(key, place)?;
                own.add_filler(size);
            }
            kept.insert(key.clone(), schema);
            sizes.push(size);
        }
        own.add_members(&sizes);
        Ok(kept.into())
    }

    fn constant(&mut self, value: &Value, place: Place) -> Result<Size> {
        self.count_nodes(1)?;
        let text = value.as_str().unwrap_or_default();
        self.escapes.note_text(text.as_bytes(), place);
        let mut size = Size::of_text(text.len());
        let members: Result<Vec<_>> = match value {
            Value::Array(items) => items.iter().map(|item| self.constant(item, place)).collect(),
            Value::Object(map) => {
                at_most(map.len(), MAX_PROPERTIES, "properties in an object")?;
                size = Size::of_text(map.keys().map(String::len).sum());
                map.values().map(|item| self.constant(item, place)).collect()
            }
            _ => {
                let is_exact = value.as_f64().is_none_or(|number| number.abs() < MAX_EXACT_INTEGER);
                place.require(is_exact, "cannot be enforced for numbers of 2^53 or more")?;
                Ok(Vec::new())
            }
        };
        size.add_members(&members?);
        Ok(size)
    }
}
