//! Strings with several conditions. llguidance searches for a text that meets them all, and gives
//! up after a fixed effort, without saying where.

use llguidance::api::{GrammarInit, TopLevelGrammar};
use serde_json::{Map, Value};

use super::{Place, Walk};
use crate::error::{GrammarError, Result};
use crate::limits::parser_limits;

/// In the order in which they are given up, if a schema may be loosened.
const CONDITIONS: [&str; 4] = ["minLength", "maxLength", "format", "pattern"];

/// How llguidance's messages start. They go on with its own notation for patterns.
const GAVE_UP: &str = "Unable to determine if regex is empty";
const FOUND_NONE: &str = "Regex is empty";

impl Walk<'_> {
    /// `kept` is the rewritten schema at `path`.
    pub(super) fn check_string(&self, kept: &mut Map<String, Value>, path: &str) -> Result<()> {
        loop {
            let given = Vec::from_iter(CONDITIONS.into_iter().filter(|&it| kept.contains_key(it)));
            let [first, .., keyword @ ("format" | "pattern")] = given[..] else { return Ok(()) };
            if !gives_up(kept) {
                return Ok(());
            }
            if !self.loosens() {
                let others = given[..given.len() - 1].join("` and `");
                return Err(Place { keyword, path }.error(format!(
                    "is too complex to enforce together with `{others}`. Give one pattern that \
                     also limits the length, such as ^.{{50,2000}}$"
                )));
            }
            kept.shift_remove(first);
        }
    }
}

fn gives_up(schema: &Map<String, Value>) -> bool {
    let keywords = CONDITIONS.into_iter().chain(["type"]);
    let alone = keywords.filter_map(|keyword| Some((keyword, schema.get(keyword)?.clone())));
    let grammar = GrammarInit::Serialized(TopLevelGrammar::from_json_schema(alone.collect()));
    let compiled = grammar.to_internal(None, parser_limits());
    compiled.is_err_and(|error| format!("{error:#}").contains(GAVE_UP))
}

/// Rewords the failures that only show once schemas are merged.
pub fn in_plain_words(error: GrammarError) -> GrammarError {
    match &error {
        GrammarError::Invalid(problem) if problem.contains(GAVE_UP) => GrammarError::invalid(
            "a string's patterns, format and lengths are too complex to enforce together. Give \
             it one pattern that also limits the length",
        ),
        GrammarError::Invalid(problem) if problem.contains(FOUND_NONE) => GrammarError::invalid(
            "Unsatisfiable schema: no text fits a string's patterns, format and lengths together",
        ),
        _ => error,
    }
}
