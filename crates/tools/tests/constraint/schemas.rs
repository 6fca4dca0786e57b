//! Schemas that are large, sloppy or impossible.

use serde_json::{Value, json};
use tokenmill_tools::Tool;
use tokenmill_tools::constraint::BuildError;

use crate::model::{Markers, Request};

const NOTATIONS: [&str; 3] = ["hermes", "qwen-xml", "gemma"];

fn request(format: &str, parameters: Value, strict: bool) -> Request {
    Request::new(format, Markers::Control).with_tool(parameters, strict)
}

/// A call whose arguments are strings and numbers.
fn call(format: &str, name: &str, arguments: &Value) -> String {
    let members = arguments.as_object().unwrap().iter();
    let raw = |value: &Value, mark: &str| {
        value.as_str().map_or(value.to_string(), |it| [mark, it, mark].concat())
    };
    match format {
        "hermes" => format!(
            "<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>"
        ),
        "qwen-xml" => {
            let tags = members
                .map(|(key, it)| format!("<parameter={key}>\n{}\n</parameter>\n", raw(it, "")));
            format!(
                "<tool_call>\n<function={name}>\n{}</function>\n</tool_call>",
                tags.collect::<String>()
            )
        }
        _ => {
            let pairs: Vec<_> =
                members.map(|(key, it)| format!("{key}:{}", raw(it, "<|\"|>"))).collect();
            format!("<|tool_call>call:{name}{{{}}}<tool_call|>", pairs.join(","))
        }
    }
}

#[track_caller]
fn check(parameters: Value, valid: &[Value], invalid: &[Value]) {
    for format in NOTATIONS {
        let request = request(format, parameters.clone(), false);
        valid.iter().for_each(|it| request.check(&[&call(format, "get", it)], &[]));
        invalid.iter().for_each(|it| request.check(&[], &[&call(format, "get", it)]));
    }
}

fn refusal(request: &Request) -> String {
    match request.try_build().err() {
        Some(BuildError::Tool(error)) => error.to_string(),
        other => panic!("{}: {other:?}", request.syntax.format.name),
    }
}

#[test]
fn arguments_come_in_any_order_and_none_is_made_up() {
    let integer = json!({"type": "integer"});
    let schema =
        json!({"properties": {"a": integer, "b": integer, "c": integer}, "required": ["b"]});
    check(
        schema.clone(),
        &[json!({"b": 1}), json!({"c": 1, "b": 2, "a": 3})],
        &[json!({}), json!({"a": 1, "c": 2}), json!({"b": 1, "d": 2})],
    );
    request("gemma", schema, true).check(&[], &["<|tool_call>call:get{b:1,b:1}<tool_call|>"]);
    check(json!({"type": "object", "properties": {}}), &[json!({})], &[json!({"a": 1})]);
    check(json!({"type": "object"}), &[json!({}), json!({"a": 1, "b": "x"})], &[]);
}

#[test]
fn a_string_holds_anything_but_its_terminator() {
    let schema = json!({"properties": {"s": {"type": "string"}}});
    let texts =
        ["", "\n", " a\n\nb \"c\" \\ é\n", "<b></parameter> </function>", "12", "{\"a\": 1}"];
    check(schema.clone(), &texts.map(|text| json!({"s": text})), &[]);
    for text in ["a\n</parameter>b", "</parameter>"] {
        let call = call("qwen-xml", "get", &json!({"s": text}));
        request("qwen-xml", schema.clone(), true).check(&[], &[&call]);
    }
}

#[test]
fn whitespace_is_bounded() {
    let call = call("hermes", "get", &json!({"n": 1}));
    let request = Request::new("hermes", Markers::Control);
    request.check(&[&call], &[]);
    for (place, _) in call.match_indices(['{', '}', ':', '1', '\n']) {
        let padded = [&call[..place], &" ".repeat(200), &call[place..]].concat();
        request.check(&[], &[&padded]);
    }
}

#[test]
fn a_hundred_tools_each_keep_their_own_definitions() {
    let tool = |number: usize| Tool {
        name: format!("tool{number}"),
        parameters: match number {
            0 => json!({"type": "object", "properties": {}}),
            1 => json!({"properties": {"v": {"type": "string", "maxLength": 65536}}}),
            _ => {
                json!({"properties": {"v": {"$ref": "#/$defs/v"}}, "$defs": {"v": {"const": number}}})
            }
        },
        strict: number < 50,
    };
    for format in NOTATIONS {
        let request = Request {
            tools: (0..100).map(tool).collect(),
            callable: (0..100).collect(),
            ..Request::new(format, Markers::Control)
        };
        let long = call(format, "tool1", &json!({"v": "long ".repeat(200)}));
        request.check(
            &[
                &call(format, "tool0", &json!({})),
                &long,
                &call(format, "tool99", &json!({"v": 99})),
            ],
            &[&call(format, "tool98", &json!({"v": 99}))],
        );
    }
}

#[test]
fn an_unsupported_keyword_loosens_only_itself_unless_the_tool_is_strict() {
    let odd = json!({"type": "integer", "minimum": 5, "not": {"const": 7}});
    let schema = json!({"properties": {"a": odd, "b": {"enum": ["x"]}}, "required": ["a"]});
    check(
        schema.clone(),
        &[json!({"a": 7, "b": "x"})],
        &[json!({"a": 4}), json!({"a": 5, "b": "y"})],
    );
    for format in NOTATIONS {
        assert_eq!(
            refusal(&request(format, schema.clone(), true)),
            "tool 0: `get`: the schema keyword `not` at #/properties/a cannot be enforced"
        );
    }
    let counted = json!({"properties": {"a": {"type": "object", "minProperties": 1}}});
    let error = refusal(&request("gemma", counted, true));
    assert!(error.contains("`minProperties` at #/properties/a"), "{error}");
}

#[test]
fn a_sloppy_or_impossible_argument_loosens_only_itself() {
    let faults = [
        json!("string"),
        json!({"type": "int", "required": true}),
        json!({"$ref": "#/nowhere"}),
        json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        json!({"type": "integer", "minimum": 9, "maximum": 1}),
        json!({"pattern": "(?=a)"}),
    ];
    for fault in faults {
        let schema = json!({"properties": {"a": fault, "b": {"const": 1}}, "required": ["a", "b"]});
        check(
            schema.clone(),
            &[json!({"a": 3, "b": 1})],
            &[json!({"a": 3, "b": 2}), json!({"b": 1})],
        );
        for format in NOTATIONS {
            let error = refusal(&request(format, schema.clone(), true));
            assert!(error.contains("#/properties/a"), "{error}");
        }
    }
}

#[test]
fn deep_nesting_and_endless_cycles_are_refused_even_if_not_strict() {
    let deep = (0..120).fold(json!({}), |inner, _| json!({"items": inner}));
    let cycle = json!({"type": "object", "required": ["a", "next"],
        "properties": {"a": {"type": "null"}, "next": {"$ref": "#"}}});
    for (schema, cause) in
        [(deep, "nesting"), (cycle, "no way to end"), (json!({"$ref": "#"}), "no way to end")]
    {
        for format in NOTATIONS {
            let error = refusal(&request(format, schema.clone(), false));
            assert!(error.contains(cause), "{format}: {error}");
        }
    }
}

#[test]
fn a_listed_array_or_object_must_fit_the_keywords_beside_it() {
    let objects = json!({
        "enum": [{"n": 1}, {"n": 2, "m": 2}, {"m": 3}, {"n": "a"}],
        "properties": {"n": {"type": "integer"}}, "required": ["n"], "maxProperties": 1,
    });
    let unfit = [json!({"n": 2, "m": 2}), json!({"m": 3}), json!({"n": "a"})];
    let arrays = json!({"enum": [[1], [1, 2], ["a"]], "items": {"type": "integer"}, "maxItems": 1});
    for (format, schema, valid, invalid) in [
        ("qwen-xml", objects.clone(), json!({"n": 1}), unfit.to_vec()),
        ("gemma", objects, json!({"n": 1}), unfit.to_vec()),
        (
            "gemma",
            json!({"properties": {"v": arrays}}),
            json!({"v": [1]}),
            vec![json!({"v": [1, 2]})],
        ),
    ] {
        let request = request(format, schema, true);
        request.check(&[&call(format, "get", &valid)], &[]);
        invalid.iter().for_each(|it| request.check(&[], &[&call(format, "get", it)]));
    }
}
