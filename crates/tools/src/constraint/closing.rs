//! Few tools say `additionalProperties: false`, but none wants keys that a model made up.

use serde_json::Value;
use tokenmill_grammar::list;

/// Closes the objects that declare their keys and say nothing of others. This only narrows what
/// the schema allows. `document` is a result of [`tokenmill_grammar::enforceable`].
pub fn close_objects(document: &mut Value) {
    // Two closed objects that must both match would rule out each other's keys.
    let mut merges_objects = false;
    visit(document, &mut |schema| {
        let has_keys =
            ["properties", "required"].iter().any(|keyword| schema.get(keyword).is_some());
        merges_objects |= parts(schema) + usize::from(has_keys) > 1;
    });
    if merges_objects {
        return;
    }
    visit(document, &mut |schema| {
        if schema["properties"].as_object().is_some_and(|keys| !keys.is_empty()) {
            close(schema);
        }
    });
    // At the top, and only there, an empty list means that there are no arguments.
    close(&mut document["allOf"][0]);
}

/// How many schemas that may describe an object are merged here.
fn parts(schema: &Value) -> usize {
    let is_scalar = |schema: &Value| {
        schema["type"].as_str().is_some_and(|name| !matches!(name, "object" | "array"))
    };
    if is_scalar(schema) { 0 } else { list(&schema["allOf"]).len() }
}

fn close(schema: &mut Value) {
    let Some(declared) = schema.get("properties") else { return };
    let is_declared = |key: &Value| key.as_str().is_some_and(|key| declared.get(key).is_some());
    let speaks_of_others = ["additionalProperties", "patternProperties", "minProperties"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some());
    if !speaks_of_others && list(&schema["required"]).iter().all(is_declared) {
        schema["additionalProperties"] = false.into();
    }
}

fn visit(schema: &mut Value, act: &mut dyn FnMut(&mut Value)) {
    act(schema);
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs", Value::Object(schemas)) => {
                schemas.values_mut().for_each(|schema| visit(schema, act));
            }
            ("allOf" | "anyOf" | "prefixItems", Value::Array(schemas)) => {
                schemas.iter_mut().for_each(|schema| visit(schema, act));
            }
            ("items" | "additionalProperties", schema) => visit(schema, act),
            _ => {}
        }
    }
}
