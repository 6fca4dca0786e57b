//! JSON Schema. A client's schema is rebuilt from the keywords that can be enforced, so nothing
//! else in it, such as `x-guidance`, reaches llguidance.

mod assertions;
mod escapes;
mod keywords;
mod one_of;
mod reference;
mod size;
mod strings;

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use self::escapes::Escapes;
use self::size::Size;
pub use self::strings::in_plain_words;
use crate::error::{GrammarError, Result, at_most};
use crate::limits::MAX_SCHEMAS;
use crate::pattern::Patterns;

const MAX_JSON_DEPTH: usize = 100;

/// Schemas within schemas, counting each `$ref` as a level.
const MAX_DEPTH: usize = 500;

/// Schemas and listed values in one grammar.
const MAX_NODES: usize = 20_000;

/// Copies of those that merging may make.
const MAX_MERGED_NODES: usize = 300_000;

/// Where APIs keep a schema, within an object that names it.
const WRAPPERS: [&str; 4] = ["schema", "json_schema", "parameters", "input_schema"];

/// One space, or one line break and an indent.
const WHITESPACE: &str = r"\x20|\r?\n[\x20\t]{0,64}";

/// Passes a value that is safe to recurse on.
pub fn shallow(schema: &Value) -> Result<&Value> {
    let mut unvisited = vec![(schema, 0)];
    while let Some((value, depth)) = unvisited.pop() {
        no_deeper(depth, MAX_JSON_DEPTH, "levels of nesting in a schema")?;
        match value {
            Value::Array(items) => unvisited.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(map) => unvisited.extend(map.values().map(|item| (item, depth + 1))),
            _ => {}
        }
    }
    Ok(schema)
}

/// An array's items, or any other value alone. Null stands for a missing keyword.
pub fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        single => std::slice::from_ref(single),
    }
}

fn no_deeper(depth: usize, limit: usize, what: &'static str) -> Result<()> {
    if depth > limit { Err(GrammarError::TooDeep { limit, what }) } else { Ok(()) }
}

/// What becomes of a keyword that is malformed or cannot be enforced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unenforceable {
    #[default]
    Refuse,
    Drop,
}

/// The part of `schema` that a grammar enforces, as `{"allOf": [root], "$defs": {..}}`. Every
/// keyword in it is well formed. `$ref`, `anyOf`, `const` and `enum` stand alone inside an `allOf`,
/// and each `$ref` is `#/$defs/<number>`.
pub fn enforceable(schema: &Value, unenforceable: Unenforceable) -> Result<Value> {
    let mut schema = Schemas { unenforceable, ..Schemas::default() }.rewrite(shallow(schema)?)?;
    schema.as_object_mut().map(|keywords| keywords.shift_remove("x-guidance"));
    Ok(schema)
}

/// Rewrites the schemas of one grammar, which share a budget.
#[derive(Default)]
pub struct Schemas {
    pub patterns: Patterns,
    unenforceable: Unenforceable,
    count: usize,
    nodes: usize,
    merged_nodes: usize,
    comparisons: usize,
}

impl Schemas {
    pub fn rewrite(&mut self, root: &Value) -> Result<Value> {
        self.count += 1;
        at_most(self.count, MAX_SCHEMAS, "schemas")?;
        let mut walk = Walk {
            budget: self,
            root,
            depth: 0,
            definitions: Vec::new(),
            numbers: HashMap::new(),
            escapes: Escapes::default(),
        };
        let (schema, _) = walk.schema(root, "#")?;
        let wrapper = WRAPPERS.into_iter().find(|&key| root[key].is_object());
        if let Some(keyword) = wrapper.filter(|_| schema == json!({}) && !walk.loosens()) {
            return Err(Place { keyword, path: "#" }.error(
                "is not part of JSON Schema, so any JSON would be allowed. Send only the schema \
                 that is inside it",
            ));
        }
        let loosens = walk.loosens();
        let escapes = walk.escapes.allowed(loosens)?;
        let definitions = walk.definitions.into_iter().map(|(schema, _)| schema);
        Ok(json!({
            "allOf": [schema],
            "$defs": (0..).map(|number| number.to_string()).zip(definitions).collect::<Map<_, _>>(),
            "x-guidance": {
                "whitespace_pattern": WHITESPACE,
                "json_allowed_escapes": escapes,
                "json_allow_general_unicode_escapes": true,
            },
        }))
    }
}

struct Walk<'a> {
    budget: &'a mut Schemas,
    root: &'a Value,
    depth: usize,
    /// The targets of references, rewritten, and each one's index by its pointer.
    definitions: Vec<(Value, Size)>,
    numbers: HashMap<String, usize>,
    escapes: Escapes,
}

impl Walk<'_> {
    fn schema(&mut self, schema: &Value, path: &str) -> Result<(Value, Size)> {
        self.count_nodes(1)?;
        match schema {
            Value::Bool(_) => Ok((schema.clone(), Size::LEAF)),
            Value::Object(keywords) => {
                self.depth += 1;
                no_deeper(self.depth, MAX_DEPTH, "levels of schemas and references")?;
                let rewritten = self.keywords(keywords, path)?;
                self.depth -= 1;
                Ok(rewritten)
            }
            _ if self.loosens() => Ok((true.into(), Size::LEAF)),
            _ => Err(GrammarError::invalid(format_args!(
                "the schema at {path} must be an object or a boolean"
            ))),
        }
    }

    fn loosens(&self) -> bool {
        self.budget.unenforceable == Unenforceable::Drop
    }

    fn check_pattern(&mut self, pattern: &str, place: Place) -> Result<()> {
        let rewritten = self.budget.patterns.rewrite(pattern).map_err(|it| place.error(it))?;
        self.escapes.note_pattern(&rewritten, place);
        Ok(())
    }

    fn count_nodes(&mut self, nodes: usize) -> Result<()> {
        self.budget.nodes += nodes;
        at_most(self.budget.nodes, MAX_NODES, "schemas and listed values")
    }

    /// The size of a schema that must satisfy all of `parts`.
    fn merge(&mut self, parts: &[Size]) -> Result<Size> {
        let size = Size::all_of(parts);
        if parts.len() > 1 {
            self.budget.merged_nodes = self.budget.merged_nodes.saturating_add(size.nodes);
        }
        let what = "schemas once allOf and the siblings of anyOf and $ref are merged";
        at_most(self.budget.merged_nodes, MAX_MERGED_NODES, what)?;
        Ok(size)
    }
}

/// A keyword and the path of the schema that holds it.
#[derive(Clone, Copy)]
struct Place<'a> {
    keyword: &'a str,
    path: &'a str,
}

impl Place<'_> {
    fn error(self, problem: impl Into<String>) -> GrammarError {
        let (keyword, path) = (self.keyword.to_owned(), self.path.to_owned());
        GrammarError::Keyword { keyword, path, problem: problem.into() }
    }

    fn require(self, holds: bool, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(problem)) }
    }

    fn inner_path(self) -> String {
        format!("{}/{}", self.path, self.keyword)
    }
}
