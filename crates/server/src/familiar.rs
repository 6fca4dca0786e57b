//! Lists of tools that are known to be quick to compile.
//!
//! An agent sends the same tools with every request, and their grammar is compiled once. Its later
//! requests are ordinary ones, and need not wait behind slow templates and grammars.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;

use crate::parameters::Parameters;

const QUICK: Duration = Duration::from_millis(250);
const MAX_LISTS: usize = 4096;
const LISTS: [&str; 2] = ["tools", "functions"];
/// The other fields that the grammar depends on.
const MODIFIERS: [&str; 4] = ["model", "tool_choice", "function_call", "parallel_tool_calls"];

#[derive(Default)]
pub struct FamiliarTools {
    hasher: RandomState,
    quick: Mutex<HashSet<u64>>,
}

impl FamiliarTools {
    /// `None` if the request has no tools. Some routes compile nothing, so `route` counts too.
    pub fn key(&self, given: &Parameters, route: impl Hash) -> Option<u64> {
        // An item of a Responses input can bring further tools.
        let items = given.get("input").and_then(Value::as_array).into_iter().flatten();
        let lists = LISTS.iter().filter_map(|&name| given.get(name));
        let lists: Vec<_> = lists.chain(items.filter_map(|item| item.get("tools"))).collect();
        let has_tools = lists.iter().any(|list| list.get(0).is_some());
        has_tools.then(|| self.hasher.hash_one((route, lists, MODIFIERS.map(|it| given.get(it)))))
    }

    pub fn knows(&self, key: u64) -> bool {
        self.quick.lock().unwrap_or_else(PoisonError::into_inner).contains(&key)
    }

    /// A list that turns slow, as when its grammar has left the cache, is forgotten.
    pub fn learn(&self, key: u64, was_served: bool, time: Duration) {
        let mut quick = self.quick.lock().unwrap_or_else(PoisonError::into_inner);
        if time > QUICK {
            quick.remove(&key);
        } else if was_served {
            if quick.len() >= MAX_LISTS {
                quick.clear();
            }
            quick.insert(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_list_that_was_last_served_quickly_is_known() {
        let familiar = FamiliarTools::default();
        let key = |body: Value, route| familiar.key(body.as_object().unwrap(), route);
        assert_eq!(key(json!({"tools": [], "tool_choice": "auto"}), 0), None);
        let first = key(json!({"tools": ["a"], "messages": [1]}), 0).unwrap();
        familiar.learn(first, false, Duration::ZERO);
        assert!(!familiar.knows(first));
        familiar.learn(first, true, Duration::ZERO);
        assert!(familiar.knows(key(json!({"tools": ["a"], "messages": [1, 2]}), 0).unwrap()));
        for (body, route) in [
            (json!({"tools": ["b"]}), 0),
            (json!({"tools": ["a"]}), 1),
            (json!({"tools": ["a"], "input": [{"tools": ["b"]}]}), 0),
            (json!({"tools": ["a"], "tool_choice": "required"}), 0),
        ] {
            assert!(!familiar.knows(key(body, route).unwrap()));
        }
        familiar.learn(first, true, 2 * QUICK);
        assert!(!familiar.knows(first));
    }
}
