//! Tests run on threads with a 2 MiB stack, as masks do in the engine.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use tokenmill_grammar::Grammar;

use crate::model::*;

const DEEP: usize = 50_000;

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    open.repeat(depth) + inner + &close.repeat(depth)
}

/// `link` with `@` as each number and `+1` as the next.
fn chain(link: &str, length: usize) -> String {
    let line = |index: usize| {
        link.replace("@+1", &(index + 1).to_string()).replace('@', &index.to_string()) + "\n"
    };
    (0..length).map(line).collect()
}

fn references(length: usize, link: impl Fn(Value) -> Value) -> Grammar {
    let next = |index: usize| json!({"$ref": format!("#/d/{}", index + 1)});
    let links = (0..length).map(|index| link(next(index))).chain([json!({"type": "object"})]);
    Grammar::JsonSchema(json!({"$ref": "#/d/0", "d": links.collect::<Vec<_>>()}))
}

#[test]
fn deep_nesting_is_refused() {
    let deep =
        (0..DEEP).fold(json!({}), |inner, _| Map::from_iter([("items".into(), inner)]).into());
    let schema = Grammar::JsonSchema(deep);
    assert_refused(&schema, "levels of nesting");
    // Dropping it would recurse.
    std::mem::forget(schema);

    assert_refused(&Grammar::Regex(nested("(", "a", ")", DEEP)), "nested");
    assert_refused(&Grammar::Regex(nested("[", "a", "]", DEEP)), "nested");
    assert_refused(&Grammar::Regex(nested("", "a", "*", DEEP)), "nested");
    assert_refused(&source(&format!("root ::= {}", nested("(", ".", ")", DEEP))), "levels");
    assert_refused(&source(&format!("root ::= {}", nested("", ".", "?", DEEP))), "levels");
    assert_refused(
        &source(&format!("start: {}", nested("(", "/a/", ")", DEEP))),
        "rules and groups",
    );
    assert_refused(
        &source(&format!("start: {}", nested("~", "/a/", "", DEEP))),
        "rules and groups",
    );
    assert_refused(
        &source(&format!("start: %json {}", nested("[", "", "]", DEEP))),
        "recursion limit",
    );
}

#[test]
fn long_chains_are_refused() {
    assert_refused(&references(DEEP, |next| next), "too large");
    assert_refused(&references(5_000, |next| next), "levels of schemas and references");
    assert_refused(
        &source(&format!("root ::= r0\n{}r{DEEP} ::= .", chain("r@ ::= r@+1", DEEP))),
        "levels",
    );
    assert_refused(&source(&format!("start: r0\n{}", chain("r@: r@+1", DEEP))), "rules and groups");
    assert_refused(&source(&format!("start: T0\n{}", chain("T@: T@+1", DEEP))), "rules and groups");
}

#[test]
fn the_deepest_grammars_that_pass_also_run() {
    let rules = format!("start: r0\n{}r9990: \"b\"", chain("r@: \"a\" r@+1", 9_990));
    assert!(feed(&mut *compile(&source(&rules)), "aaaa", &mut Rng::with_seed(0)));
    let terminals = |depth| {
        let links = chain("T@: \"a\" T@+1 | \"c\"", depth);
        source(&format!("start: X\nX: /[^\"]*/ & ~T0\n{links}T{depth}: \"b\""))
    };
    assert_language(&terminals(990), &["aab"], &["aac"]);
    assert_refused(&terminals(9_000), "levels of terminals");
    let gbnf = format!("root ::= r0\n{}r490 ::= \"b\"", chain("r@ ::= (\"a\" r@+1)?", 490));
    assert_language(&source(&gbnf), &["aaa"], &["ab"]);
    assert_language(&Grammar::Regex(nested("(a", "b", ")?", 60)), &["aaa"], &["ab"]);
    assert_language(
        &references(240, |next| json!({"type": "array", "items": next})),
        &["[[[]]]"],
        &["[1]"],
    );
    let stairs = Grammar::Choice((1..1_400).map(|length| "a".repeat(length) + "b").collect());
    assert_language(&stairs, &["aaaab"], &["aa"]);
    assert_language(
        &Grammar::JsonObject,
        &[&format!("{{\"a\":{}}}", nested("[", "", "]", 500))],
        &[],
    );
}

#[test]
fn a_cycle_with_no_way_out_is_refused() {
    let schemas = [
        json!({"$ref": "#"}),
        json!({"$ref": "#/a", "a": {"$ref": "#/b"}, "b": {"anyOf": [{"$ref": "#/a"}]}}),
        json!({"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]}),
        json!({"anyOf": [{"type": "null"}, {"$ref": "#/a"}], "a": {"type": "array", "minItems": 1, "items": {"$ref": "#/a"}}}),
    ];
    let sources = [
        "root ::= root",
        "root ::= \"a\" root",
        "root ::= a\na ::= b\nb ::= a",
        "start: a\na: \"x\" a",
    ];
    for grammar in schemas.map(Grammar::JsonSchema).into_iter().chain(sources.map(source)) {
        assert_refused(&grammar, "no way to end");
    }
    assert_refused(&source("start: A\nA: \"x\" A"), "circular");
}

#[test]
fn huge_counts_are_refused() {
    assert_refused(&Grammar::Regex("a{4000000000}".into()), "repeats");
    assert_refused(&Grammar::Regex("((a{1000}){1000}){1000}".into()), "repeats");
    assert_refused(&source("root ::= .{99999999999999999999}"), "at most");
    assert_refused(&source("root ::= .{100000}{100000}{100000}"), "shortest text");
    assert_refused(&source("start: /a/{2000000000}"), "at most");
    assert_refused(&Grammar::JsonSchema(json!({"minItems": 1e15})), "at most");
    assert_refused(&Grammar::Regex(r"\pL".repeat(10_000)), "Unicode classes");
    assert_refused(&source(&format!("start: {}\na: /./?", "a ".repeat(DEEP))), "optional parts");
    let uri = |length| json!({"type": "string", "format": "uri", "maxLength": length});
    assert_refused(
        &Grammar::JsonSchema(json!({"anyOf": (20..1000).map(uri).collect::<Vec<_>>()})),
        "too large",
    );
    assert_refused(&Grammar::Choice(vec!["a".repeat(2 << 20)]), "bytes");
}

#[test]
fn exponential_grammars_are_refused() {
    let gbnf = format!("root ::= r0\n{}r60 ::= \"a\"", chain("r@ ::= r@+1 r@+1", 60));
    assert_refused(&source(&gbnf), "shortest text");
    assert_refused(
        &source(&format!("start: r0\n{}r60: \"a\"", chain("r@: r@+1 r@+1", 60))),
        "shortest text",
    );
    assert_refused(
        &source(&format!("start: T0\n{}T60: \"a\"", chain("T@: T@+1 T@+1", 60))),
        "expanded terminal",
    );
    let doubling = references(60, |mut next| {
        next["type"] = "object".into();
        json!({"type": "object", "properties": {"a": next, "b": next}})
    });
    assert_refused(&doubling, "merged");
    let either = |index| json!({"anyOf": [{"required": [format!("a{index}")]}, {"required": [format!("b{index}")]}]});
    assert_refused(
        &Grammar::JsonSchema(json!({"allOf": (0..40).map(either).collect::<Vec<_>>()})),
        "merged",
    );
}

#[test]
fn terminals_that_stall_on_one_character_are_refused() {
    assert_refused(&Grammar::Regex("[a-z]?".repeat(20_000)), "optional parts in a row");
    assert_refused(
        &source(&format!("root ::= {}", "[a-z]? ".repeat(5_000))),
        "optional parts in a row",
    );
    let lark = format!("start: T0\n{}T400: /[a-z]/", chain("T@: (T@+1 | \"@\"){1,2}", 400));
    assert_refused(&source(&lark), "repetitions that start together");
    assert_language(&Grammar::Regex("[a-z]?".repeat(100)), &["abc"], &["1"]);
}

#[test]
fn sharing_a_definition_many_times_is_not_exponential() {
    let shared =
        references(60, |next| json!({"type": "object", "properties": {"a": next, "b": next}}));
    assert_language(&shared, &[r#"{"a":{"b":{}}}"#], &[r#"{"a":1}"#]);
}

#[test]
fn a_reply_that_outgrows_the_parser_fails_for_good() {
    let mut constraint =
        compile(&source(&format!("root ::= \"x\" root {} | \"x\"", "\"y\"? ".repeat(50))));
    let error = (0..5_000).find_map(|_| constraint.accept(id("x")).err()).unwrap();
    assert!(error.contains("too complex"), "{error}");
    assert_eq!(constraint.fork().allowed(), Err(error));
    assert!(constraint.forced().is_empty());
}
