//! Responses that wait, fail or are given up, and what the metrics and the log say of them.

use std::io::{BufRead, BufReader};

use serde_json::json;
use tokenmill_engine::EngineOptions;

use super::{RESPONSES, ask, events, events_in, fold, kind, text};
use crate::client::{Client, with};
use crate::gate::{POISON, gated};
use crate::requests::{assert_logged, capture_log};

#[test]
fn a_stream_that_waits_repeats_in_progress() {
    let (client, mut gate) = gated(EngineOptions::default());
    let mut stream = events_in(client.lines(RESPONSES, &ask("abc")));
    gate.hold_after(2);
    let mut seen = Vec::new();
    while seen.last().is_none_or(|it: &serde_json::Value| it["response"]["output"][0].is_null()) {
        seen.extend(stream.next());
    }
    assert_eq!(kind(seen.last().unwrap()), "in_progress");
    gate.open();
    seen.extend(stream);
    assert_eq!(text(&fold(&seen)), "abc");
}

#[test]
fn a_failure_is_the_last_event_and_is_counted_once() {
    let (client, mut gate) = gated(EngineOptions::default());
    gate.open();
    let body = ask(&POISON.to_string());
    let response = fold(&events(&client, &body));
    assert_eq!(
        (&response["status"], &response["error"]["code"]),
        (&json!("failed"), &json!("server_error"))
    );
    assert_eq!(client.post(RESPONSES, &body).0, 500);
    assert_eq!(client.ended("failed"), 2.0);
}

#[test]
fn an_overflow_is_a_400_except_in_a_stream_to_codex() {
    let (client, body) = (Client::start(), ask(&"a".repeat(300)));
    let (streamed, codex) = (with(&body, json!({"stream": true})), [("originator", "codex_exec")]);
    let (status, refusal) = client.post(RESPONSES, &streamed);
    assert_eq!((status, &refusal["error"]["code"]), (400, &json!("context_length_exceeded")));
    assert_eq!(client.send_with("POST", RESPONSES, &codex, body.to_string()).status(), 400);

    let stream = client.send_with("POST", RESPONSES, &codex, streamed.to_string()).into_body();
    let lines = BufReader::new(stream.into_reader()).lines().map(Result::unwrap);
    let response = fold(&Vec::from_iter(events_in(lines.filter(|line| !line.is_empty()))));
    assert_eq!(response["error"]["code"], "context_length_exceeded");
    assert!(
        response["error"]["message"].as_str().unwrap().contains("maximum context length is 256")
    );
    assert_eq!(client.ended("client_error"), 3.0);
}

#[test]
fn a_disconnect_cancels() {
    for stream in [false, true] {
        let (client, mut gate) = gated(EngineOptions::default());
        let connection =
            client.connect(RESPONSES, &with(&ask("abcdef"), json!({"stream": stream})));
        gate.hold_after(1);
        drop(connection);
        gate.assert_cancelled(&client);
    }
}

#[test]
fn a_response_is_counted_and_logged() {
    capture_log();
    let client = Client::start();
    events(&client, &with(&ask("abc"), json!({"safety_identifier": "responses-reader"})));
    let parts =
        ["/v1/responses", "status=200", "complete=true", "prompt_tokens=4", "completion_tokens=4"];
    assert_logged("responses-reader", &parts);
    assert_eq!(client.get(&format!("{RESPONSES}/resp_1")).0, 404);
    assert_eq!((client.ended("success"), client.ended("client_error")), (1.0, 0.0));
}
