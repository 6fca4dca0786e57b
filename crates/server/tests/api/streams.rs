//! The frames of a stream.

use std::sync::mpsc;
use std::time::{Duration, SystemTime};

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
                             "logprobs": null, "finish_reason": null,
                             "arrival_time": chunks[3]["choices"][0]["arrival_time"]});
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

#[test]
fn tokens_are_merged_within_each_choice() {
    let request = json!({"prompt": ["abcdefg<go>", "xy<go>"], "max_streaming_response_tokens": 3});
    let chunks = Client::start().chunks(COMPLETIONS, &request);
    for (index, texts) in [(0, json!(["abc", "def", "g"])), (1, json!(["xy", ""]))] {
        let own = chunks.iter().filter(|chunk| chunk["choices"][0]["index"] == index);
        assert_eq!(each(own, "/choices/0/text"), texts);
    }
}

#[test]
fn the_request_id_is_in_the_replys_id() {
    let (client, fields) = (Client::start(), json!({"request_id": "a\n\"b"}));
    let chunks = client.chunks(CHAT, &with(&say(""), fields.clone()));
    assert_eq!(each(&chunks, "/id"), json!(["chatcmpl-a\n\"b", "chatcmpl-a\n\"b"]));
    assert_eq!(client.ok(COMPLETIONS, &with(&fields, json!({"prompt": "a"})))["id"], "cmpl-a\n\"b");
}

#[test]
fn times_are_measured_and_agree_with_each_other() {
    const STEP: f64 = 0.02;
    let hook = Box::new(|_: &[u32]| {
        std::thread::sleep(Duration::from_secs_f64(STEP));
        Ok(())
    });
    let client = Client::with(Setup { hook, ..Setup::default() });
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (request, before) = (json!({"prompt": "abc<go>", "collect_metrics": true}), now());
    let mut replies = client.chunks(COMPLETIONS, &request);
    replies.truncate(3);
    assert_eq!(replies[0]["metrics"]["arrival_time"], replies[2]["metrics"]["arrival_time"]);
    replies.push(client.ok(COMPLETIONS, &request));
    for (steps, reply) in (1..).map(f64::from).zip(&replies) {
        let time = |name: &str| reply["metrics"][name].as_f64().unwrap();
        let (arrival, start) = (time("arrival_time"), time("inference_start_time"));
        let (first, latest) =
            (time("engine_recv_first_token_time"), time("engine_recv_latest_token_time"));
        assert!([before, arrival, start, first, latest, now()].is_sorted(), "{reply}");
        for (seconds, expected) in [
            (time("preprocess_cost_time") + time("time_in_queue"), start - arrival),
            (time("first_token_time"), first - start),
            (time("model_execute_time"), latest - start),
        ] {
            assert!((seconds - expected).abs() < 1e-5, "{reply}");
        }
        assert!(time("model_execute_time") >= steps * STEP);
        assert!(reply["choices"][0]["arrival_time"].as_f64().unwrap() >= steps * STEP);
    }
    assert_eq!(client.chunks(COMPLETIONS, &json!({"prompt": "<go>"}))[0].get("metrics"), None);
}
