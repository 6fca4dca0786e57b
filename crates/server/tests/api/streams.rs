//! The frames of a stream.

use std::sync::mpsc;

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, each, frame, say, with};
use crate::model::Setup;

#[test]
fn a_chat_stream_sends_the_role_once_with_the_first_token() {
    let chunks = Client::start().chunks(CHAT, &say("Hi"));
    let deltas =
        json!([{"role": "assistant", "content": "H"}, {"content": "i"}, {"content": ""}, {}]);
    assert_eq!(each(&chunks, "/choices/0/delta"), deltas);
    assert_eq!(each(&chunks, "/choices/0/finish_reason"), json!([null, null, null, "stop"]));
    for chunk in &chunks {
        assert_eq!(
            (&chunk["id"], &chunk["object"]),
            (&chunks[0]["id"], &json!("chat.completion.chunk"))
        );
    }
}

#[test]
fn several_chat_choices_are_opened_in_order_and_without_logprobs() {
    let chunks = Client::start().chunks(CHAT, &with(&say("a"), json!({"n": 3, "logprobs": true})));
    for index in 0..3 {
        let opening = json!({"index": index, "delta": {"role": "assistant", "content": ""},
                             "logprobs": null, "finish_reason": null});
        assert_eq!(chunks[index]["choices"][0], opening);
        let rest = chunks[3..].iter().filter(|chunk| chunk["choices"][0]["index"] == index);
        assert_eq!(each(rest, "/choices/0/delta"), json!([{"content": "a"}, {"content": ""}, {}]));
    }
}

#[test]
fn usage_comes_only_as_stream_options_ask() {
    let client = Client::start();
    let continuous = json!({"continuous_usage_stats": true});
    for (options, counts) in [
        (json!(null), json!([null, null, null])),
        (json!({"include_usage": false}), json!([null, null, null])),
        (json!({}), json!([null, null, null, 2])),
        (json!({"include_usage": true}), json!([null, null, null, 2])),
        (continuous.clone(), json!([1, 2, 2, 2])),
        (with(&continuous, json!({"include_usage": false})), json!([1, 2, 2])),
    ] {
        let chunks = client.chunks(CHAT, &with(&say("a"), json!({"stream_options": options})));
        assert_eq!(each(&chunks, "/usage/completion_tokens"), counts, "{options}");
        assert!(chunks[3..].iter().all(|last| last["choices"] == json!([])));
    }
}

#[test]
fn headers_and_keep_alives_come_during_prefill_and_no_chunk_does() {
    let (release, gate) = mpsc::channel::<()>();
    let hook = Box::new(move |_: &[u32]| gate.recv().or(Ok(())));
    let client = Client::with(Setup { hook, ..Setup::default() });
    // Declared after the client, so that a failing test opens the gate before it stops the engine.
    let release = release;
    let mut lines = client.lines(COMPLETIONS, &json!({"prompt": "a<go>", "echo": true}));
    assert_eq!(lines.next().unwrap(), ": keep-alive");
    drop(release);
    let first = lines.find(|line| !line.starts_with(':')).unwrap();
    assert_eq!(frame(&first)["choices"][0]["text"], "a<go>a");
}

#[test]
fn a_failure_is_one_error_frame_or_a_500_and_the_server_goes_on() {
    let hook = Box::new(|tokens: &[u32]| {
        if tokens == [u32::from(b'a')] { Err("the device fell over".into()) } else { Ok(()) }
    });
    let client = Client::with(Setup { hook, ..Setup::default() });
    let request = with(&say("abc"), json!({"stream_options": {}}));
    let lines = client.lines(CHAT, &request).filter(|line| !line.starts_with(':'));
    let frames: Vec<Value> = lines.map(|line| frame(&line)).collect();
    assert_eq!(each(&frames, "/choices/0/delta/content"), json!(["a", null]));
    assert_eq!(frames[1]["error"]["type"], "server_error");
    assert!(frames[1]["error"]["message"].as_str().unwrap().contains("the device fell over"));

    assert_eq!(client.post(CHAT, &say("abc")), (500, frames[1].clone()));
    assert_eq!(client.ok(CHAT, &say("xyz"))["choices"][0]["message"]["content"], "xyz");
}
