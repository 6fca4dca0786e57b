use llguidance::api::TopLevelGrammar;
use serde_json::{Value, json};

use crate::error::{GrammarError, Result, at_most};
use crate::limits::MAX_SOURCE_BYTES;
use crate::pattern::Patterns;
use crate::schema::{self, Schemas};
use crate::vocabulary::Vocabulary;
use crate::{gbnf, lark, tags};

/// What a reply must look like.
#[derive(Clone, Debug, PartialEq)]
pub enum Grammar {
    JsonObject,
    JsonSchema(Value),
    /// Matches the whole reply.
    Regex(String),
    Choice(Vec<String>),
    /// GBNF if the first rule is defined with `::=`, and otherwise Lark.
    Source(String),
    /// GBNF that starts at the rule named `root`.
    Gbnf {
        source: String,
        root: String,
    },
    /// Free text, in which each trigger must go on to be one of the structures.
    StructuralTag {
        structures: Vec<Structure>,
        triggers: Vec<String>,
    },
}

/// `begin`, a JSON value, then `end`.
#[derive(Clone, Debug, PartialEq)]
pub struct Structure {
    pub begin: String,
    /// Without one, any JSON value will do.
    pub schema: Option<Value>,
    pub end: String,
}

impl Grammar {
    /// A text that only equal grammars share. Unlike `==`, it heeds the order of a schema's keys.
    /// This is also where oversized grammars are refused, before anything recurses on them.
    pub(crate) fn cache_key(&self) -> Result<String> {
        let key = match self {
            Self::JsonObject => "object".to_owned(),
            Self::JsonSchema(schema) => format!("schema {}", schema::shallow(schema)?),
            Self::Regex(pattern) => format!("regex {pattern}"),
            Self::Choice(choices) => format!("choice {choices:?}"),
            Self::Source(source) => format!("source {source}"),
            Self::Gbnf { source, root } => format!("gbnf {root:?} {source}"),
            Self::StructuralTag { structures, triggers } => {
                let mut key = format!("tags {triggers:?}");
                for Structure { begin, schema, end } in structures {
                    let schema = schema.as_ref().unwrap_or(&Value::Bool(true));
                    key += &format!("{begin:?}{}{end:?}", schema::shallow(schema)?);
                }
                key
            }
        };
        at_most(key.len(), MAX_SOURCE_BYTES, "bytes")?;
        Ok(key)
    }

    pub(crate) fn translate(&self, vocabulary: &Vocabulary) -> Result<TopLevelGrammar> {
        let from_schema =
            |schema| Schemas::default().rewrite(schema).map(TopLevelGrammar::from_json_schema);
        let lark = match self {
            Self::JsonObject => return from_schema(&json!({"type": "object"})),
            Self::JsonSchema(schema) => return from_schema(schema),
            Self::Regex(pattern) => {
                let pattern = Patterns::default().rewrite(pattern).map_err(|problem| {
                    GrammarError::invalid(format_args!("the regular expression {problem}"))
                })?;
                format!("start: /{pattern}/")
            }
            Self::Choice(choices) if choices.is_empty() => {
                return Err(GrammarError::invalid("the list of choices is empty"));
            }
            Self::Choice(choices) => {
                // One terminal, so that the lexer's greed cannot hide a choice that starts another.
                let quoted: Vec<_> = choices.iter().map(|choice| lark::quote(choice)).collect();
                format!("start: CHOICE\nCHOICE: {}", quoted.join("|"))
            }
            Self::Source(source) => match source.trim_start_matches('\u{feff}') {
                source if gbnf::is_gbnf(source) => gbnf::to_lark(source, "root", vocabulary)?,
                source => lark::rewrite(source, vocabulary)?,
            },
            Self::Gbnf { source, root } => gbnf::to_lark(source, root, vocabulary)?,
            Self::StructuralTag { structures, triggers } => {
                tags::to_lark(structures, triggers, vocabulary)?
            }
        };
        Ok(TopLevelGrammar::from_lark(lark))
    }
}
