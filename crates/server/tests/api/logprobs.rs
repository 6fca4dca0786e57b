//! Log probabilities and echoes.

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, each, list, say, script, with};
use crate::model::{self, GO, VOCAB};

fn logprobs(client: &Client, path: &str, request: &Value) -> Value {
    client.ok(path, request)["choices"][0]["logprobs"].take()
}

#[test]
fn scores_are_the_log_softmax_before_any_sampling_stage() {
    let request = json!({"prompt": "hello", "echo": true, "logprobs": 0, "max_tokens": 6,
                         "temperature": 0.3, "top_k": 2, "repetition_penalty": 1.5});
    let choice = Client::start().ok(COMPLETIONS, &request)["choices"][0].take();
    let ids: Vec<u32> = choice["text"].as_str().unwrap().bytes().map(u32::from).collect();
    assert_eq!(ids.len(), 11);
    for at in 1..ids.len() {
        let logits = model::logits(&ids[..at]);
        let expected = logits[ids[at] as usize] - logits.iter().map(|x| x.exp()).sum::<f32>().ln();
        let reported = choice["logprobs"]["token_logprobs"][at].as_f64().unwrap();
        assert!(
            (reported - f64::from(expected)).abs() < 1e-4,
            "{reported} at {at}, not {expected}"
        );
    }
}

#[test]
fn an_echoed_batch_has_an_entry_for_every_token_cold_and_warm() {
    let client = Client::start();
    let long: Vec<u32> = (97..122).cycle().take(70).collect();
    // The reply to the second prompt is the end token.
    let request = json!({"prompt": [long, [GO]], "echo": true, "logprobs": 1, "max_tokens": 1,
                         "temperature": 0});
    let cold = client.ok(COMPLETIONS, &request)["choices"].take();
    for (choice, length) in list(&cold).iter().zip([71, 2]) {
        for name in ["tokens", "token_logprobs", "top_logprobs", "text_offset"] {
            assert_eq!(list(&choice["logprobs"][name]).len(), length, "{name}");
        }
        assert_eq!(choice["logprobs"]["token_logprobs"][0], Value::Null);
        assert_eq!(choice["logprobs"]["top_logprobs"][0], Value::Null);
    }
    assert_eq!(cold[1]["text"], "<go>");
    assert_eq!(cold[1]["logprobs"]["tokens"], json!(["<go>", "<end>"]));
    let warm = client.ok(COMPLETIONS, &request)["choices"].take();
    assert_eq!(each(list(&warm), "/logprobs"), each(list(&cold), "/logprobs"));
}

#[test]
fn zero_tokens_only_scores_the_prompt() {
    let request = json!({"prompt": "a?", "echo": true, "logprobs": 2, "max_tokens": 0});
    let reply = Client::start().ok(COMPLETIONS, &request);
    let choice = &reply["choices"][0];
    assert_eq!((&choice["text"], &choice["finish_reason"]), (&json!("a?"), &json!("length")));
    assert_eq!(reply["usage"]["completion_tokens"], 0);
    // The unlikely real token is listed beside the top two.
    let top = choice["logprobs"]["top_logprobs"][1].as_object().unwrap();
    assert_eq!((top.len(), &top["?"]), (3, &choice["logprobs"]["token_logprobs"][1]));
}

#[test]
fn of_tokens_that_print_alike_the_best_score_is_kept() {
    let request = with(&script(b"a"), json!({"logprobs": 3, "max_tokens": 1}));
    let lists = logprobs(&Client::start(), COMPLETIONS, &request);
    assert_eq!(lists["top_logprobs"][0].as_object().unwrap().len(), 2);
    assert!((lists["top_logprobs"][0]["\u{fffd}"].as_f64().unwrap() + 40.0).abs() < 1e-3);
}

#[test]
fn offsets_count_characters() {
    let client = Client::start();
    let request = json!({"prompt": "é!<go>", "logprobs": 0});
    assert_eq!(logprobs(&client, COMPLETIONS, &request)["text_offset"], json!([0, 0, 1, 2]));
    let echoed = logprobs(&client, COMPLETIONS, &with(&request, json!({"echo": true})));
    assert_eq!(echoed["text_offset"], json!([0, 0, 1, 2, 6, 6, 7, 8]));
}

#[test]
fn chat_lists_every_counted_token_with_its_bytes() {
    let request = with(&say("éab!"), json!({"logprobs": true, "top_logprobs": 2, "stop": "ab"}));
    let client = Client::start();
    let entries = logprobs(&client, CHAT, &request)["content"].take();
    assert_eq!(each(list(&entries), "/token"), json!(["\u{fffd}", "\u{fffd}", "a", "b"]));
    assert_eq!(each(list(&entries), "/bytes"), json!([[0xc3], [0xa9], [97], [98]]));
    assert_eq!(each(list(&entries[2]["top_logprobs"]), "/bytes"), json!([[97], [0x80]]));
    assert_eq!(each(&client.chunks(CHAT, &request), "/choices/0/logprobs/content/0"), entries);
}

#[test]
fn chat_lists_as_many_alternatives_as_asked() {
    let client = Client::start();
    assert_eq!(logprobs(&client, CHAT, &say("a")), Value::Null);
    for (top, count) in [(json!(null), 0), (json!(0), 0), (json!(20), 20), (json!(-1), VOCAB)] {
        let request = with(&say("a long text"), json!({"logprobs": true, "top_logprobs": top}));
        let entries = logprobs(&client, CHAT, &request)["content"].take();
        assert_eq!(entries[11]["token"], "<end>");
        assert_eq!(list(&entries[11]["top_logprobs"]).len(), count);
    }
}
