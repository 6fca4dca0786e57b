//! A schema as a list of plain shapes, each of one type, for the syntaxes that are not JSON.

use serde_json::{Map, Value, json};
use tokenmill_grammar::{GrammarError, Unenforceable, list};

/// The keywords for a value of one `type`, with no `allOf`, `anyOf` or `$ref` beside them, and
/// with `const` as an `enum`.
pub type Shape = Map<String, Value>;

pub type Result<T> = std::result::Result<T, GrammarError>;

const TYPES: [&str; 6] = ["string", "number", "boolean", "null", "array", "object"];

/// Schemas visited and shapes merged for one tool.
const MAX_STEPS: usize = 100_000;

/// Applicators in a row that apply to the same value.
const MAX_DEPTH: usize = 100;

/// Reads the schemas inside one result of [`tokenmill_grammar::enforceable`].
pub struct Shapes<'a> {
    document: &'a Value,
    unenforceable: Unenforceable,
    steps: usize,
}

impl<'a> Shapes<'a> {
    pub fn new(document: &'a Value, unenforceable: Unenforceable) -> Self {
        Self { document, unenforceable, steps: 0 }
    }

    /// A value matches `schema` if it has one of these.
    pub fn of(&mut self, schema: &Value, path: &str) -> Result<Vec<Shape>> {
        self.expand(schema, path, 0)
    }

    /// `schema` with the definitions that it needs to stand alone.
    pub fn detach(&self, schema: &Value) -> Value {
        match schema.to_string().contains("\"$ref\"") {
            true => json!({"allOf": [schema], "$defs": self.document["$defs"]}),
            false => schema.clone(),
        }
    }

    /// Leaves `keyword` out, if the tool allows that.
    pub fn give_up(&self, keyword: &str, path: &str) -> Result<()> {
        match self.unenforceable {
            Unenforceable::Drop => Ok(()),
            Unenforceable::Refuse => Err(GrammarError::Keyword {
                keyword: keyword.into(),
                path: path.into(),
                problem: "cannot be enforced in this model's syntax for calls".into(),
            }),
        }
    }

    fn step(&mut self) -> Result<()> {
        self.steps += 1;
        let limit = GrammarError::TooLarge { limit: MAX_STEPS, what: "alternatives in a tool" };
        if self.steps > MAX_STEPS { Err(limit) } else { Ok(()) }
    }

    fn expand(&mut self, schema: &Value, path: &str, depth: usize) -> Result<Vec<Shape>> {
        self.step()?;
        if depth > MAX_DEPTH {
            let what = "levels of allOf, anyOf and $ref for one value";
            return Err(GrammarError::TooDeep { limit: MAX_DEPTH, what });
        }
        if schema == false {
            return Ok(Vec::new());
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let target = self.document.pointer(&reference[1..]).unwrap_or(&Value::Bool(true));
            return self.expand(target, path, depth + 1);
        }
        if let Some(options) = schema["anyOf"].as_array() {
            let shapes = options.iter().map(|option| self.expand(option, path, depth + 1));
            return Ok(shapes.collect::<Result<Vec<_>>>()?.concat());
        }
        let mut shapes = own_shapes(schema);
        for part in list(&schema["allOf"]) {
            let mut merged = Vec::new();
            let others = self.expand(part, path, depth + 1)?;
            for (a, b) in shapes.iter().flat_map(|a| others.iter().map(move |b| (a, b))) {
                merged.extend(self.merge(a, b, path)?);
            }
            shapes = merged;
        }
        Ok(shapes)
    }

    fn merge(&mut self, a: &Shape, b: &Shape, path: &str) -> Result<Option<Shape>> {
        self.step()?;
        let name = match (type_of(a), type_of(b)) {
            ("number", "integer") | ("integer", "number") => "integer",
            (a, b) if a == b => a,
            _ => return Ok(None),
        };
        let mut merged = a.clone();
        for (keyword, theirs) in b {
            let ours = merged.entry(keyword).or_insert_with(|| theirs.clone());
            let is_greater = theirs.as_f64() > ours.as_f64();
            match keyword.as_str() {
                _ if ours == theirs => {}
                "type" | "properties" => {}
                "enum" => {
                    *ours =
                        list(ours).iter().filter(|it| list(theirs).contains(it)).cloned().collect()
                }
                "required" => *ours = [list(ours), list(theirs)].concat().into(),
                "items" | "additionalProperties" => *ours = both(ours, theirs),
                _ if keyword.starts_with("min") || keyword.starts_with("max") => {
                    if is_greater == keyword.starts_with("min") {
                        *ours = theirs.clone();
                    }
                }
                _ => self.give_up(keyword, path)?,
            }
        }
        let covers_tuple =
            |a: &Shape, b: &Shape| a.contains_key("prefixItems") && b.contains_key("items");
        if covers_tuple(a, b) || covers_tuple(b, a) {
            self.give_up("prefixItems", path)?;
        }
        if merged.contains_key("properties") {
            let keys = [a, b].into_iter().flat_map(properties).map(|(key, _)| key);
            let members = keys.map(|key| (key.clone(), both(member(a, key), member(b, key))));
            merged.insert("properties".into(), members.collect::<Map<_, _>>().into());
        }
        Ok(with_type(merged, name))
    }
}

fn own_shapes(schema: &Value) -> Vec<Shape> {
    let mut keywords = schema.as_object().cloned().unwrap_or_default();
    keywords.retain(|keyword, _| keyword != "allOf" && keyword != "$defs");
    if let Some(value) = keywords.shift_remove("const") {
        keywords.insert("enum".into(), json!([value]));
    }
    let named: Vec<_> = list(&schema["type"]).iter().filter_map(Value::as_str).collect();
    let names = if named.is_empty() { &TYPES[..] } else { &named };
    names.iter().filter_map(|name| with_type(keywords.clone(), name)).collect()
}

/// `None` if the shape lists values, and none is of that type.
fn with_type(mut shape: Shape, name: &str) -> Option<Shape> {
    shape.insert("type".into(), name.into());
    let Some(Value::Array(values)) = shape.get_mut("enum") else { return Some(shape) };
    values.retain(|value| match name {
        "string" => value.is_string(),
        "number" => value.is_number(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "boolean" => value.is_boolean(),
        "null" => value.is_null(),
        "array" => value.is_array(),
        _ => value.is_object(),
    });
    (!values.is_empty()).then_some(shape)
}

fn both(a: &Value, b: &Value) -> Value {
    match (a, b) {
        (Value::Bool(true), other) | (other, Value::Bool(true)) => other.clone(),
        _ if a == b => a.clone(),
        _ => json!({"allOf": [a, b]}),
    }
}

pub fn type_of(shape: &Shape) -> &str {
    shape["type"].as_str().unwrap_or_default()
}

pub fn properties(shape: &Shape) -> impl Iterator<Item = (&String, &Value)> {
    shape.get("properties").and_then(Value::as_object).into_iter().flatten()
}

/// The schema for the keys that an object does not declare.
pub fn filler(shape: &Shape) -> &Value {
    shape.get("additionalProperties").unwrap_or(&Value::Bool(true))
}

pub fn member<'a>(shape: &'a Shape, key: &str) -> &'a Value {
    shape.get("properties").and_then(|properties| properties.get(key)).unwrap_or(filler(shape))
}

/// The schema that only `value` matches, with one level of it written out and held to the rest of
/// `shape`. It is `false` if the value has the wrong size or lacks a key.
pub fn only(value: &Value, shape: &Shape) -> Value {
    let constant = |value, schema| both(&json!({"const": value}), schema);
    let listed = |keyword| shape.get(keyword).map_or(&[][..], list);
    let allows = |len, min, max| {
        (count(shape, min).unwrap_or(0)..=count(shape, max).unwrap_or(len)).contains(&len)
    };
    match value {
        Value::Array(items) if allows(items.len(), "minItems", "maxItems") => {
            let rest = std::iter::repeat(shape.get("items").unwrap_or(&Value::Bool(true)));
            let pairs = items.iter().zip(listed("prefixItems").iter().chain(rest));
            let items = Vec::from_iter(pairs.map(|(item, schema)| constant(item, schema)));
            json!({"type": "array", "minItems": items.len(), "prefixItems": items, "items": false})
        }
        Value::Object(members)
            if allows(members.len(), "minProperties", "maxProperties")
                && listed("required")
                    .iter()
                    .filter_map(Value::as_str)
                    .all(|key| members.contains_key(key)) =>
        {
            let schemas =
                members.iter().map(|(key, it)| (key.clone(), constant(it, member(shape, key))));
            json!({
                "type": "object", "additionalProperties": false,
                "properties": Map::from_iter(schemas), "required": Vec::from_iter(members.keys()),
            })
        }
        _ => false.into(),
    }
}

/// A count such as `maxLength`, lowered to the most that a grammar can count.
pub fn count(shape: &Shape, keyword: &str) -> Option<usize> {
    Some(shape.get(keyword)?.as_u64()?.min(1_000_000) as usize)
}

/// Whether every value of the shape's type matches.
pub fn is_plain(shape: &Shape) -> bool {
    let limits: &[&str] = match type_of(shape) {
        "string" => &["minLength", "maxLength", "pattern", "format"],
        "number" | "integer" => {
            &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]
        }
        "array" => &["items", "prefixItems", "minItems", "maxItems"],
        "object" => &[
            "properties",
            "required",
            "additionalProperties",
            "patternProperties",
            "minProperties",
            "maxProperties",
        ],
        _ => &[],
    };
    !limits.iter().chain(&["enum"]).any(|keyword| shape.contains_key(*keyword))
}
