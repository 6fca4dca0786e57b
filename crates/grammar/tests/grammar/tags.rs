use fastrand::Rng;
use serde_json::{Value, json};
use tokenmill_grammar::{Grammar, Structure};

use crate::model::*;

fn tags(structures: &[(&str, Option<Value>, &str)], triggers: &[&str]) -> Grammar {
    let structure = |(begin, schema, end): &(&str, Option<Value>, &str)| Structure {
        begin: (*begin).into(),
        schema: schema.clone(),
        end: (*end).into(),
    };
    Grammar::StructuralTag {
        structures: structures.iter().map(structure).collect(),
        triggers: triggers.iter().map(|&trigger| trigger.into()).collect(),
    }
}

#[test]
fn text_is_free_until_a_trigger_and_again_after_the_end() {
    let grammar = tags(
        &[
            ("<f=a>", Some(json!({"type": "object"})), "</f>"),
            ("<f=ab>", Some(json!({"type": "integer"})), "</f>"),
            ("<call>", None, ""),
        ],
        &["<f=", "<call>"],
    );
    let valid =
        ["", "é <f </f>\n<", "<<f=a>{\"<f=\": 1}</f>ok<f=ab>12</f><f=a>{}</f>", "x<call>[1] y"];
    let invalid = ["<f=", "<f=c>", "<f=a>1</f>", "<f=a>{}", "<f=a>{}</f><f=x", "<call>x"];
    assert_language(&grammar, &valid, &invalid);
}

#[test]
fn every_trigger_in_a_finished_walk_starts_a_structure() {
    let grammar = tags(
        &[("ab=", Some(json!({"enum": [1, true]})), ";"), ("ca", Some(json!({"const": 2})), "")],
        &["ab", "ca"],
    );
    let structure = ::regex::Regex::new(r"ab=\s*(1|true);|ca\s*2").unwrap();
    let texts = walks(&grammar, "abc");
    assert!(texts.iter().any(|text| structure.is_match(text)));
    for text in texts {
        let free = structure.replace_all(&text, "-");
        assert!(!free.contains("ab") && !free.contains("ca"), "{text:?}");
    }
}

#[test]
fn tags_may_hold_control_tokens() {
    let controls = |constraint: &mut dyn tokenmill_sampling::Constraint| {
        allowed(constraint)
            .into_iter()
            .filter(|&token| MODEL.tokenizer.is_control(token))
            .collect::<Vec<_>>()
    };
    let mut rng = Rng::with_seed(5);
    for (lead, trigger) in [("", "<|tool|>"), ("", "<|to"), ("\n", "\n<|tool|>f")] {
        let grammar = tags(&[(&format!("{lead}<|tool|>f"), None, "!<|/tool|>")], &[trigger]);
        let mut constraint = compile(&grammar);
        for free in ["", "ab", ""] {
            assert!(feed(&mut *constraint, &format!("{free}{lead}"), &mut rng));
            assert_eq!(controls(&mut *constraint), ["<|end|>", "<|eot|>", "<|tool|>"].map(id));
            constraint.accept(id("<|tool|>")).unwrap();
            assert!(feed(&mut *constraint, "f\"a", &mut rng));
            assert_eq!(controls(&mut *constraint), [0; 0]);
            assert!(feed(&mut *constraint, "\"!", &mut rng));
            assert_eq!(allowed(&mut *constraint), [id("<|/tool|>")]);
            constraint.accept(id("<|/tool|>")).unwrap();
        }
        assert_language(&grammar, &["plain"], &["\n<|tool|>f oops"]);
    }
}

#[test]
fn a_hundred_tools_work() {
    let begins: Vec<_> = (0..100).map(|number| format!("<f={number}>")).collect();
    let schema = |number: usize| match number {
        0 => json!({"type": "object", "properties": {}}),
        _ => json!({"type": "object", "required": ["text"],
            "properties": {"text": {"type": "string", "maxLength": 65536}, format!("n{number}"): {"type": "number"}}}),
    };
    let tools: Vec<_> = begins
        .iter()
        .enumerate()
        .map(|(number, begin)| (&**begin, Some(schema(number)), "</f>"))
        .collect();
    let valid = r#"<f=0>{}</f><f=99>{"text": "ab", "n99": 1}</f>"#;
    assert_language(&tags(&tools, &["<f="]), &[valid], &["<f=9>{}</f>"]);
}

#[test]
fn tags_and_triggers_must_match_up() {
    assert_refused(&tags(&[], &[]), "at least one");
    assert_refused(&tags(&[("<a>", None, "")], &["<b"]), "no trigger starts the tag \"<a>\"");
    assert_refused(
        &tags(&[("<a>", None, "")], &["<a", "<b"]),
        "no tag starts with the trigger \"<b\"",
    );
    assert_refused(&tags(&[("<a>", None, "")], &[""]), "empty");
    assert_refused(&tags(&[("<a>", Some(json!({"not": {}})), "")], &["<a"]), "`not` at #");
}
