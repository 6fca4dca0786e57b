//! The scores of prompts and of a draft model, and other ways to report scores.

use serde_json::{Value, json};
use tokenmill_server::Settings;

use crate::client::{CHAT, COMPLETIONS, Client, each, list, say, with};
use crate::model::{self, Setup, VOCAB};

/// The log-softmax after `text`, of the logits times `factor`.
fn expected(text: &str, factor: f64) -> Vec<f64> {
    let history: Vec<u32> = text.bytes().map(u32::from).collect();
    let scaled: Vec<_> = model::logits(&history).iter().map(|&it| f64::from(it) * factor).collect();
    let log_mass = scaled.iter().map(|logit| logit.exp()).sum::<f64>().ln();
    scaled.iter().map(|logit| logit - log_mass).collect()
}

#[track_caller]
fn assert_close(reported: &Value, expected: f64) {
    assert!((reported.as_f64().unwrap() - expected).abs() < 1e-4, "{reported}, not {expected}");
}

fn first_choice(client: &Client, path: &str, request: &Value) -> Value {
    client.ok(path, request)["choices"][0].take()
}

#[test]
fn prompt_logprobs_list_the_real_token_and_the_best_with_their_ranks() {
    let client = Client::start();
    let chat = json!({"messages": b"hello"});
    for (path, prompt) in [(COMPLETIONS, json!({"prompt": "hello"})), (CHAT, chat)] {
        let request = with(&prompt, json!({"prompt_logprobs": 2, "max_tokens": 3}));
        let entries = first_choice(&client, path, &request)["prompt_logprobs"].take();
        assert_eq!((list(&entries).len(), &entries[0]), (5, &Value::Null));
        for at in 1..5 {
            let scores = expected(&"hello"[..at], 1.0);
            let rank = |id: usize| 1 + scores.iter().filter(|&&other| other > scores[id]).count();
            let real = usize::from(b"hello"[at]);
            let listed: Vec<_> = (0..VOCAB).filter(|&id| id == real || rank(id) <= 2).collect();
            assert_eq!(entries[at].as_object().unwrap().len(), listed.len());
            for id in listed {
                let entry = &entries[at][id.to_string()];
                assert_close(&entry["logprob"], scores[id]);
                assert_eq!(entry["rank"], rank(id));
                assert_eq!(entry["decoded_token"], char::from(id as u8).to_string());
            }
        }
        let chunks = client.chunks(path, &with(&request, json!({"n": 2})));
        for index in 0..2 {
            let own = chunks.iter().filter(|chunk| chunk["choices"][0]["index"] == index);
            let sent = each(own, "/choices/0/prompt_logprobs");
            assert_eq!(sent[0], entries);
            assert!(list(&sent)[1..].iter().all(Value::is_null));
        }
    }
}

#[test]
fn an_echo_and_prompt_logprobs_each_list_their_own_number() {
    let client = Client::start();
    // `?` is never among the best, so it adds one to each count.
    for (echoed, prompt, counts) in [(1, 3, (2, 4)), (3, 0, (4, 1)), (0, -1, (1, VOCAB))] {
        let request = json!({"prompt": "a?", "echo": true, "max_tokens": 0, "logprobs": echoed,
                             "prompt_logprobs": prompt});
        let choice = first_choice(&client, COMPLETIONS, &request);
        let count = |entry: &Value| entry.as_object().unwrap().len();
        let (echoed, prompt) = (&choice["logprobs"]["top_logprobs"], &choice["prompt_logprobs"]);
        assert_eq!((count(&echoed[1]), count(&prompt[1])), counts);
    }
}

#[test]
fn scaling_and_normalising_change_the_report_and_not_the_text() {
    let client = Client::start();
    let base = json!({"prompt": "abc", "max_tokens": 8, "seed": 4, "logprobs": 26,
                      "temperature": 0.25, "top_p": 0.5});
    let text = client.text(&base);
    for (scaled, normalised) in [(true, false), (false, true), (true, true)] {
        let fields =
            json!({"temp_scaled_logprobs": scaled, "top_p_normalized_logprobs": normalised});
        let choice = first_choice(&client, COMPLETIONS, &with(&base, fields));
        assert_eq!(choice["text"], text);
        let scores = expected("abc", if scaled { 4.0 } else { 1.0 });
        let mass_above = |id: u8| -> f64 {
            scores.iter().filter(|&&it| it > scores[usize::from(id)]).map(|it| it.exp()).sum()
        };
        let kept: Vec<_> =
            (b'a'..=b'z').filter(|&id| !normalised || mass_above(id) < 0.5).collect();
        let mass: f64 = kept.iter().map(|&id| scores[usize::from(id)].exp()).sum();
        for id in b'a'..=b'z' {
            let score =
                if kept.contains(&id) { scores[usize::from(id)] - mass.ln() } else { -9999.0 };
            assert_close(&choice["logprobs"]["top_logprobs"][0][char::from(id).to_string()], score);
        }
    }
}

#[test]
fn scores_come_after_the_grammar_and_before_the_bias() {
    let request = json!({"prompt": "abc", "guided_choice": ["1", "2"], "logprobs": 5,
                         "logit_bias": {"50": 30}});
    let choice = first_choice(&Client::start(), COMPLETIONS, &request);
    assert_eq!(choice["text"], "2");
    assert_close(&choice["logprobs"]["token_logprobs"][0], 0.5f64.ln());
    assert_eq!(choice["logprobs"]["top_logprobs"][0].as_object().unwrap().len(), 2);
}

#[test]
fn token_text_can_be_left_out() {
    let client = Client::start();
    let fields = json!({"include_logprobs_decode_token": false, "prompt_logprobs": 0});
    let chat = with(&say("ab"), json!({"logprobs": true, "top_logprobs": 2}));
    let choice = first_choice(&client, CHAT, &with(&chat, fields.clone()));
    assert_eq!(choice["message"]["content"], "ab");
    assert_eq!(each(list(&choice["logprobs"]["content"]), "/token"), json!(["", "", ""]));
    let top = list(&choice["logprobs"]["content"][0]["top_logprobs"]);
    assert_eq!(each(top, "/token"), json!(["", ""]));
    assert_close(&top[1]["logprob"], -40.0);
    assert_eq!(choice["prompt_logprobs"][1]["98"].get("decoded_token"), Some(&Value::Null));

    let completion = with(&json!({"prompt": "a<go>", "logprobs": 1}), fields);
    assert_eq!(
        first_choice(&client, COMPLETIONS, &completion)["logprobs"]["tokens"],
        json!(["", ""])
    );
}

#[test]
fn a_draft_model_scores_each_token_and_without_one_the_field_is_null() {
    let mut setup = Setup::default();
    setup.options.drafting = Some(model::half_as_sure());
    let client = Client::with(setup);
    let fields = json!({"max_tokens": 6, "seed": 1, "include_draft_logprobs": true});
    let request = with(&json!({"prompt": "abc", "logprobs": 1}), fields.clone());
    let choice = first_choice(&client, COMPLETIONS, &request);
    let text = format!("abc{}", choice["text"].as_str().unwrap());
    let drafts = list(&choice["draft_logprobs"]["token_logprobs"]);
    assert_eq!(drafts.len(), 6);
    for (at, draft) in (3..).zip(drafts) {
        assert_close(draft, expected(&text[..at], 0.5)[usize::from(text.as_bytes()[at])]);
    }
    let chunks = client.chunks(CHAT, &with(&json!({"messages": b"abc"}), fields));
    assert_eq!(list(&each(&chunks[..6], "/choices/0/draft_logprobs/content/0/logprob")), drafts);

    let alone = first_choice(&Client::start(), COMPLETIONS, &request);
    assert_eq!(
        (alone.get("draft_logprobs"), &alone["text"]),
        (Some(&Value::Null), &choice["text"])
    );
}

#[test]
fn the_operator_can_limit_the_alternatives() {
    let settings = Settings { max_logprobs: Some(5), ..Settings::default() };
    let client = Client::configured(settings, Setup::default());
    let (chat, completion) = (with(&say("a"), json!({"logprobs": true})), json!({"prompt": "a"}));
    for (path, request, field) in [
        (CHAT, &chat, "top_logprobs"),
        (CHAT, &chat, "prompt_logprobs"),
        (COMPLETIONS, &completion, "logprobs"),
    ] {
        client.ok(path, &with(request, json!({field: 5})));
        for top in [6, -1] {
            let (status, body) = client.post(path, &with(request, json!({field: top})));
            assert_eq!((status, &body["error"]["param"]), (422, &json!(field)));
        }
    }
}
