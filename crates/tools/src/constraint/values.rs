//! A tool's schema as rules, in each notation.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokenmill_grammar::{Grammar, GrammarError, Unenforceable, list, quote};

use super::members::{MAX_UNORDERED, Members};
use super::rules::{Rules, either, marker};
use super::shapes::{self, Result, Shape, Shapes, count, is_plain, type_of};
use super::strings::{self, ANY_BYTES};
use crate::Syntax;
use crate::format::Notation;

/// As between the tokens of any other JSON.
const SPACE: &str = r"/( |\n[ \t]{0,64})?/";
const INTEGER: &str = "/-?(0|[1-9][0-9]{0,29})/";
const FRACTION: &str = r"/(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?/";

/// A key that the schema does not declare. It holds no sign of any notation.
const EXTRA_KEY: &str = r#"/[^\s:,{}\[\]"<>]+/"#;

const MAX_RULES: usize = 10_000;
const MAX_DEPTH: usize = 100;

pub struct Writer<'a> {
    syntax: &'a Syntax,
    shapes: Shapes<'a>,
    document: &'a Value,
    rules: Rules,
    /// The rule for each schema that has been met, by its text. `None` if no value matches.
    known: HashMap<String, Option<String>>,
    depth: usize,
}

impl<'a> Writer<'a> {
    /// `document` is a result of [`tokenmill_grammar::enforceable`].
    pub fn new(syntax: &'a Syntax, document: &'a Value, unenforceable: Unenforceable) -> Self {
        let shapes = Shapes::new(document, unenforceable);
        Self { syntax, shapes, document, rules: Rules::default(), known: HashMap::new(), depth: 0 }
    }

    /// The arguments in any order, from where a call's head ends, and then `tail`.
    pub fn arguments(mut self, tail: &str) -> Result<Grammar> {
        let mut shapes = self.shapes.of(self.document, "#")?;
        shapes.retain(|shape| type_of(shape) == "object");
        let notation = self.syntax.format.notation;
        if notation == Notation::Json && !matches!(&shapes[..], [shape] if is_record(shape)) {
            return Ok(self.json_arguments(tail));
        }
        let mut options = Vec::new();
        for shape in &self.without_listed_values(shapes, "#")? {
            options.extend(self.members(shape, "#")?);
        }
        if options.is_empty() {
            return Err(GrammarError::Invalid("no object matches the schema".into()));
        }
        let (open, close) = match notation {
            Notation::Json => (
                self.rules.terminal(&format!("\" \"? \"{{\" {SPACE}")),
                self.rules.terminal(&format!("{SPACE} \"}}\"")),
            ),
            Notation::Tags { end, .. } => (String::new(), quote(end)),
            Notation::BareKeys { .. } => (String::new(), quote("}")),
        };
        Ok(self.rules.finish(&format!("{open} {} {close} {tail}", either(options))))
    }

    /// JSON arguments in the order of the schema, which asks less of the grammar's limits.
    pub fn json_arguments(self, tail: &str) -> Grammar {
        let mut schema = self.document.clone();
        if schema["allOf"][0]["type"] != "object" {
            schema["type"] = "object".into();
        }
        self.rules.finish(&format!("\" \"? %json {schema} {tail}"))
    }

    /// An object without its brackets. `None` if a required member can have no value.
    fn members(&mut self, shape: &Shape, path: &str) -> Result<Option<String>> {
        let mut filler = shapes::filler(shape);
        for keyword in UNCOUNTED.into_iter().filter(|keyword| shape.contains_key(*keyword)) {
            self.shapes.give_up(keyword, path)?;
            if keyword == "patternProperties" {
                filler = &Value::Bool(true);
            }
        }
        let required = shape.get("required").map_or(&[][..], list);
        let mut keys: Vec<_> = shapes::properties(shape).map(|(key, _)| key.as_str()).collect();
        for key in required.iter().filter_map(Value::as_str) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        let mut members = Members::default();
        for key in &keys {
            let schema = shape.get("properties").and_then(|it| it.get(key)).unwrap_or(filler);
            let is_required = required.iter().any(|name| name == key);
            let Some(written) = self.key(key) else {
                self.shapes.give_up("properties", path)?;
                continue;
            };
            let segment = key.replace('~', "~0").replace('/', "~1");
            match self.value(schema, &format!("{path}/properties/{segment}"))? {
                Some(value) => members.declared.push((format!("{written} {value}"), is_required)),
                None if is_required => return Ok(None),
                None => {}
            }
        }
        if let Some(value) = self.value(filler, &format!("{path}/additionalProperties"))? {
            members.extra = Some(format!("{} {value}", self.extra_key(&keys)));
        }
        let separator = match self.syntax.format.notation {
            Notation::Json => self.rules.terminal(&format!("\",\" {SPACE}")),
            Notation::Tags { .. } => quote(""),
            Notation::BareKeys { .. } => quote(","),
        };
        Ok(Some(members.write(&separator, &mut self.rules)))
    }

    /// `None` if the notation has no way to write it.
    fn key(&mut self, key: &str) -> Option<String> {
        match self.syntax.format.notation {
            Notation::Json => {
                Some(self.rules.terminal(&format!("{} /: ?/", quote(&json!(key).to_string()))))
            }
            Notation::Tags { open, after_key, .. } => {
                let is_plain = !key.contains(|character| after_key.contains(character));
                is_plain.then(|| quote(&[open, key, after_key].concat()))
            }
            Notation::BareKeys { quote: mark } => {
                let has_sign = key.contains(|character| ":,{}[]\"<".contains(character));
                if !has_sign && !key.is_empty() && key.trim() == key {
                    return Some(quote(&format!("{key}:")));
                }
                let written = marker(self.syntax, mark);
                (!key.contains(mark)).then(|| match self.syntax.control_token(mark) {
                    Some(_) => format!("{written} {} {written} \":\"", quote(key)),
                    None => quote(&format!("{mark}{key}{mark}:")),
                })
            }
        }
    }

    fn extra_key(&mut self, declared: &[&str]) -> String {
        let (before, after) = match self.syntax.format.notation {
            Notation::Tags { open, after_key, .. } => (open, after_key),
            Notation::Json | Notation::BareKeys { .. } => ("", ":"),
        };
        let declared = either(declared.iter().chain(&[""]).map(|key| quote(key)));
        let body = format!("{} ({EXTRA_KEY} & ~{declared}) {}", quote(before), quote(after));
        self.rules.terminal(&body)
    }

    /// The rule for one member's or item's value. `None` if no value matches.
    fn value(&mut self, schema: &Value, path: &str) -> Result<Option<String>> {
        let text = schema.to_string();
        if let Some(name) = self.known.get(&text) {
            return Ok(name.clone());
        }
        if self.rules.count() > MAX_RULES {
            return Err(GrammarError::TooLarge { limit: MAX_RULES, what: "rules for a tool" });
        }
        if self.depth > MAX_DEPTH {
            return Err(GrammarError::TooDeep { limit: MAX_DEPTH, what: "levels of values" });
        }
        let name = self.rules.reserve();
        self.known.insert(text.clone(), Some(name.clone()));
        self.depth += 1;
        let options = match self.syntax.format.notation {
            Notation::Json if schema == false => Vec::new(),
            Notation::Json => vec![self.json(schema)],
            Notation::Tags { close, .. } => self.untyped(schema, path, close)?,
            Notation::BareKeys { quote } => self.bare(schema, path, quote)?,
        };
        self.depth -= 1;
        let name = (!options.is_empty()).then_some(name);
        if let Some(name) = &name {
            self.rules.define(name, &options.join(" | "));
        }
        self.known.insert(text, name.clone());
        Ok(name)
    }

    fn json(&mut self, schema: &Value) -> String {
        self.rules.rule(&format!("%json {}", self.shapes.detach(schema)))
    }

    /// The ways to write a value between tags, with the closing one.
    fn untyped(&mut self, schema: &Value, path: &str, close: &str) -> Result<Vec<String>> {
        let (end, padding) = close.split_at(close.trim_end().len());
        let shapes = self.shapes.of(schema, path)?;
        let (texts, others): (Vec<_>, Vec<_>) =
            shapes.iter().partition(|it| type_of(it) == "string");
        let takes_any_text = texts.iter().any(|shape| is_plain(shape));
        // The parser reads text as another type where it can, so a string must not look like one.
        let mut not_text = vec![format!("{} {ANY_BYTES}", quote(end.trim_start()))];
        let (mut options, mut in_json) = (Vec::new(), Vec::new());
        for shape in others {
            if let Some(scalar) = scalar(shape) {
                options.push(self.rules.terminal(&format!("{scalar} {}", quote(close))));
            } else if !(takes_any_text && is_plain(shape)) {
                let first = match type_of(shape) {
                    "array" => r"\[",
                    "object" => r"\{",
                    "boolean" => "([Tt]rue|[Ff]alse)",
                    "null" => "(null|None)",
                    _ => "[-0-9]",
                };
                not_text.push(format!(r"/\s*{first}/ {ANY_BYTES}"));
                in_json.push(shape);
            }
        }
        if !in_json.is_empty() {
            let whole = in_json.len() == shapes.len();
            let json =
                if whole { self.json(schema) } else { self.json(&json!({"anyOf": in_json})) };
            options.push(format!("{json} {}", quote(close)));
        }
        if let [shape] = texts[..]
            && let Some(text) = strings::long(shape, end)
        {
            let text = self.rules.lazy(&format!("{text} & ~{}", either(not_text)));
            options.push(format!("{text} {}", quote(padding)));
            return Ok(options);
        }
        let texts: Vec<_> = texts.into_iter().filter_map(strings::terminal).collect();
        if !texts.is_empty() {
            let text = strings::until(&either(texts), end);
            let body = format!("({text} & ~{}) {}", either(not_text), quote(padding));
            options.push(self.rules.terminal(&body));
        }
        Ok(options)
    }

    /// The ways to write a value among bare keys.
    fn bare(&mut self, schema: &Value, path: &str, mark: &str) -> Result<Vec<String>> {
        let shapes = self.shapes.of(schema, path)?;
        let mut options = Vec::new();
        for shape in self.without_listed_values(shapes, path)? {
            options.extend(match type_of(&shape) {
                "string" => self.quoted(&shape, mark),
                "array" => self.items(&shape, path)?.map(|items| format!("\"[\" {items} \"]\"")),
                "object" => self.members(&shape, path)?.map(|it| format!("\"{{\" {it} \"}}\"")),
                _ => Some(match scalar(&shape) {
                    Some(scalar) => self.rules.terminal(&scalar),
                    None => self.json(&shape.into()),
                }),
            });
        }
        Ok(options)
    }

    fn quoted(&mut self, shape: &Shape, mark: &str) -> Option<String> {
        let (written, text) = (marker(self.syntax, mark), strings::terminal(shape)?);
        Some(match (self.syntax.control_token(mark), strings::long(shape, mark)) {
            (Some(_), _) => format!("{written} {} {written}", self.rules.terminal(&text)),
            (None, Some(long)) => self.rules.lazy(&format!("{written} ({long})")),
            (None, None) => {
                self.rules.terminal(&format!("{written} ({})", strings::until(&text, mark)))
            }
        })
    }

    /// An array without its brackets. `None` if it cannot have enough items.
    fn items(&mut self, shape: &Shape, path: &str) -> Result<Option<String>> {
        let filler = shape.get("items").unwrap_or(&Value::Bool(true));
        let listed = shape.get("prefixItems").map_or(&[][..], list);
        let (min, mut max) = (count(shape, "minItems").unwrap_or(0), count(shape, "maxItems"));
        // The first item has no comma, so it is always written out.
        let mut items = Vec::new();
        for index in 0..=listed.len().max(1) {
            let item = match listed.get(index) {
                Some(item) => self.value(item, &format!("{path}/prefixItems/{index}"))?,
                None => self.value(filler, &format!("{path}/items"))?,
            };
            let Some(item) = item.filter(|_| max != Some(index)) else {
                max = Some(index);
                break;
            };
            items.push(item);
        }
        if max.is_some_and(|max| max < min) {
            return Ok(None);
        }
        let mut rest = quote("");
        if let Some(index) = items.len().checked_sub(1).filter(|&last| last >= listed.len().max(1))
        {
            let most = max.map_or(String::new(), |max| (max - index).to_string());
            rest =
                format!("(\",\" {}){{{},{most}}}", items.remove(index), min.saturating_sub(index));
        }
        for (index, item) in items.iter().enumerate().rev() {
            let (comma, end) =
                (if index > 0 { "\",\"" } else { "" }, if index < min { "" } else { "| \"\"" });
            rest = self.rules.rule(&format!("{comma} {item} {rest} {end}"));
        }
        Ok(Some(rest))
    }

    /// Gives each array or object in an `enum` a shape of its own.
    fn without_listed_values(&mut self, shapes: Vec<Shape>, path: &str) -> Result<Vec<Shape>> {
        let mut result = Vec::new();
        for shape in shapes {
            match shape.get("enum").filter(|_| matches!(type_of(&shape), "array" | "object")) {
                Some(values) => {
                    if shape.contains_key("patternProperties") {
                        self.shapes.give_up("patternProperties", path)?;
                    }
                    for value in list(values) {
                        result.extend(self.shapes.of(&shapes::only(value, &shape), path)?);
                    }
                }
                None => result.push(shape),
            }
        }
        Ok(result)
    }
}

/// The keywords of an object that only JSON's own grammar enforces.
const UNCOUNTED: [&str; 3] = ["patternProperties", "minProperties", "maxProperties"];

/// Whether an object is nothing but a short list of declared keys.
fn is_record(shape: &Shape) -> bool {
    shapes::filler(shape) == false
        && shapes::properties(shape).count() <= MAX_UNORDERED
        && !UNCOUNTED.iter().chain(&["enum"]).any(|keyword| shape.contains_key(*keyword))
}

/// The part of a terminal for a type without limits. Templates print constants as Python does.
fn scalar(shape: &Shape) -> Option<String> {
    match type_of(shape) {
        _ if !is_plain(shape) => None,
        "null" => Some("/null|None/".into()),
        "boolean" => Some("/[Tt]rue|[Ff]alse/".into()),
        "integer" => Some(INTEGER.into()),
        "number" => Some(format!("{INTEGER} {FRACTION}")),
        _ => None,
    }
}
