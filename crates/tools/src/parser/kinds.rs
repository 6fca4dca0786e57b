//! The JSON types that a schema allows for an argument.

use serde_json::Value;

/// How many subschemas are looked at for one argument. This also ends a cycle of references.
const MAX_VISITS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const STRING: Self = Self(1);
    const INTEGER: Self = Self(2);
    const NUMBER: Self = Self(2 | 4);
    const BOOLEAN: Self = Self(8);
    const NULL: Self = Self(16);
    const ARRAY: Self = Self(32);
    const OBJECT: Self = Self(64);
    const ANY: Self = Self(127);

    pub fn of_argument(parameters: Option<&Value>, key: &str) -> Self {
        let Some(root) = parameters else { return Self::ANY };
        let kinds = Search { root, visits: 0 }.kinds(root, Some(key));
        if kinds.0 == 0 { Self::ANY } else { kinds }
    }

    /// The kind of JSON that starts with this character.
    pub fn starting_with(first: char) -> Self {
        match first {
            '{' => Self::OBJECT,
            '[' => Self::ARRAY,
            't' | 'T' | 'f' | 'F' => Self::BOOLEAN,
            'n' | 'N' => Self::NULL,
            '-' | '0'..='9' => Self::NUMBER,
            _ => Self::STRING,
        }
    }

    /// The kind of this JSON text.
    pub fn of_literal(json: &str) -> Self {
        match json.chars().next().map_or(Self::STRING, Self::starting_with) {
            Self::NUMBER if json.parse().is_ok_and(|it: f64| it.fract() == 0.0) => Self::INTEGER,
            kind => kind,
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    fn named(name: &Value) -> Self {
        match name.as_str() {
            Some("string") => Self::STRING,
            Some("integer") => Self::INTEGER,
            Some("number") => Self::NUMBER,
            Some("boolean") => Self::BOOLEAN,
            Some("null") => Self::NULL,
            Some("array") => Self::ARRAY,
            Some("object") => Self::OBJECT,
            _ => Self::ANY,
        }
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) => Self::of_literal(&number.to_string()),
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    /// Of one value, or of any in a list.
    fn either(values: &Value, kinds: impl FnMut(&Value) -> Self) -> Self {
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        Self(values.iter().map(kinds).fold(0, |all, kinds| all | kinds.0))
    }
}

struct Search<'a> {
    root: &'a Value,
    visits: usize,
}

impl Search<'_> {
    /// What `schema` allows for its property `key`, or without a key for itself.
    fn kinds(&mut self, schema: &Value, key: Option<&str>) -> Kinds {
        self.visits += 1;
        if self.visits > MAX_VISITS {
            return Kinds::ANY;
        }
        let mut limits = Vec::new();
        if let Some(key) = key {
            let property = schema["properties"].get(key).or(schema.get("additionalProperties"));
            limits.extend(property.map(|property| self.kinds(property, None)));
        } else if schema == false {
            limits.push(Kinds(0));
        } else {
            let null = if schema["nullable"] == true { Kinds::NULL.0 } else { 0 };
            let named = schema.get("type").map(|names| Kinds::either(names, Kinds::named));
            limits.extend(named.map(|kinds| Kinds(kinds.0 | null)));
            limits.extend(schema.get("enum").map(|values| Kinds::either(values, Kinds::of_value)));
            limits.extend(schema.get("const").map(Kinds::of_value));
        }
        for branches in ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema.get(keyword)) {
            limits.push(Kinds::either(branches, |branch| self.kinds(branch, key)));
        }
        let target =
            schema["$ref"].as_str().and_then(|it| self.root.pointer(it.strip_prefix('#')?));
        for part in schema["allOf"].as_array().into_iter().flatten().chain(target) {
            limits.push(self.kinds(part, key));
        }
        Kinds(limits.into_iter().fold(Kinds::ANY.0, |all, kinds| all & kinds.0))
    }
}
