//! Requests that compete, leave, stop reading or blow up.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tokenmill_engine::EngineOptions;

use crate::client::{
    CANCELLED, CHAT, COMPLETIONS, Client, WAITING, cached_tokens, last_frame, say, with,
};
use crate::gate::{POISON, gated};
use crate::model::Setup;

fn one_token(prompt: &str) -> Value {
    json!({"prompt": prompt, "max_tokens": 1})
}

fn one_at_a_time() -> EngineOptions {
    EngineOptions { max_running: 1, ..EngineOptions::default() }
}

#[test]
fn lower_priorities_go_first_on_both_routes() {
    let (client, mut gate) = gated(one_at_a_time());
    let _first = client.connect(COMPLETIONS, &one_token("0"));
    gate.hold_after(0);
    let chat = |id: u8, priority| json!({"messages": [id], "max_tokens": 1, "priority": priority});
    let streams = [
        client.lines(CHAT, &chat(b'E', i64::MAX)),
        client.lines(COMPLETIONS, &with(&one_token("D"), json!({"priority": 1}))),
        client.lines(COMPLETIONS, &one_token("C")),
        client.lines(COMPLETIONS, &with(&one_token("B"), json!({"priority": -1}))),
        client.lines(CHAT, &chat(b'A', i64::MIN)),
    ];
    gate.open();
    for stream in streams {
        assert_eq!(last_frame(stream)["choices"][0]["finish_reason"], "length");
    }
    assert_eq!(gate.later_steps(), ["A", "B", "C", "D", "E"]);
}

#[test]
fn a_request_whose_client_leaves_the_queue_is_never_computed() {
    for stream in [true, false] {
        let (client, mut gate) = gated(one_at_a_time());
        let first = client.lines(COMPLETIONS, &json!({"prompt": "A", "max_tokens": 2}));
        gate.hold_after(1);
        let queued = client.connect(COMPLETIONS, &json!({"prompt": "B", "stream": stream}));
        client.until(WAITING, 1.0);
        drop(queued);
        client.until(CANCELLED, 1.0);
        gate.open();
        assert_eq!(last_frame(first)["choices"][0]["finish_reason"], "length");
        client.ok(COMPLETIONS, &one_token("C"));
        assert_eq!(gate.later_steps(), ["C"]);
    }
}

#[test]
fn a_disconnect_stops_work_within_a_step_and_leaves_the_prefill_cached() {
    // The prompt takes four steps, so the second is in prefill and the sixth in decode.
    let prompt = "P".repeat(100);
    for stream in [true, false] {
        for (passed, cached) in [(1, 64), (5, 99)] {
            let (client, mut gate) = gated(EngineOptions { max_prefill: 32, ..Default::default() });
            let connection =
                client.connect(COMPLETIONS, &json!({"prompt": prompt, "stream": stream}));
            gate.hold_after(passed);
            drop(connection);
            gate.assert_cancelled(&client);

            assert_eq!(cached_tokens(&client.ok(COMPLETIONS, &one_token(&prompt))), cached);
            assert_eq!(gate.later_steps().concat(), prompt[cached as usize..]);
        }
    }
}

#[test]
fn a_stream_gets_a_token_in_every_step_of_a_long_prompt() {
    let (client, mut gate) = gated(EngineOptions { max_prefill: 16, ..Default::default() });
    let _stream =
        client.connect(COMPLETIONS, &json!({"prompt": "A", "max_tokens": 99, "stream": true}));
    gate.hold_after(1);
    let long = client.lines(COMPLETIONS, &one_token(&"P".repeat(240)));
    gate.open();
    assert_eq!(last_frame(long)["choices"][0]["finish_reason"], "length");
    for step in &gate.later_steps()[..15] {
        assert_eq!((step.matches('P').count(), step.matches(char::is_lowercase).count()), (16, 1));
    }
}

#[test]
fn a_client_that_stops_reading_stalls_nobody_and_can_go_on_later() {
    let client = Client::with(Setup { options: one_at_a_time(), ..Setup::default() });
    // Some 60 MB in all, far more than the sockets hold.
    let request =
        json!({"messages": [97], "max_tokens": 4000, "logprobs": true, "top_logprobs": -1});
    let unread = client.lines(CHAT, &request);
    let (mut earlier, mut generated) = (0.0, 0.0);
    while generated == 0.0 || generated > earlier {
        sleep(Duration::from_millis(200));
        (earlier, generated) = (generated, client.metric("tokenmill_generated_tokens_total"));
    }
    assert!(generated < 2000.0, "{generated} tokens are buffered");

    assert_eq!(client.ok(CHAT, &say("abc"))["choices"][0]["message"]["content"], "abc");
    let mut chunks = unread.filter(|line| line.starts_with(r#"data: {"id""#));
    assert!(chunks.nth(generated as usize + 10).is_some());
}

#[test]
fn a_panic_in_a_step_fails_only_its_own_request() {
    let (client, mut gate) = gated(EngineOptions::default());
    let request = json!({"prompt": "A", "max_tokens": 20, "stream_options": {}});
    let neighbour = client.lines(COMPLETIONS, &request);
    gate.hold_after(1);
    let poisoned = one_token(&POISON.to_string());
    let victim = client.lines(COMPLETIONS, &poisoned);
    gate.open();
    let failure = last_frame(victim);
    assert!(failure["error"]["message"].as_str().unwrap().contains("a poisoned step"));
    assert_eq!(last_frame(neighbour)["usage"]["completion_tokens"], 20);

    assert_eq!(client.post(COMPLETIONS, &poisoned), (500, failure));
    assert_eq!(client.get("/health").0, 200);
    assert_eq!((client.ended("failed"), client.ended("success")), (2.0, 1.0));
}
