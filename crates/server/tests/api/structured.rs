//! Replies that are held to a grammar.

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, last_frame, list, say, script, with};
use crate::model::{ANN, END, MARK, Setup, sentencepiece_tokenizer};

/// The reply of a model that would like to say `wish`.
#[track_caller]
fn content(client: &Client, wish: &str, fields: Value) -> String {
    let request = with(&with(&say(wish), json!({"temperature": 0})), fields);
    let choice = client.ok(CHAT, &request)["choices"][0].take();
    assert_eq!(choice["finish_reason"], "stop", "{choice}");
    choice["message"]["content"].as_str().unwrap().into()
}

#[test]
fn every_way_to_give_a_schema_enforces_it_with_its_keys_in_order() {
    let client = Client::start();
    let schema = json!({"type": "object", "properties": {"z": {"const": 1}, "a": {"const": null}},
                        "required": ["a", "z"], "additionalProperties": false});
    let named = json!({"name": "n", "description": "d", "strict": true, "schema": schema});
    for fields in [
        json!({"guided_json": schema}),
        json!({"guided_json": schema.to_string()}),
        json!({"response_format": {"type": "json_object", "schema": schema}}),
        json!({"response_format": {"type": "json_schema", "json_schema": named}}),
        json!({"response_format": {"type": "text"}, "guided_json": schema, "grammar": ""}),
    ] {
        let fields = with(&fields, json!({"bad_words": ["\n", "\r", " "]}));
        assert_eq!(content(&client, r#"{"a":2,"z":true}"#, fields), r#"{"z":1,"a":null}"#);
    }
    let any_object = json!({"response_format": {"type": "json_object"}});
    assert_eq!(content(&client, r#"["k":[1]} and so on"#, any_object), r#"{"k":[1]}"#);
}

#[test]
fn patterns_choices_and_grammars_hold_the_whole_reply() {
    let client = Client::start();
    let gbnf = "root ::= the_word \"!\"\n  the_word ::= \"c\" [a-z] \"t\"";
    for fields in [
        json!({"guided_regex": "^c[a-z]t!$"}),
        json!({"guided_choice": ["cut!", "cat!"]}),
        json!({"guided_grammar": gbnf}),
        json!({"grammar": gbnf}),
        json!({"guided_grammar": "start: WORD \"!\"\nWORD: /c[a-z]t/"}),
    ] {
        assert_eq!(content(&client, "bad dog", fields.clone()), "cat!");
        assert_eq!(client.text(&with(&script(b"mud pie"), fields)), "cut!");
    }
}

#[test]
fn a_structural_tag_holds_only_the_text_after_a_trigger() {
    let client = Client::start();
    let structure = json!({"begin": "<f=a>", "schema": {"const": 7}, "end": "</f>"});
    let tag = json!({"structures": [structure], "triggers": ["<f="]});
    for fields in [
        json!({"structural_tag": tag.to_string()}),
        json!({"structural_tag": tag}),
        json!({"response_format": with(&tag, json!({"type": "structural_tag"}))}),
    ] {
        assert_eq!(content(&client, "no tag", fields.clone()), "no tag");
        assert_eq!(content(&client, "x<f=b>7</g>y<f=c>7....z", fields), "x<f=a>7</f>y<f=a>7</f>z");
    }
}

#[test]
fn a_control_token_that_the_grammar_names_is_shown() {
    let fields = json!({"grammar": "root ::= \"a\" <mark> \"b\"", "return_token_ids": true});
    let choice =
        Client::start().ok(COMPLETIONS, &with(&script(b"xyz"), fields))["choices"][0].take();
    assert_eq!(choice["text"], "a<mark>b");
    assert_eq!(choice["completion_token_ids"], json!([97, MARK, 98, END]));
}

#[test]
fn a_leading_space_stays_if_the_grammar_matched_it() {
    let client = Client::with(Setup { tokenizer: sentencepiece_tokenizer(), ..Setup::default() });
    assert_eq!(content(&client, "", json!({"guided_choice": [" Ann"]})), " Ann");
    assert_eq!(content(&client, "", json!({"guided_choice": ["Ann"]})), "Ann");
    let tag = json!({"structures": [{"begin": "<", "end": ">"}], "triggers": ["<"]});
    assert_eq!(content(&client, "free", json!({"structural_tag": tag})), "free");
}

#[test]
fn a_grammar_covers_the_resumed_part_of_an_answer() {
    let client = Client::start();
    let resumed = |ids: &[u8]| json!({"guided_regex": "ab[0-9]", "completion_token_ids": ids});
    assert_eq!(content(&client, "xy7", resumed(b"a")), "b7");
    let (status, body) = client.post(CHAT, &with(&say("xy7"), resumed(b"b")));
    assert_eq!((status, &body["error"]["param"]), (400, &json!("completion_token_ids")));
}

#[test]
fn a_model_that_always_prefers_a_space_still_ends_its_json() {
    let fields = json!({"response_format": {"type": "json_object"},
                        "logit_bias": {"32": 100, "10": 95, "9": 90, "125": 80}});
    let text = content(&Client::start(), "", fields);
    assert_eq!(text.parse::<Value>().unwrap(), json!({}));
}

#[test]
fn a_grammar_that_cannot_be_used_is_a_400_that_names_its_field() {
    let client = Client::start();
    let nested = |open: &str, close: &str| open.repeat(50_000) + &close.repeat(50_000);
    let negated = json!({"properties": {"id": {"not": {"type": "string"}}}});
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": negated}});
    for (field, value, words) in [
        ("guided_json", json!(nested(r#"{"items":"#, "}")), "not valid JSON"),
        ("guided_json", json!({"$ref": "#"}), ""),
        ("guided_json", json!("false"), ""),
        ("guided_json", json!(" ".repeat(2 << 20)), "longer than"),
        ("guided_grammar", json!(format!("root ::= {}", nested("(", ")"))), "levels"),
        ("guided_grammar", json!(format!("start: {}", nested("(", ")"))), ""),
        ("grammar", json!("root ::= missing"), "missing"),
        ("guided_regex", json!(nested("(", ")")), "regular expression"),
        ("guided_choice", json!([]), "empty"),
        ("response_format", format, "#/properties/id"),
        ("response_format", json!({"type": "json_schema", "json_schema": {"name": "n"}}), "schema"),
        ("structural_tag", json!("{"), "not valid JSON"),
        ("structural_tag", json!({"structures": [], "triggers": []}), "structure"),
    ] {
        let (status, body) =
            client.post(CHAT, &with(&say("a"), json!({field: value, "stream": true})));
        assert_eq!((status, &body["error"]["param"]), (400, &json!(field)), "{body}");
        assert!(body["error"]["message"].as_str().unwrap().contains(words), "{body}");
    }
}

#[test]
fn a_grammar_that_the_bans_rule_out_is_the_clients_error() {
    let client = Client::start();
    let request = with(&say("a"), json!({"guided_regex": "ab", "bad_words": ["b"]}));
    let (status, body) = client.post(CHAT, &request);
    assert_eq!((status, &body["error"]["param"]), (400, &json!("guided_regex")));
    assert_eq!(last_frame(client.lines(CHAT, &request)), body);
    assert_eq!((client.ended("client_error"), client.ended("failed")), (2.0, 0.0));
}

fn random_schema(rng: &mut fastrand::Rng, depth: usize) -> Value {
    let (kind, low) = (rng.usize(..if depth == 0 { 6 } else { 10 }), rng.usize(..3));
    let mut inner = || random_schema(rng, depth - 1);
    match kind {
        0 => json!({"type": ["boolean", "null"]}),
        1 => json!({"type": "integer", "minimum": low, "maximum": 40}),
        2 => json!({"type": "number", "exclusiveMinimum": -1.5, "maximum": low}),
        3 => json!({"type": "string", "minLength": low, "maxLength": 4}),
        4 => json!({"type": "string", "pattern": "^[A-Z ]n{1,2}é?$"}),
        5 => json!({"enum": [" Ann", "a\"b", 3, [true]]}),
        6 => json!({"type": "array", "items": inner(), "minItems": low, "maxItems": 3}),
        7 => json!({"anyOf": [inner(), inner()]}),
        _ => json!({"type": "object", "properties": {"b": inner(), "a": inner()},
                    "required": &["b", "a"][..low], "additionalProperties": kind == 8}),
    }
}

#[test]
fn constrained_output_that_ends_with_stop_always_validates() {
    let sentencepiece = Setup { tokenizer: sentencepiece_tokenizer(), ..Setup::default() };
    let clients = [Client::start(), Client::with(sentencepiece)];
    let (mut rng, mut finished) = (fastrand::Rng::with_seed(11), 0);
    // Letters come down to the level of other tokens, and whatever closes something goes up.
    let closers = [34, 44, 93, 125, ANN, END].map(|id| (id.to_string(), json!(4)));
    let letters = (b'a'..=b'z').map(|id| (id.to_string(), json!(-61)));
    let bias: Value = letters.chain(closers).collect();
    for round in 0..60 {
        let schema = random_schema(&mut rng, 2);
        let fields = json!({"guided_json": schema, "chat_template": "{{ 'q' }}", "logit_bias": bias, "n": 4,
            "seed": round, "max_tokens": rng.usize(10..120), "min_tokens": rng.usize(..8)});
        let reply = clients[round % 2].ok(CHAT, &with(&say(""), fields));
        for choice in list(&reply["choices"]).iter().filter(|it| it["finish_reason"] == "stop") {
            let text = choice["message"]["content"].as_str().unwrap();
            assert!(jsonschema::is_valid(&schema, &text.parse().unwrap()), "{text} for {schema}");
            finished += 1;
        }
    }
    assert!(finished > 150, "only {finished} replies ended");
}

#[test]
fn min_tokens_adds_nothing_to_a_text_that_is_complete() {
    let client = Client::start();
    let fields = json!({"guided_choice": ["yes"], "min_tokens": 12, "return_token_ids": true});
    // A stop token that the grammar forces is still too early.
    let request = with(&with(&script(b"no"), fields), json!({"stop_token_ids": [b'e']}));
    let choice = client.ok(COMPLETIONS, &request)["choices"][0].take();
    assert_eq!(choice["completion_token_ids"], json!([b'y', b'e', b's', END]));
    assert_eq!((&choice["text"], &choice["finish_reason"]), (&json!("yes"), &json!("stop")));
}
