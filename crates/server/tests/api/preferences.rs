//! Fields that favour, forbid or rank tokens and choices.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, each, list, say, script, with};
use crate::model::{END, MARK};

/// Greedy, with `x` as the runner-up to whatever the script says.
fn parrot(client: &Client, text: &str, fields: Value) -> String {
    let base = json!({"temperature": 0, "logit_bias": {"120": 50}});
    client.text(&with(&with(&script(text.as_bytes()), base), fields))
}

#[test]
fn a_bias_is_added_by_id_by_text_and_through_the_processor_arguments() {
    let client = Client::start();
    let text = |fields| parrot(&client, "ab", with(&json!({"max_tokens": 2}), fields));
    assert_eq!(text(json!({})), "ab");
    assert_eq!(text(json!({"logit_bias": {"120": 61}})), "xx");
    assert_eq!(text(json!({"logit_bias": {"120": 50, "97": -11}})), "xb");
    assert_eq!(text(json!({"logit_bias_type": "input_ids", "logit_bias": {"55": 61}})), "77");
    assert_eq!(text(json!({"logit_bias_type": "tokens", "logit_bias": {"55": 61}})), "55");
    // A token that a text holds twice is biased once.
    assert_eq!(text(json!({"logit_bias_type": "tokens", "logit_bias": {"55": 31}})), "ab");
    assert_eq!(text(json!({"logit_bias_type": "tokens", "logit_bias": {"<end>": 61}})), "");
    assert_eq!(text(json!({"logits_processors_args": {"logit_bias": {"120": 11}}})), "xx");
}

#[test]
fn a_bad_word_loses_its_last_token_and_a_bad_id_is_never_drawn() {
    let client = Client::start();
    let text = |fields| parrot(&client, "ab cb ab", fields);
    assert_eq!(text(json!({"bad_words": ["ab"]})), "ax cb ax");
    assert_eq!(text(json!({"bad_words": [" ab", "c"]})), "ax xb ax");
    assert_eq!(text(json!({"bad_words_token_ids": [97, 98]})), "xx cx xx");
    assert_eq!(text(json!({"bad_words": ["<end>"], "max_tokens": 10})), "ab cb abxx");
}

#[test]
fn a_bad_word_is_banned_with_a_leading_space_too() {
    // Here " Ann" is one token, which the bytes of "Ann" do not end with.
    let mut setup = crate::model::Setup::default();
    setup.tokenizer["model"]["ignore_merges"] = true.into();
    let client = Client::with(setup);
    let request = json!({"prompt": " Ann<go>", "temperature": 0, "logit_bias": {"120": 50}});
    assert_eq!(client.text(&request), " Ann");
    assert_eq!(client.text(&with(&request, json!({"bad_words": ["Ann"]}))), "x");
}

#[test]
fn nothing_stops_a_choice_within_its_minimum() {
    let client = Client::start();
    let text = |script, fields| parrot(&client, script, fields);
    assert_eq!(text("ab", json!({"min_tokens": 2})), "ab");
    assert_eq!(text("ab", json!({"min_tokens": 4})), "abxx");
    assert_eq!(text("a.b.c", json!({"min_tokens": 1, "stop": "."})), "a");
    assert_eq!(text("a.b.c", json!({"min_tokens": 2, "stop": "."})), "a.b");
    assert_eq!(text("a...c", json!({"min_tokens": 3, "stop": ".."})), "a.");
    assert_eq!(text("a.b.c", json!({"min_tokens": 2, "stop_token_ids": [46]})), "axb");
    let marked = with(&script(&[MARK, 97, MARK, 98]), json!({"min_tokens": 1, "stop": "<mark>"}));
    assert_eq!(client.text(&marked), "a");
}

#[test]
fn a_stop_can_stay_in_the_output() {
    let client = Client::start();
    let text = |fields| {
        let request = with(&script(&[97, 98, 99, MARK, 100, END]), fields);
        client.text(&with(&request, json!({"include_stop_str_in_output": true})))
    };
    assert_eq!(text(json!({"stop": ["abc", "ab"]})), "ab");
    assert_eq!(text(json!({"stop_token_ids": [99]})), "abc");
    assert_eq!(text(json!({"stop": "<mark>"})), "abc<mark>");
    assert_eq!(text(json!({})), "abcd");
}

#[test]
fn mirostat_replaces_truncation_and_steers_toward_its_target() {
    let client = Client::start();
    let base = json!({"prompt": "abc", "max_tokens": 60, "seed": 1});
    let greedy = client.text(&with(&base, json!({"temperature": 0})));
    for mode in [1, 2] {
        let text =
            |fields| client.text(&with(&with(&base, json!({"mirostat_mode": mode})), fields));
        assert_eq!(text(json!({"mirostat_tau": 0})), greedy);
        assert_eq!(text(json!({"top_k": 1})), text(json!({})));
        assert_ne!(text(json!({"mirostat_tau": 10})), greedy);
        let at_rate = |eta| text(json!({"mirostat_tau": 1.5, "mirostat_eta": eta}));
        assert_ne!(at_rate(0.001), at_rate(1.0));
    }
    assert_eq!(client.text(&with(&base, json!({"mirostat_mode": 0, "top_k": 1}))), greedy);
}

#[test]
fn best_of_keeps_the_best_mean_logprobs_however_they_are_reported() {
    let client = Client::start();
    // The stop strings make lengths differ, so that the mean and the sum disagree.
    let base = json!({"prompt": ["x", "y"], "seed": 2, "max_tokens": 12, "stop": ["a", "b", "c"],
                      "temperature": 0.5, "top_p": 0.8});
    let all = client.ok(COMPLETIONS, &with(&base, json!({"n": 8, "logprobs": 0})));
    let mean = |choice: &Value| {
        let scores = list(&choice["logprobs"]["token_logprobs"]);
        scores.iter().map(|score| score.as_f64().unwrap()).sum::<f64>() / scores.len() as f64
    };
    let best_three = |candidates: &[Value]| {
        let mut ranked = candidates.to_vec();
        ranked.sort_by(|one, other| mean(other).total_cmp(&mean(one)));
        ranked[..3].to_vec()
    };
    let expected: Vec<_> = list(&all["choices"]).chunks(8).flat_map(best_three).collect();
    let scaled =
        json!({"logprobs": 0, "temp_scaled_logprobs": true, "top_p_normalized_logprobs": true});
    for report in [json!({}), scaled] {
        let request = with(&with(&base, json!({"n": 3, "best_of": 8})), report.clone());
        let reply = client.ok(COMPLETIONS, &request);
        assert_eq!(each(list(&reply["choices"]), "/text"), each(&expected, "/text"));
        assert_eq!(each(list(&reply["choices"]), "/index"), json!([0, 1, 2, 3, 4, 5]));
        assert_eq!(reply["choices"][0]["logprobs"].is_null(), report == json!({}));
        assert_eq!(reply["usage"]["total_tokens"], all["usage"]["total_tokens"]);
    }
    let lengths: HashSet<_> =
        expected.iter().map(|it| it["text"].as_str().unwrap().len()).collect();
    assert!(lengths.len() > 1);
    let chat = client.ok(CHAT, &with(&say("hi"), json!({"best_of": 3})));
    assert_eq!(each(list(&chat["choices"]), "/message/content"), json!(["hi"]));
}

#[test]
fn a_bag_sets_parameters_that_the_top_level_does_not() {
    let client = Client::start();
    let complete = |fields| client.text(&with(&script(b"abcd"), fields));
    assert_eq!(complete(json!({"suffix": {"stop": "c", "colour": 1, "stream": true}})), "ab");
    assert_eq!(complete(json!({"suffix": {"stop": "c"}, "stop": "d"})), "abc");
    assert_eq!(complete(json!({"suffix": {"max_completion_tokens": 1}})), "abcd");
    assert_eq!(complete(json!({"suffix": {"suffix": "", "echo": true}})), "abcd<go>abcd");
    assert_eq!(complete(json!({"metadata": {"stop": "c"}})), "abcd");

    let chat = |fields| {
        client.ok(CHAT, &with(&say("abcd"), fields))["choices"][0]["message"]["content"].take()
    };
    assert_eq!(chat(json!({"metadata": {"max_tokens": 2}})), "ab");
    assert_eq!(chat(json!({"metadata": {"max_tokens": 2}, "max_tokens": 3})), "abc");
    assert_eq!(chat(json!({"metadata": {"guided_choice": ["yes"]}})), "yes");
    let labels =
        json!({"max_tokens": "2", "priority": "high", "stop": 7, "tools": "few", "run": 3});
    assert_eq!(chat(json!({"metadata": labels})), "abcd");
}
