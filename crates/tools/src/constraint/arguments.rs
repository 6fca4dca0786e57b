//! The grammar for one tool's arguments, loosened as little as it takes unless the tool is strict.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use tokenmill_grammar::{Compiler, Grammar, GrammarError, Matcher, Unenforceable, enforceable};

use super::closing::close_objects;
use super::shapes::Result;
use super::values::Writer;
use crate::format::Notation;
use crate::{Syntax, Tool};

pub struct Arguments<'a> {
    pub compiler: &'a Compiler,
    pub syntax: &'a Syntax,
    /// The part of a rule for what follows the arguments.
    pub tail: String,
    pub deadline: Instant,
}

impl Arguments<'_> {
    pub fn prepare(&self, tool: &Tool) -> Result<Arc<Matcher>> {
        if tool.strict {
            let mut document = enforceable(&tool.parameters, Unenforceable::Refuse)?;
            close_objects(&mut document);
            return self.compile(&document, Unenforceable::Refuse).map_err(|error| {
                let mut keys = keys(&document);
                let fault = keys.find_map(|key| Some((self.fault(&document, key)?, key)));
                match (error, fault) {
                    (GrammarError::Invalid(_), Some((GrammarError::Invalid(problem), key))) => {
                        GrammarError::Invalid(format!("at #/properties/{key}: {problem}"))
                    }
                    (error, _) => error,
                }
            });
        }
        let loosened =
            enforceable(&tool.parameters, Unenforceable::Drop).and_then(|mut document| {
                close_objects(&mut document);
                or_else(self.compile(&document, Unenforceable::Drop), || {
                    self.compile(&self.without_faults(&document), Unenforceable::Drop)
                })
            });
        or_else(loosened, || self.compile(&json!({"allOf": [true]}), Unenforceable::Drop))
    }

    fn compile(&self, document: &Value, unenforceable: Unenforceable) -> Result<Arc<Matcher>> {
        let writer = || Writer::new(self.syntax, document, unenforceable);
        let is_json = self.syntax.format.notation == Notation::Json;
        if document["$defs"].as_object().is_some_and(|all| !all.is_empty()) {
            // A cycle with no way out does not show in rules that take members in any order.
            let as_json = self.prepare_in_time(&Grammar::JsonSchema(document.clone()));
            if let Err(GrammarError::Endless) = as_json {
                return as_json;
            }
        }
        match writer().arguments(&self.tail).and_then(|grammar| self.prepare_in_time(&grammar)) {
            Err(_) if is_json => self.prepare_in_time(&writer().json_arguments(&self.tail)),
            result => result,
        }
    }

    fn prepare_in_time(&self, grammar: &Grammar) -> Result<Arc<Matcher>> {
        if Instant::now() > self.deadline {
            return Err(GrammarError::Invalid("the tools take too long to compile".into()));
        }
        self.compiler.prepare(grammar)
    }

    /// Why the argument `key` cannot be enforced, even by itself.
    fn fault(&self, document: &Value, key: &str) -> Option<GrammarError> {
        let schema = &document["allOf"][0]["properties"][key];
        let alone = json!({
            "type": "object", "properties": {"key": schema}, "required": ["key"],
            "additionalProperties": false,
        });
        let document = json!({"allOf": [alone], "$defs": document["$defs"]});
        self.compile(&document, Unenforceable::Drop).err()
    }

    /// Leaves each faulty argument with nothing but its type.
    fn without_faults(&self, document: &Value) -> Value {
        let mut loosened = document.clone();
        for key in keys(document).filter(|key| self.fault(document, key).is_some()) {
            let schema = &mut loosened["allOf"][0]["properties"][key];
            *schema = schema.get("type").map_or(true.into(), |name| json!({"type": name}));
        }
        loosened
    }
}

fn keys(document: &Value) -> impl Iterator<Item = &str> {
    let properties = document["allOf"][0]["properties"].as_object();
    properties.into_iter().flatten().map(|(key, _)| key.as_str())
}

/// A schema that is nested absurdly, or that no call could ever finish, is a mistake to report.
fn or_else<T>(result: Result<T>, looser: impl FnOnce() -> Result<T>) -> Result<T> {
    match result {
        Ok(_) | Err(GrammarError::TooDeep { .. } | GrammarError::Endless) => result,
        Err(_) => looser(),
    }
}
