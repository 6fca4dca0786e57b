use fastrand::Rng;
use serde_json::{Value, json};
use tokenmill_grammar::{Grammar, GrammarError, Unenforceable, enforceable};

use crate::model::*;

/// Schemas as clients write them, each with a valid value.
fn examples() -> Vec<(Value, Value)> {
    let tagged = |tag: &str| {
        json!({"type": "object", "properties": {"kind": {"const": tag}, "friend": {"$ref": "#"}},
            "required": ["kind"], "additionalProperties": false})
    };
    vec![
        (
            json!({
                "$defs": {"Colour": {"enum": ["red", "green", 3, null], "title": "Colour"}},
                "title": "Person", "type": "object", "required": ["name", "age"],
                "properties": {
                    "name": {"type": "string", "maxLength": 65536, "format": "name", "x-note": 1},
                    "age": {"type": "integer", "minimum": 0, "exclusiveMaximum": 150},
                    "colour": {"anyOf": [{"$ref": "#/$defs/Colour"}, {"type": "null"}], "default": null},
                    "other": {"allOf": [{"$ref": "#/$defs/Colour"}], "description": "Another"},
                    "not": {"type": "object", "properties": {}},
                },
            }),
            json!({"name": "Zoë \"Z\"\n", "age": 149, "colour": "red", "not": {"a": [1]}, "more": true}),
        ),
        (
            json!({
                "$schema": "http://json-schema.org/draft-07/schema#",
                "definitions": {"a b/c": {"type": "integer", "minimum": -9007199254740991i64, "maximum": 9007199254740991i64}},
                "type": "array", "minItems": 2, "additionalItems": false, "uniqueItems": false,
                "items": [{"$ref": "#/definitions/a%20b~1c"},
                    {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "boolean"}}],
            }),
            json!([-12, {"a": true}]),
        ),
        (
            json!({"oneOf": [{"$ref": "#/$defs/cat"}, {"$ref": "#/$defs/dog"}, {"type": "null"}],
                "discriminator": {"propertyName": "kind"}, "$defs": {"cat": tagged("cat"), "dog": tagged("dog")}}),
            json!({"kind": "cat", "friend": {"kind": "dog", "friend": null}}),
        ),
        (
            json!({"type": "array", "maxItems": 4, "items": {"type": "number", "minimum": -1.5, "maximum": 20},
                "prefixItems": [{"type": "string", "pattern": "^[a-c]{2}\\d$"}, {"type": "integer", "multipleOf": 3, "minimum": 0, "maximum": 999}]}),
            json!(["ab1", 12, -1.25]),
        ),
        (
            json!({"allOf": [{"type": "object", "properties": {"a": {"type": "string", "minLength": 2, "maxLength": 3}}, "required": ["a"]},
                {"properties": {"b": {"const": {"c": [1, "x"]}}}, "required": ["b"]}]}),
            json!({"a": "é😀", "b": {"c": [1, "x"]}}),
        ),
        (
            json!({"type": "object", "patternProperties": {"^a": {"type": "null"}}, "additionalProperties": false, "maxProperties": 2}),
            json!({"ab": null}),
        ),
        (
            json!({"type": "object", "properties": {"a": {"type": "string", "format": "date"}, "b": {"type": "string", "format": "uuid"}},
                "additionalProperties": false, "minProperties": 1, "maxProperties": 1}),
            json!({"a": "2024-02-28"}),
        ),
        (json!({"type": ["string", "null"], "maxLength": 1e12}), json!("\u{1}")),
        (
            json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX}),
            json!(-(1i64 << 62)),
        ),
        (json!({"type": "number", "minimum": 1e-30, "maximum": f64::MAX}), json!(12.5)),
        (
            json!({"type": "object", "properties": {"ab": {"type": ["null", "boolean"]}}, "required": ["ab"],
                "patternProperties": {"^a": {"type": "null"}}, "additionalProperties": false}),
            json!({"ab": null, "ac": null}),
        ),
        (json!(true), json!([{"a": 1.5e-7}])),
    ]
}

/// Leaves out numbers beyond a double, which are JSON but which serde_json refuses.
fn parse(text: &str) -> Option<Value> {
    match serde_json::from_str(text) {
        Err(error) if error.to_string().contains("number out of range") => None,
        parsed => Some(parsed.unwrap_or_else(|error| panic!("{error}: {text}"))),
    }
}

#[test]
fn every_finished_walk_validates() {
    for (schema, _) in examples() {
        let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
        for text in walks(&Grammar::JsonSchema(schema.clone()), "\"]}") {
            assert!(
                parse(&text).is_none_or(|value| validator.is_valid(&value)),
                "{text} breaks {schema}"
            );
        }
    }
    for text in walks(&Grammar::JsonObject, "\"]}") {
        assert!(parse(&text).is_none_or(|value| value.is_object()), "{text}");
    }
}

#[test]
fn valid_values_are_accepted_compact_or_pretty() {
    for (schema, value) in examples() {
        assert!(jsonschema::is_valid(&schema, &value));
        assert_language(
            &Grammar::JsonSchema(schema),
            &[&format!("{value}"), &format!("{value:#}")],
            &[],
        );
    }
}

#[test]
fn keys_come_in_declared_order() {
    let schema = |properties| {
        Grammar::JsonSchema(
            json!({"type": "object", "properties": properties, "required": ["a", "b"]}),
        )
    };
    let (ab, ba) = (r#"{"a": 1, "b": 2}"#, r#"{"b": 2, "a": 1}"#);
    assert_language(&schema(json!({"a": {}, "b": {}})), &[ab], &[ba]);
    assert_language(&schema(json!({"b": {}, "a": {}})), &[ba], &[ab]);
}

#[test]
fn an_extra_key_cannot_respell_a_declared_one() {
    let mut schema = json!({"type": "object", "properties": {"a": {"type": "string"}}});
    assert_language(
        &Grammar::JsonSchema(schema.clone()),
        &[r#"{"b":1}"#],
        &[r#"{"\u0061":1}"#, r#"{"a":1}"#],
    );
    schema["additionalProperties"] = false.into();
    let valid = r#"{"a":"\u00e9\ud83d\ude00"}"#;
    assert_language(&Grammar::JsonSchema(schema), &[valid], &[r#"{"a":"\ud83d"}"#]);
}

#[test]
fn a_control_character_is_spelled_or_refused_and_never_left_out() {
    for text in [json!({"const": "a\u{1}b"}), json!({"type": "string", "pattern": r"^a\x01b$"})] {
        let mut schema = json!({"type": "object", "properties": {"s": text}});
        assert_refused(&Grammar::JsonSchema(schema.clone()), "#/properties/s has a control");
        assert!(enforceable(&schema, Unenforceable::Drop).is_ok());
        schema["additionalProperties"] = false.into();
        let valid = r#"{"s":"a\u0001b"}"#;
        assert_language(&Grammar::JsonSchema(schema), &[valid], &[r#"{"s":"ab"}"#]);
    }
}

#[test]
fn a_model_that_prefers_whitespace_still_finishes() {
    let lifted = json!({"whitespace_pattern": "\\s+", "whitespace_flexible": true});
    let schema = json!({"type": "object", "x-guidance": lifted});
    let embedded = source(&format!("start: %json {schema}"));
    for grammar in [Grammar::JsonObject, Grammar::JsonSchema(schema), embedded] {
        for liked in [[" ", "\n", "\t"], ["\n", "\t", " "]] {
            let mut constraint = compile(&grammar);
            let ending = (0..200).find(|_| {
                let options = allowed(&mut *constraint);
                let mut wishes = liked.iter().chain(&["}", "{", "<|end|>"]).map(|text| id(text));
                let token = wishes.find(|token| options.contains(token)).unwrap();
                constraint.accept(token).unwrap();
                is_end(token)
            });
            assert!(ending.is_some());
        }
    }
}

#[test]
fn a_keyword_that_cannot_be_enforced_is_refused_with_its_path() {
    let cases = [
        ("not", json!({"not": {"type": "null"}})),
        ("if", json!({"if": {}, "then": {}})),
        ("uniqueItems", json!({"uniqueItems": true})),
        ("contains", json!({"contains": {}})),
        ("propertyNames", json!({"propertyNames": {"maxLength": 2}})),
        ("dependentRequired", json!({"dependentRequired": {"a": ["b"]}})),
        ("unevaluatedProperties", json!({"unevaluatedProperties": false})),
        ("oneOf", json!({"oneOf": [{"type": "integer"}, {"type": "number"}]})),
        ("oneOf", json!({"oneOf": [{"const": 1}, {"const": 1.0}]})),
        ("minProperties", json!({"minProperties": 2})),
        ("maxProperties", json!({"maxProperties": 2, "properties": {"a": {}}})),
        ("pattern", json!({"pattern": "(?!a)"})),
        ("pattern", json!({"pattern": "\\S", "minLength": 50, "maxLength": 2000})),
        ("pattern", json!({"type": "string", "maxLength": 900, "pattern": "^[a-z]{128}\\d+$"})),
        ("const", json!({"const": u64::MAX})),
        ("$ref", json!({"$ref": "other.json#/a"})),
        ("$ref", json!({"$ref": "#/$defs/missing"})),
        ("minimum", json!({"minimum": 1e30})),
        ("multipleOf", json!({"multipleOf": 999999937})),
        ("minimum", json!({"minimum": 5e-324})),
        ("type", json!({"type": "text"})),
        ("required", json!({"required": true})),
        ("enum", json!({"enum": []})),
        ("minLength", json!({"minLength": -1})),
        ("multipleOf", json!({"multipleOf": 0})),
    ];
    for (expected, inner) in cases {
        let schema = json!({"properties": {"a/b": {"items": {"anyOf": [inner]}}}});
        match MODEL.compiler.compile(&Grammar::JsonSchema(schema)).err() {
            Some(GrammarError::Keyword { keyword, path, .. }) => {
                assert_eq!((&*keyword, &*path), (expected, "#/properties/a~1b/items/anyOf/0"));
            }
            other => panic!("{expected}: {other:?}"),
        }
    }
}

#[test]
fn a_string_with_too_many_conditions_is_refused_plainly_or_loses_only_what_it_must() {
    let text = json!({"type": "string", "pattern": "\\S", "minLength": 50, "maxLength": 2000});
    let loosened = enforceable(&text, Unenforceable::Drop).unwrap();
    assert_eq!(loosened["allOf"], json!([{"type": "string", "pattern": "\\S", "maxLength": 2000}]));
    assert_language(&Grammar::JsonSchema(loosened), &[r#"" a""#], &[r#"" ""#]);

    let merged = json!({"allOf": [{"pattern": "\\S"}], "minLength": 50, "maxLength": 2000});
    assert_refused(&Grammar::JsonSchema(merged), "too complex to enforce together");
    let empty = json!({"type": "string", "pattern": "^a+b$", "maxLength": 1});
    assert_refused(&Grammar::JsonSchema(empty), "no text fits");
}

#[test]
fn a_schema_left_inside_its_wrapper_is_refused() {
    for key in ["schema", "json_schema", "parameters", "input_schema"] {
        let wrapped = json!({"name": "p", "strict": true, key: {"type": "null"}});
        assert_refused(&Grammar::JsonSchema(wrapped), "Send only the schema that is inside");
    }
    let annotated = json!({"type": "null", "schema": {}});
    assert_language(&Grammar::JsonSchema(annotated), &["null"], &["1"]);
}

#[test]
fn a_schema_that_nothing_satisfies_is_refused() {
    for schema in [json!(false), json!({"type": "integer", "minimum": 2, "maximum": 1})] {
        assert_refused(&Grammar::JsonSchema(schema), "Unsatisfiable");
    }
    assert_refused(&Grammar::JsonSchema(json!({"items": 3})), "#/items must be an object");
}

#[test]
fn a_long_string_runs_to_its_limit_and_no_further() {
    let mut constraint =
        compile(&Grammar::JsonSchema(json!({"type": "string", "maxLength": 3000})));
    assert!(feed(&mut *constraint, &format!("\"{}", "abé".repeat(1000)), &mut Rng::with_seed(0)));
    assert_eq!(allowed(&mut *constraint), [id("\"")]);
}
