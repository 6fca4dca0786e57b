//! Each sampling field reaches the sampler.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::client::{COMPLETIONS, Client, each, list, with};
use crate::model::Setup;

fn babble(client: &Client, fields: Value) -> String {
    client.text(&with(&json!({"prompt": "abc", "max_tokens": 20}), fields))
}

#[test]
fn a_seed_repeats_and_no_seed_does_not() {
    let client = Client::start();
    let seeded = |seed: Value| babble(&client, json!({"seed": seed}));
    assert_eq!(seeded(json!(0)), seeded(json!(0)));
    assert_ne!(seeded(json!(0)), seeded(json!(1)));
    assert_ne!(seeded(json!(-1)), seeded(json!(-1)));
    assert_ne!(seeded(json!(null)), seeded(json!(null)));
}

#[test]
fn choices_differ_and_a_batch_draws_what_lone_requests_do() {
    let client = Client::start();
    let texts = |prompt: Value| {
        let reply = client.ok(COMPLETIONS, &json!({"prompt": prompt, "n": 2, "seed": 5}));
        list(&each(list(&reply["choices"]), "/text")).to_vec()
    };
    let batch = texts(json!(["x", "y"]));
    assert_ne!(batch[0], batch[1]);
    assert_eq!(batch, [texts(json!("x")), texts(json!("y"))].concat());
}

#[test]
fn each_truncation_at_its_tightest_is_greedy_and_at_its_loosest_is_off() {
    let client = Client::start();
    let greedy = babble(&client, json!({"temperature": 0}));
    for tightest in [json!({"top_k": 1}), json!({"top_p": 0}), json!({"min_p": 1})] {
        assert_eq!(babble(&client, tightest), greedy);
    }
    let free = babble(&client, json!({"seed": 3}));
    assert_ne!(free, greedy);
    for loosest in [json!({"top_k": 0}), json!({"top_k": -1}), json!({"top_p": 1, "min_p": 0})] {
        assert_eq!(babble(&client, with(&loosest, json!({"seed": 3}))), free);
    }
}

#[test]
fn penalties_stop_repeats_and_only_repetition_counts_the_prompt() {
    let client = Client::start();
    // Babbled logits lie between 1 and 2, so each of these puts a used letter below all others.
    let letters = |fields: Value| -> HashSet<char> {
        let request = with(&fields, json!({"temperature": 0, "max_tokens": 23}));
        babble(&client, request).chars().collect()
    };
    assert!(letters(json!({})).len() < 23);
    for name in ["repetition_penalty", "repeat_penalty"] {
        assert_eq!(letters(json!({name: 2})), ('d'..='z').collect(), "{name}");
    }
    for name in ["frequency_penalty", "presence_penalty"] {
        let used = letters(json!({name: 1}));
        assert!(used.len() == 23 && "abc".chars().any(|letter| used.contains(&letter)), "{name}");
    }
    let rewarded = |name: &str| babble(&client, json!({"temperature": 0, name: -0.1}));
    assert_ne!(rewarded("frequency_penalty"), rewarded("presence_penalty"));
}

#[test]
fn the_request_beats_the_models_files_which_beat_neutral_values() {
    let plain = Client::start();
    let tuned = Client::with(Setup { generation_config: json!({"top_k": 1}), ..Setup::default() });
    assert_eq!(babble(&tuned, json!({})), babble(&plain, json!({"temperature": 0})));
    assert_eq!(babble(&tuned, json!({"top_k": 0, "seed": 1})), babble(&plain, json!({"seed": 1})));
}
