//! Requests that wait, leave or are turned away, and their lines in the log.

use serde_json::json;
use tokenmill_engine::EngineOptions;

use super::errors::message_of;
use super::{MESSAGES, ask, events, fold, next_event, text};
use crate::client::{Client, WAITING};
use crate::gate::gated;
use crate::requests::{assert_logged, capture_log};

#[test]
fn a_stream_that_waits_gets_pings_and_a_full_queue_is_a_429() {
    let options = EngineOptions { max_running: 1, max_waiting: 1, ..EngineOptions::default() };
    let (client, mut gate) = gated(options);
    let _first = client.connect(MESSAGES, &ask("first", json!({})));
    gate.hold_after(1);
    let mut queued = client.lines(MESSAGES, &ask("second", json!({})));
    client.until(WAITING, 1.0);
    assert_eq!(next_event(&mut queued), Some(json!({"type": "ping"})));

    let refused = client.send("POST", MESSAGES, ask("third", json!({})).to_string());
    assert_eq!(refused.headers()["retry-after"], "1");
    message_of(refused, 429, "rate_limit_error");
    assert_eq!(client.ended("rejected"), 1.0);
    gate.open();
    assert_eq!(fold(&events(queued))["content"], json!([text("second")]));
}

#[test]
fn a_stream_starts_during_prefill_and_is_kept_alive() {
    let (client, gate) = gated(EngineOptions { max_prefill: 32, ..Default::default() });
    let mut lines = client.lines(MESSAGES, &ask(&"P".repeat(100), json!({})));
    gate.hold_after(1);
    let start = std::iter::from_fn(|| next_event(&mut lines)).find(|it| it["type"] != "ping");
    assert_eq!(start.unwrap()["message"]["usage"]["input_tokens"], 101);
    assert_eq!(next_event(&mut lines), Some(json!({"type": "ping"})));
}

#[test]
fn a_disconnect_cancels_the_work() {
    for stream in [true, false] {
        let (client, mut gate) = gated(EngineOptions::default());
        let connection = client.connect(MESSAGES, &ask("abcdef", json!({"stream": stream})));
        gate.hold_after(2);
        drop(connection);
        gate.assert_cancelled(&client);
    }
}

#[test]
fn a_request_is_logged_with_its_user_its_counts_and_the_status_that_was_sent() {
    capture_log();
    let client = Client::start();
    let send = |id, more| {
        let headers = [("x-request-id", id)];
        let response = client.send_with("POST", MESSAGES, &headers, ask("abc", more).to_string());
        response.into_body().read_to_vec().unwrap()
    };
    send("a-message", json!({"stream": true, "metadata": {"user_id": "ann"}}));
    let parts =
        ["status=200", "complete=true", "prompt_tokens=4", "completion_tokens=4", "\"ann\""];
    assert_logged("a-message", &parts);
    send("a-bad-message", json!({"top_p": 2}));
    assert_logged("a-bad-message", &["status=400", "\"parrot\""]);
}
