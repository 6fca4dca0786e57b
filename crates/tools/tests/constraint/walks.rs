//! Whatever a model draws from the masks, the parser finds calls that match their schemas.

use fastrand::Rng;
use serde_json::{Value, json};
use tokenmill_grammar::Grammar;
use tokenmill_tools::format::{Notation, spell};
use tokenmill_tools::{FORMATS, Start};

use crate::model::{KINDS, Markers, Reply, Request};

/// What a model might write to begin or end something.
fn phrases(request: &Request) -> Vec<String> {
    let (format, thinking) = (request.syntax.format, request.syntax.thinking.unwrap());
    let calls = format.layouts.iter().chain(format.slips).flat_map(|layout| {
        ["get", "get_x"]
            .map(|name| spell(&[format.opening, layout].concat(), name, "abcdefghi", "{\"n\": x}"))
    });
    let others =
        [thinking.close, "\n</parameter>\n", "<|\"|>", "null", "12", "[1]"].map(String::from);
    calls.chain(others).chain([spell(thinking.open, "", "", "")]).collect()
}

/// The replies that ended, each checked against the request.
fn replies(request: &Request, count: usize, rng: &mut Rng) -> Vec<Reply> {
    let (start, phrases) = (request.build(), phrases(request));
    // In JSON the formats are llguidance's, which allow a leap second in any minute.
    let checks_formats = request.syntax.format.notation != Notation::Json;
    let validator = |schema| {
        jsonschema::options().should_validate_formats(checks_formats).build(schema).unwrap()
    };
    let validators: Vec<_> = request.tools.iter().map(|tool| validator(&tool.parameters)).collect();
    let replies: Vec<_> = (0..count).filter_map(|_| request.walk(&*start, &phrases, rng)).collect();
    let format = request.syntax.format.name;
    for reply in &replies {
        for (name, arguments, is_whole) in &reply.calls {
            let tool = request.callable.iter().find(|&&index| request.tools[index].name == *name);
            let tool = *tool.filter(|_| *is_whole).unwrap_or_else(|| panic!("{format}: {reply:?}"));
            match serde_json::from_str::<Value>(arguments) {
                Ok(value) => assert!(validators[tool].is_valid(&value), "{format}: {reply:?}"),
                // JSON has no largest number, but this reader has.
                Err(error) => {
                    assert!(error.to_string().contains("out of range"), "{format}: {reply:?}")
                }
            }
        }
        assert!(request.parallel || reply.calls.len() <= 1, "{format}: {reply:?}");
        assert!(!request.required || !reply.calls.is_empty(), "{format}: {reply:?}");
        if request.answer.is_some() {
            let conforms = ["{yes}", "no"].contains(&reply.text.as_str());
            assert!(
                conforms || reply.text.is_empty() && !reply.calls.is_empty(),
                "{format}: {reply:?}"
            );
        }
    }
    assert!(replies.len() * 2 >= count, "{format}: only {} walks ended", replies.len());
    replies
}

#[test]
fn every_format_keeps_to_every_choice() {
    let mut rng = Rng::with_seed(1);
    let choices: [(&[usize], bool); 5] =
        [(&[0, 1], false), (&[0, 1], true), (&[1], true), (&[0], false), (&[], false)];
    for format in FORMATS {
        for (callable, required) in choices {
            let mut calls = 0;
            for markers in KINDS.repeat(2) {
                let request = Request {
                    callable: callable.to_vec(),
                    required,
                    parallel: rng.bool(),
                    start: [Start::Turn, Start::Turn, Start::Thinking][rng.usize(..3)],
                    answer: (rng.u8(..3) == 0)
                        .then(|| Grammar::Choice(vec!["{yes}".into(), "no".into()])),
                    limit: rng.bool().then(|| rng.usize(..8)),
                    sentence: rng.bool().then_some("Enough."),
                    ..Request::new(format.name, markers)
                };
                calls +=
                    replies(&request, 4, &mut rng).iter().map(|it| it.calls.len()).sum::<usize>();
            }
            assert!(calls > 0 || callable.len() < 2, "{} made no call", format.name);
        }
    }
}

fn properties() -> Vec<Value> {
    let formats = ["date-time", "time", "date", "duration", "ipv4", "ipv6", "uuid"];
    let mut schemas = vec![
        json!(true),
        json!({"type": "string"}),
        json!({"type": "string", "minLength": 2, "maxLength": 5}),
        json!({"type": ["string", "null"], "minLength": 2, "maxLength": 70}),
        json!({"type": "string", "minLength": 1, "maxLength": 65536}),
        json!({"type": "string", "pattern": "^[a-c/]+\\d$"}),
        json!({"type": "string", "pattern": "\"[<>]", "maxLength": 9}),
        json!({"enum": ["a", "ab", "12", "", "x\ny", "null"]}),
        json!({"enum": [1, 2.5, true, null, "a", [1, "b"], {"k": {"j": []}}]}),
        json!({"const": "true"}),
        json!({"type": "integer", "minimum": -3, "exclusiveMaximum": 120}),
        json!({"type": ["number", "boolean", "null"]}),
        json!({"type": ["string", "integer"], "minimum": 50}),
        json!({"anyOf": [{"type": "string", "maxLength": 2}, {"type": "null"}]}),
        json!({"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "boolean"}}]}),
        json!({"type": "array", "items": {"type": "string"}, "minItems": 2, "maxItems": 3}),
        json!({"type": "array", "prefixItems": [{"type": "null"}, {"const": 3}], "items": false}),
        json!({"type": "array", "maxItems": 0}),
        json!({"type": "object", "additionalProperties": {"type": "integer"}, "required": ["k"]}),
        json!({"type": "object", "properties": {"a:b": {"type": "null"}, "c": false, "d": {"const": 1}},
            "required": ["a:b"]}),
        json!({"$ref": "#/$defs/tree"}),
        json!({"allOf": [{"type": "object", "properties": {"a": {"type": "integer", "minimum": 1}}},
            {"properties": {"a": {"maximum": 3}}, "required": ["a"], "additionalProperties": false}]}),
    ];
    schemas.extend(formats.map(|format| json!({"type": "string", "format": format})));
    schemas
}

#[test]
fn arguments_match_their_schema_in_every_notation() {
    let mut rng = Rng::with_seed(2);
    let tree = json!({"type": "object", "required": ["n"],
        "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/$defs/tree"}}});
    let notations = [
        ("hermes", Markers::Added),
        ("qwen-xml", Markers::Spelled),
        ("gemma", Markers::Control),
        ("gemma", Markers::Spelled),
    ];
    for (format, markers) in notations {
        for property in properties() {
            let schema = json!({"type": "object", "required": ["v"], "$defs": {"tree": tree},
                "properties": {"flag": {"type": "boolean"}, "v": property}});
            let request = Request::new(format, markers).with_tool(schema, true);
            replies(&Request { start: Start::Answer, ..request }, 5, &mut rng);
        }
    }
}

#[test]
fn the_arguments_as_a_whole_may_have_any_shape() {
    let mut rng = Rng::with_seed(3);
    let record = |key: &str| json!({"properties": {key: {"type": "null"}}, "required": [key]});
    let many = (0..70).map(|number| (format!("k{number}"), json!({"type": "boolean"})));
    let schemas = [
        json!({}),
        json!({"type": "object", "properties": {}}),
        json!({"anyOf": [record("a"), record("b")]}),
        json!({"allOf": [record("a"), record("b")]}),
        json!({"$ref": "#/definitions/a", "definitions": {"a": record("a")}}),
        json!({"properties": {"a": {"const": 1}}, "additionalProperties": {"type": "boolean"}}),
        json!({"properties": many.collect::<Value>(), "required": ["k3", "k68"]}),
    ];
    for format in ["mistral-list", "qwen-xml", "gemma"] {
        for schema in &schemas {
            let request = Request::new(format, Markers::Control).with_tool(schema.clone(), true);
            replies(&Request { start: Start::Answer, ..request }, 5, &mut rng);
        }
    }
}
