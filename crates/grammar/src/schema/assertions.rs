//! The keywords that hold no schema to enforce.

use serde_json::{Map, Value, json};

use super::keywords::MAX_PROPERTIES;
use super::one_of::type_bit;
use super::size::Size;
use super::{MAX_MERGED_NODES, MAX_NODES, Place, Walk, list};
use crate::error::{Result, at_most};
use crate::limits::MAX_COUNT;

const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];

/// An upper bound beyond this is lowered to it, since no reply is that long.
const MAX_UPPER_BOUND: u64 = 1 << 30;

/// llguidance turns a bound's whole part into an `i64`, and finds remainders in 32 bits.
const MAX_MAGNITUDE: f64 = 9e18;
const MAX_STEP_DIGITS: usize = 6;

/// Each decimal place of a bound is a level of nesting in its pattern.
const MIN_MAGNITUDE: f64 = 1e-30;

/// A pattern or format is compiled again for each use, which costs as much as this many schemas.
const PATTERN_NODES: usize = 20;

/// Counting optional properties takes a copy of the object for each.
const MAX_COUNTED_PROPERTIES: usize = 64;

impl Walk<'_> {
    /// Returns the value to keep, or `None` if the keyword asks for nothing.
    pub(super) fn assertion(
        &mut self,
        schema: &Map<String, Value>,
        place: Place,
        own: &mut Size,
    ) -> Result<Option<Value>> {
        let value = &schema[place.keyword];
        match place.keyword {
            "type" => {
                let names = list(value);
                let is_type = |name: &Value| name.as_str().is_some_and(|name| type_bit(name) != 0);
                let is_new = |index: usize| !names[..index].contains(&names[index]);
                let valid =
                    !names.is_empty() && names.iter().all(is_type) && (0..names.len()).all(is_new);
                place.require(valid, "must name one or more JSON types, each once")?;
            }
            "required" => {
                let names = value.as_array().filter(|names| names.iter().all(Value::is_string));
                let names = names.ok_or_else(|| place.error("must be an array of strings"))?;
                at_most(names.len(), MAX_PROPERTIES, "properties in an object")?;
                let size = |name: &Value| Size::of_text(name.as_str().map_or(0, str::len));
                own.add_members(&names.iter().map(size).collect::<Vec<_>>());
            }
            "minLength" | "minItems" | "minProperties" | "maxLength" | "maxItems"
            | "maxProperties" => {
                let count = value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
                let count = count.ok_or_else(|| place.error("must be a whole number"))? as u64;
                if place.keyword.starts_with("min") && count > MAX_COUNT as u64 {
                    return Err(place.error(format!("may be at most {MAX_COUNT}")));
                }
                if place.keyword.ends_with("Properties") {
                    check_property_count(schema, count as usize, place)?;
                }
                return Ok(Some(count.min(MAX_UPPER_BOUND).into()));
            }
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => {}
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                let bound = value.as_f64().ok_or_else(|| place.error("must be a number"))?;
                let is_tiny = bound != 0.0 && bound.abs() < MIN_MAGNITUDE;
                place.require(!is_tiny, "cannot be enforced between 0 and 1e-30")?;
                if bound.abs() > MAX_MAGNITUDE {
                    // Schemas often give the limits of a machine type. Those can be narrowed.
                    let can_narrow = place.keyword.ends_with("inimum") == (bound < 0.0);
                    place.require(can_narrow, "cannot be enforced beyond 9e18")?;
                    return Ok(Some(MAX_MAGNITUDE.copysign(bound).into()));
                }
            }
            "multipleOf" => {
                let step = value.as_f64().filter(|step| *step > 0.0);
                let step = step.ok_or_else(|| place.error("must be a number above 0"))?;
                let digits = step.to_string().replace('.', "").len();
                place.require(
                    digits <= MAX_STEP_DIGITS,
                    "cannot be enforced with more than 6 digits",
                )?;
            }
            "pattern" => {
                let pattern = value.as_str().ok_or_else(|| place.error("must be a string"))?;
                self.check_pattern(pattern, place)?;
                self.count_pattern(schema, own)?;
                own.add(Size::of_text(pattern.len() * 64));
            }
            "format" if FORMATS.iter().any(|format| value == format) => {
                self.count_pattern(schema, own)?
            }
            "uniqueItems" if value == false => return Ok(None),
            "propertyNames" if *value == json!({"type": "string"}) => return Ok(None),
            "propertyNames" | "unevaluatedProperties" | "unevaluatedItems"
                if value == true || *value == json!({}) =>
            {
                return Ok(None);
            }
            "uniqueItems"
            | "propertyNames"
            | "unevaluatedProperties"
            | "unevaluatedItems"
            | "not"
            | "if"
            | "contains"
            | "dependencies"
            | "dependentRequired"
            | "dependentSchemas"
            | "$dynamicRef"
            | "$recursiveRef" => return Err(place.error("cannot be enforced")),
            _ => return Ok(None),
        }
        Ok(Some(value.clone()))
    }

    fn count_pattern(&mut self, schema: &Map<String, Value>, own: &mut Size) -> Result<()> {
        own.nodes = own.nodes.saturating_add(PATTERN_NODES * MAX_MERGED_NODES / MAX_NODES);
        // With a length, llguidance also searches for a text that has both.
        let has_length = schema.contains_key("minLength") || schema.contains_key("maxLength");
        self.count_nodes(if has_length { 3 * PATTERN_NODES } else { PATTERN_NODES })
    }
}

/// A grammar can count keys only where it need not remember which ones it has seen.
fn check_property_count(schema: &Map<String, Value>, count: usize, place: Place) -> Result<()> {
    let required = schema.get("required").map_or(&[][..], list);
    let declared =
        schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    let optional = declared.filter(|key| !required.iter().any(|name| name == *key)).count();
    let is_closed = schema.get("additionalProperties") == Some(&Value::Bool(false))
        && !schema.contains_key("patternProperties");
    let can_pick_one = is_closed && optional <= MAX_COUNTED_PROPERTIES;
    let beyond_required = count.saturating_sub(required.len());
    let enforceable = match (place.keyword, beyond_required) {
        ("minProperties", 0) => true,
        (_, 1) => optional == 0 || can_pick_one,
        ("maxProperties", _) => optional == 0,
        _ => false,
    };
    place.require(enforceable, "cannot be enforced with these properties")
}
