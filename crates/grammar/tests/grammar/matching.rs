use std::thread;

use fastrand::Rng;
use serde_json::json;
use tokenmill_grammar::{Compiler, Grammar};

use crate::model::*;

fn choice(choices: &[&str]) -> Grammar {
    Grammar::Choice(choices.iter().map(|&choice| choice.into()).collect())
}

#[test]
fn a_choice_is_exactly_one_of_its_strings() {
    let choices = ["a", "ab", "abc d", "", "\"/\\\n\0\u{7f}", "[x]*", "é😀", "<|tool|>"];
    assert_language(&choice(&choices), &choices, &["abc", "b", "x", "aa", "é"]);
    assert!(walks(&choice(&choices), "").iter().all(|text| choices.contains(&text.as_str())));
    assert_language(&choice(&[""]), &[""], &["a"]);
    assert_refused(&choice(&[]), "empty");
}

#[test]
fn every_tokenization_is_allowed() {
    assert_eq!(allowed(&mut *compile(&choice(&["abc"]))), [id("a"), id("ab"), id("abc")]);
}

#[test]
fn a_complete_text_allows_every_end_token_and_then_nothing_else() {
    let mut constraint = compile(&Grammar::Regex("a+".into()));
    assert!(constraint.accept(id("<|eot|>")).is_err());
    constraint.accept(id("a")).unwrap();
    assert_eq!(allowed(&mut *constraint), [id("a"), id("aa"), id("<|end|>"), id("<|eot|>")]);
    for _ in 0..2 {
        constraint.accept(id("<|eot|>")).unwrap();
        assert_eq!(allowed(&mut *constraint), [id("<|end|>"), id("<|eot|>")]);
        assert!(constraint.forced().is_empty());
    }
}

#[test]
fn text_never_allows_control_tokens_padding_or_bad_utf8() {
    for grammar in [Grammar::Regex("(?s).+".into()), source("root ::= .+")] {
        let mut constraint = compile(&grammar);
        assert!(allowed(&mut *constraint).contains(&id("<call>")));
        for token in [id("<|tool|>"), 0x80, 0xFF, MODEL.tokenizer.vocab_size() as u32, u32::MAX] {
            assert!(constraint.accept(token).is_err());
        }
        constraint.accept(0xC3).unwrap();
        assert_eq!(allowed(&mut *constraint), (0x80..0xC0).collect::<Vec<_>>());
    }
}

#[test]
fn forced_text_comes_in_its_usual_tokens() {
    let forced = |grammar| compile(&grammar).forced();
    assert_eq!(forced(Grammar::Regex("name true[xy]".into()))[..2], [id("name"), id(" ")]);
    assert_eq!(forced(choice(&["x", "xy"])), [id("x")]);
    assert_eq!(forced(source("start: \"x\" \"y\"?")), [id("x")]);
    // `ab` would span the end of the forced text.
    assert_eq!(forced(Grammar::Regex("-a[bx]".into())), [id("-")]);
    assert_eq!(forced(choice(&["-é", "-è"])), [id("-")]);
    assert_eq!(forced(choice(&["x", "y"])), [0; 0]);
    assert_eq!(forced(Grammar::Regex("x{900000}".into())), [id("x"); 128]);

    let schema = json!({"properties": {"name": {}}, "required": ["name"], "type": "object"});
    let mut constraint = compile(&Grammar::JsonSchema(schema));
    constraint.accept(id("{\"")).unwrap();
    assert_eq!(constraint.forced(), [id("name")]);
}

#[test]
fn forks_and_cached_grammars_are_independent() {
    let grammar = Grammar::Regex("-(ax|by)".into());
    let mut original = compile(&grammar);
    original.accept(id("-")).unwrap();
    thread::scope(|scope| {
        for (first, second) in [("a", "x"), ("b", "y")] {
            let mut fork = original.fork();
            scope.spawn(move || {
                fork.accept(id(first)).unwrap();
                assert_eq!(allowed(&mut *fork), [id(second)]);
            });
        }
    });
    assert!(feed(&mut *original, "by", &mut Rng::with_seed(0)));
    assert_eq!(allowed(&mut *compile(&grammar)), [id("-")]);
}

#[test]
fn a_model_with_no_end_token_is_refused() {
    let error =
        Compiler::new(MODEL.tokenizer.clone(), 256).compile(&Grammar::JsonObject).err().unwrap();
    assert!(error.to_string().contains("no token that ends"), "{error}");
}
