//! Thinking before an answer grammar, and its limit.

use serde_json::json;
use tokenmill_grammar::Grammar;
use tokenmill_tools::Start;

use crate::model::{KINDS, Markers, Request};

const CALL: &str = "<tool_call>\n{\"name\": \"get\", \"arguments\": {\"n\": 12}}\n</tool_call>";

#[test]
fn every_kind_of_answer_grammar_starts_when_thinking_ends() {
    let grammars = [
        Grammar::JsonObject,
        Grammar::JsonSchema(json!({"type": "object"})),
        Grammar::Regex(r"\{\}".into()),
        Grammar::Choice(vec!["{}".into()]),
        Grammar::Source("root ::= \"{}\"".into()),
    ];
    for (answer, markers) in
        grammars.into_iter().flat_map(|it| KINDS.map(|kind| (Some(it.clone()), kind)))
    {
        let request =
            Request { answer: answer.clone(), ..Request::new("hermes", markers).without_tools() };
        request.check(
            &["{}", "<think>\nHm\n</think>\n\n{}"],
            &["Hi", "<think>Hm", "<think></think>Hi"],
        );
        Request { start: Start::Thinking, ..request.clone() }
            .check(&["Hm</think>{}"], &["{}", "</think>\n\n\n{}", "</think><think></think>{}"]);
        Request { start: Start::Answer, ..request }.check(&["{}"], &["<think></think>{}"]);

        let thought = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final";
        Request { answer, ..Request::new("harmony", markers).without_tools() }.check(
            &[
                &format!("{thought}<|message|>{{}}"),
                &format!("{thought} <|constrain|>json<|message|>{{}}"),
            ],
            &[&format!("{thought}<|message|>Hi"), "{}", "<|channel|>analysis<|message|>Hm<|end|>"],
        );
    }
}

#[test]
fn with_tools_and_a_grammar_the_reply_is_a_call_or_an_answer() {
    let request =
        Request { answer: Some(Grammar::JsonObject), ..Request::new("hermes", Markers::Added) };
    request.check(
        &["{}", CALL, &format!("<think></think>\n\n{CALL}")],
        &["Hi", &format!("{{}}{CALL}")],
    );
    Request { required: true, ..request }.check(&[CALL], &["{}"]);
}

#[test]
fn a_call_inside_thinking_is_held_and_not_cut_by_the_limit() {
    for markers in KINDS {
        let request =
            Request { start: Start::Thinking, required: true, ..Request::new("hermes", markers) };
        request.check(&[&format!("Hm {CALL}")], &["Hm", &CALL.replace("12", "x")]);
        Request { limit: Some(5), ..request }.check(&[CALL], &[]);
    }
}

#[test]
fn the_limit_forces_the_sentence_and_the_marker_once() {
    for markers in KINDS {
        let plain = Request::new("hermes", markers).without_tools();
        let request = Request {
            limit: Some(3),
            sentence: Some(" Done.\n</think>"),
            start: Start::Thinking,
            ..plain.clone()
        };
        let closed = "abc Done.\n</think>\n\n";
        request
            .check(&[&format!("{closed}Hi"), "ab"], &["abcd", "abc", &format!("{closed}<think>")]);
        // The euro sign is three tokens.
        request.check(&["ab€ Done.\n</think>\n\nHi"], &["ab€d"]);

        let mut constraint = request.build();
        assert!(request.feed(&mut *constraint, "abc"));
        let forced = constraint.forced().into_iter().flat_map(|token| request.bytes(token));
        assert!(forced.copied().collect::<Vec<_>>().starts_with(b" Done."));

        Request { limit: Some(0), ..plain }
            .check(&["Hi", "<think>\n</think>\n\nHi"], &["<think>a"]);
        let next = "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>";
        Request { limit: Some(1), ..Request::new("harmony", markers).without_tools() }.check(
            &[&format!("{next}final<|message|>Hi")],
            &[&format!("{next}analysis<|message|><|end|>")],
        );
    }
}
