//! Replicas that fail or hang in the middle of a reply.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, each, frame, last_frame, list, say, with};
use crate::rig::{Rig, on};

const TEXT: &str = "abcdefghijkl";

fn frames(lines: impl Iterator<Item = String>) -> Vec<Value> {
    lines.filter(|line| line.starts_with("data: {")).map(|line| frame(&line)).collect()
}

/// The frames of a stream that begins on replica 0, which gets stuck after five steps.
fn interrupted(rig: &Rig, path: &str, request: &Value, mishap: impl FnOnce()) -> Vec<Value> {
    rig.hold_after(0, 5);
    let lines = rig.client.lines(path, &on(0, request));
    rig.until_held(0);
    mishap();
    frames(lines)
}

fn joined(frames: &[Value], pointer: &str) -> String {
    frames.iter().filter_map(|frame| frame.pointer(pointer)?.as_str()).collect()
}

/// Each token's text and score, and the usage. Chunks may be cut differently from run to run.
fn essence(frames: &[Value]) -> Value {
    let scores =
        frames.iter().filter_map(|it| it["choices"][0]["logprobs"]["token_logprobs"].as_array());
    let ends = joined(frames, "/choices/0/finish_reason");
    let usage = &frames.last().unwrap()["usage"];
    json!([joined(frames, "/choices/0/text"), Vec::from_iter(scores.flatten()), ends, usage])
}

fn sampled(more: Value) -> Value {
    let request = json!({"prompt": "Once", "max_tokens": 24, "seed": 7, "temperature": 1,
        "frequency_penalty": 0.5, "logprobs": 1, "stream_options": {}});
    with(&request, more)
}

#[test]
fn a_stream_whose_replica_fails_equals_one_that_was_left_alone() {
    for more in
        [json!({}), json!({"guided_regex": "[a-f]{8}-[u-z]{8}"}), json!({"mirostat_mode": 2})]
    {
        let (rig, request) = (Rig::new(2), sampled(more));
        let got = interrupted(&rig, COMPLETIONS, &request, || rig.break_core(0));
        let expected = Client::start().chunks(COMPLETIONS, &request);
        assert_eq!(essence(&got), essence(&expected), "{request}");

        let tokens = got.last().unwrap()["usage"]["completion_tokens"].as_f64().unwrap();
        assert_eq!(rig.each("generated_tokens_total"), [5.0, tokens - 5.0]);
        assert_eq!(rig.client.metric("tokenmill_prompt_tokens_total"), 4.0);
        assert_eq!(rig.each("rescued_choices_total"), [1.0, 0.0]);
        assert_eq!([rig.ended("success"), rig.ended("failed")], [[0.0, 1.0], [0.0, 0.0]]);
        rig.until("up", 0, 1.0);
        assert_eq!(rig.each("restarts_total"), [1.0, 0.0]);
    }
}

#[test]
fn a_stream_whose_replica_hangs_goes_on_and_the_replica_comes_back() {
    let (rig, request) = (Rig::with(2, Some(Duration::from_secs(1)), 8), sampled(json!({})));
    let got = interrupted(&rig, COMPLETIONS, &request, || {});
    assert_eq!(essence(&got), essence(&Client::start().chunks(COMPLETIONS, &request)));

    rig.until("up", 0, 1.0);
    rig.client.ok(CHAT, &on(0, &say("abc")));
    assert_eq!(rig.ended("success"), [1.0, 1.0]);
    assert_eq!(rig.health(), json!([200, "healthy", 2, 2]));
}

#[test]
fn every_api_opens_and_closes_an_interrupted_stream_once() {
    let message = with(&say(TEXT), json!({"max_tokens": 99}));
    for (path, request, text, marks) in [
        (CHAT, say(TEXT), "/choices/0/delta/content", "/choices/0/delta/role"),
        ("/v1/responses", json!({"input": TEXT}), "/delta", "/item/role"),
        ("/v1/messages", message, "/delta/text", "/message/role"),
    ] {
        let rig = Rig::new(2);
        let got = interrupted(&rig, path, &request, || rig.break_core(0));
        let expected = frames(rig.client.lines(path, &request));
        assert_eq!(joined(&got, text), TEXT, "{path}");
        assert_eq!(joined(&got, marks), joined(&expected, marks), "{path}");
        assert_eq!(got.last().unwrap()["type"], expected.last().unwrap()["type"]);
        assert_eq!(rig.client.ended("success"), 2.0);
    }
}

#[test]
fn a_whole_reply_with_several_choices_survives_the_restart_of_the_only_replica() {
    let (rig, request) = (Rig::new(1), with(&say(TEXT), json!({"n": 3})));
    rig.hold_after(0, 5);
    let reply = thread::scope(|scope| {
        let reply = scope.spawn(|| rig.client.ok(CHAT, &request));
        rig.until_held(0);
        rig.break_core(0);
        reply.join().unwrap()
    });
    assert_eq!(each(list(&reply["choices"]), "/message/content"), json!([TEXT, TEXT, TEXT]));
    assert_eq!(reply["usage"]["completion_tokens"], 39);
    assert_eq!(rig.each("restarts_total"), [1.0]);
    let summary = &rig.client.get("/metrics?format=json").1["gpu_summaries"][0];
    assert_eq!(summary["tokens_generated"]["count"], 39);
}

#[test]
fn the_server_is_healthy_until_its_last_replica_is_gone_and_again_once_one_is_back() {
    let rig = Rig::new(2);
    rig.refuse_restarts(0, true);
    let got = interrupted(&rig, CHAT, &say(TEXT), || rig.break_core(0));
    assert_eq!(joined(&got, "/choices/0/delta/content"), TEXT);
    assert_eq!(rig.health(), json!([200, "healthy", 1, 2]));
    assert_eq!([rig.each("up"), rig.each("takes_work")], [[0.0, 1.0], [0.0, 1.0]]);
    rig.client.ok(CHAT, &on(0, &say("abc")));
    assert_eq!(rig.ended("success"), [0.0, 2.0]);

    rig.refuse_restarts(1, true);
    rig.hold_after(1, 5);
    let stranded = rig.client.lines(CHAT, &say(TEXT));
    rig.until_held(1);
    rig.break_core(1);
    assert_eq!(last_frame(stranded)["error"]["type"], "server_error");
    assert_eq!(rig.health(), json!([503, "unhealthy", 0, 2]));
    assert_eq!(rig.client.get("/healthz").0, 200);
    let refusal = rig.client.send("POST", CHAT, say("abc").to_string());
    assert!(refusal.status() == 503 && refusal.headers().contains_key("retry-after"));
    let state = rig.client.ok("/controller/scheduler", &json!({"reset": true}));
    assert_eq!(each(list(&state["models"][0]["replicas"]), "/status"), json!(["down", "down"]));

    rig.refuse_restarts(0, false);
    rig.until("up", 0, 1.0);
    assert_eq!(rig.health(), json!([200, "healthy", 1, 2]));
    rig.client.ok(CHAT, &say("abc"));
}
