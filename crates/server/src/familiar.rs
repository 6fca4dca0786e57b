//! What a body will cost, judged by its fields and by the grammars and tools that were seen before.
//!
//! An agent sends the same tools or schema with every request, and their grammar is compiled once.
//! Its later requests need not wait behind the compiling of others.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;

use crate::intake::Cost;
use crate::parameters::Parameters;
use crate::wire::parts;

const QUICK: Duration = Duration::from_millis(250);
const MAX_KEYS: usize = 4096;
/// The request fields that are compiled to a grammar.
const GRAMMARS: [&str; 11] = [
    // Within `text` in Responses, and within `output_config` in Messages.
    "format",
    "functions",
    "grammar",
    "guided_choice",
    "guided_grammar",
    "guided_json",
    "guided_regex",
    "output_format",
    "response_format",
    "structural_tag",
    "tools",
];
/// The other fields that the grammar depends on.
const MODIFIERS: [&str; 4] = ["model", "tool_choice", "function_call", "parallel_tool_calls"];

#[derive(Default)]
pub struct Familiar {
    hasher: RandomState,
    /// For each key that has been served, whether it is expected to be quick.
    quick: Mutex<HashMap<u64, bool>>,
}

impl Familiar {
    /// Also the key of its grammars, to [`Self::learn`] from. Some routes compile nothing, so
    /// `route` is part of that.
    pub fn cost(&self, given: &Parameters, route: impl Hash) -> (Cost, Option<u64>) {
        // `suffix` and `metadata` can be bags of parameters, and a Responses item can bring tools.
        let items = given.get("input").and_then(Value::as_array).into_iter().flatten();
        let inner = given.values().chain(items).filter_map(Value::as_object);
        let fields = std::iter::once(given).chain(inner).flatten().filter(|(_, it)| !it.is_null());
        if fields.clone().any(|(name, _)| name == "chat_template") {
            return (Cost::Template, None);
        }
        if given.values().any(parts::has_media) {
            return (Cost::Media, None);
        }
        if !fields.clone().any(|(name, value)| is_grammar(name, value)) {
            return (Cost::Size, None);
        }
        let matters = |name: &str| GRAMMARS.contains(&name) || MODIFIERS.contains(&name);
        // As text, since the order of a schema's keys counts.
        let texts =
            fields.filter(|(name, _)| matters(name)).map(|(name, it)| (name, it.to_string()));
        let key = self.hasher.hash_one((route, Vec::from_iter(texts)));
        let is_quick = self.quick().get(&key) == Some(&true);
        (if is_quick { Cost::FamiliarGrammar } else { Cost::NewGrammar }, Some(key))
    }

    /// The first time may be slow. A later slow one shows that the cache does not keep the grammar.
    pub fn learn(&self, key: u64, was_served: bool, time: Duration) {
        let mut quick = self.quick();
        if let Some(is_quick) = quick.get_mut(&key) {
            *is_quick = time <= QUICK && (was_served || *is_quick);
        } else if was_served {
            if quick.len() >= MAX_KEYS {
                quick.clear();
            }
            quick.insert(key, true);
        }
    }

    fn quick(&self) -> MutexGuard<'_, HashMap<u64, bool>> {
        self.quick.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Some clients always send `"tools": []` or `"response_format": {"type": "text"}`.
fn is_grammar(name: &str, value: &Value) -> bool {
    let is_plain = value.as_array().is_some_and(Vec::is_empty)
        || (name.ends_with("format") && value["type"] == "text");
    GRAMMARS.contains(&name) && !is_plain
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_or_grammar_is_seen_wherever_it_may_stand() {
        let cost = |body: Value| Familiar::default().cost(body.as_object().unwrap(), 0).0;
        let plain =
            json!({"tools": [], "tool_choice": "auto", "text": {"format": {"type": "text"}}});
        assert_eq!(cost(plain), Cost::Size);
        assert_eq!(cost(json!({"tools": ["a"], "suffix": {"chat_template": "b"}})), Cost::Template);
        assert_eq!(cost(json!({"input": [{"output": [{"type": "input_image"}]}]})), Cost::Media);
        for body in [
            json!({"response_format": {"type": "json_object"}}),
            json!({"metadata": {"guided_regex": "a"}}),
            json!({"input": [{"tools": ["a"]}]}),
        ] {
            assert_eq!(cost(body), Cost::NewGrammar);
        }
    }

    #[test]
    fn a_grammar_is_familiar_once_it_is_served_and_while_it_stays_quick() {
        let familiar = Familiar::default();
        let cost = |body: Value, route| familiar.cost(body.as_object().unwrap(), route);
        let schema = json!({"a": 1, "b": 2});
        let key = cost(json!({"guided_json": schema, "messages": [1]}), 0).1.unwrap();
        let next = || cost(json!({"guided_json": schema, "messages": [1, 2]}), 0).0;
        for (was_served, time, expected) in [
            (false, Duration::ZERO, Cost::NewGrammar),
            (true, 2 * QUICK, Cost::FamiliarGrammar),
            (true, 2 * QUICK, Cost::NewGrammar),
            (true, 2 * QUICK, Cost::NewGrammar),
            (true, QUICK, Cost::FamiliarGrammar),
        ] {
            familiar.learn(key, was_served, time);
            assert_eq!(next(), expected);
        }
        for (body, route) in [
            (json!({"guided_json": {"b": 2, "a": 1}}), 0),
            (json!({"guided_json": schema}), 1),
            (json!({"guided_json": schema, "model": "other"}), 0),
            (json!({"guided_json": schema, "tools": ["a"]}), 0),
        ] {
            assert_eq!(cost(body, route).0, Cost::NewGrammar);
        }
    }
}
