//! `oneOf` means the same as `anyOf` when no value can match two options.

use serde_json::{Map, Value};

use super::reference::resolve;
use super::{Place, Walk, list};
use crate::error::{Result, at_most};

const MAX_COMPARISONS: usize = 1_000_000;

/// How far to look through references and into properties.
const MAX_STEPS: usize = 4;

impl<'a> Walk<'a> {
    pub(super) fn check_exclusive(
        &mut self,
        parent: &Map<String, Value>,
        place: Place,
    ) -> Result<()> {
        let options = parent["oneOf"].as_array().map_or(&[][..], Vec::as_slice);
        let are_objects = parent.get("type").is_some_and(|name| name == "object");
        for (index, a) in options.iter().enumerate() {
            for b in &options[..index] {
                let problem = "cannot be enforced unless its options differ in type, in constants \
                    or in a required constant property; use anyOf";
                place.require(self.exclude(a, b, are_objects, MAX_STEPS)?, problem)?;
            }
        }
        Ok(())
    }

    /// Whether it is plain that no value matches both.
    fn exclude(&mut self, a: &Value, b: &Value, are_objects: bool, steps: usize) -> Result<bool> {
        let (a, b) = (self.follow(a), self.follow(b));
        let (a_values, b_values) = (constants(a), constants(b));
        let (a_types, b_types) = (types(a), types(b));
        let required = || [a, b].into_iter().flat_map(|schema| list(&schema["required"]));
        self.budget.comparisons += (1 + a_values.len()) * (1 + b_values.len()) + required().count();
        at_most(self.budget.comparisons, MAX_COMPARISONS, "comparisons between oneOf's options")?;
        if a_types & b_types == 0 {
            return Ok(true);
        }
        if !a_values.is_empty() && !b_values.is_empty() {
            return Ok(a_values.iter().all(|a| b_values.iter().all(|b| differ(a, b))));
        }
        if steps > 0 && (are_objects || a_types & b_types == type_bit("object")) {
            for name in required().filter_map(Value::as_str) {
                let is_required =
                    |schema: &Value| list(&schema["required"]).iter().any(|key| key == name);
                let forbids = |schema: &Value| {
                    schema["additionalProperties"] == false
                        && schema["properties"].get(name).is_none()
                        && schema.get("patternProperties").is_none()
                };
                let (in_a, in_b) = (&a["properties"][name], &b["properties"][name]);
                if forbids(a) && is_required(b)
                    || forbids(b) && is_required(a)
                    || self.exclude(in_a, in_b, false, steps - 1)?
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn follow<'b>(&self, mut schema: &'b Value) -> &'b Value
    where
        'a: 'b,
    {
        for _ in 0..MAX_STEPS {
            let Ok((_, target)) = resolve(self.root, &schema["$ref"]) else { break };
            schema = target;
        }
        schema
    }
}

fn constants(schema: &Value) -> &[Value] {
    schema.get("const").map_or_else(|| list(&schema["enum"]), std::slice::from_ref)
}

/// Errs towards no, since `1` and `1.0` are the same value, inside arrays and objects too.
fn differ(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() != b.as_f64(),
        (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => false,
        _ => a != b,
    }
}

/// One bit for each type that a matching value may have.
fn types(schema: &Value) -> u8 {
    let of_value = |value: &Value| match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let union = |names: &mut dyn Iterator<Item = &str>| {
        names.map(type_bit).reduce(|a, b| a | b).unwrap_or(u8::MAX)
    };
    union(&mut list(&schema["type"]).iter().filter_map(Value::as_str))
        & union(&mut constants(schema).iter().map(of_value))
}

/// Zero for a name that is no type.
pub fn type_bit(name: &str) -> u8 {
    match name {
        "null" => 1,
        "boolean" => 2,
        "number" | "integer" => 4,
        "string" => 8,
        "array" => 16,
        "object" => 32,
        _ => 0,
    }
}
