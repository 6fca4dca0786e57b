//! What `/metrics` reports.

use serde_json::json;
use tokenmill_engine::{DraftSource, Drafting, EngineOptions};
use tokenmill_server::Settings;

use crate::client::{CANCELLED, CHAT, COMPLETIONS, Client, RUNNING, WAITING, say, with};
use crate::gate::gated;
use crate::model::Setup;

fn outcomes(client: &Client) -> [f64; 5] {
    ["success", "client_error", "rejected", "cancelled", "failed"].map(|name| client.ended(name))
}

fn observations(client: &Client) -> [f64; 4] {
    ["queue_time", "time_to_first_token", "time_per_token", "request_duration"]
        .map(|name| client.metric(&format!("tokenmill_{name}_seconds_count")))
}

#[test]
fn metrics_are_served_while_the_model_loads_and_then_carry_its_name() {
    let client = Client::without_model(Settings::default());
    assert_eq!(outcomes(&client), [0.0; 5]);
    assert!(client.metric("process_resident_memory_bytes") > 1e6);
    assert_eq!(client.post(CHAT, &say("a")).0, 503);

    client.add_model("a \"parrot\"", &[], Setup::default());
    assert_eq!(outcomes(&client), [0.0, 0.0, 1.0, 0.0, 0.0]);
    assert_eq!(client.metric(r#"vllm:num_requests_waiting{model_name="a \"parrot\""}"#), 0.0);
}

#[test]
fn each_request_is_counted_and_timed_once() {
    let client = Client::start();
    client.ok(CHAT, &with(&say("abc"), json!({"n": 3})));
    client.chunks(CHAT, &with(&say("abc"), json!({"stop": "b"})));
    client.ok(COMPLETIONS, &json!({"prompt": "a", "max_tokens": 1}));
    client.ok(COMPLETIONS, &json!({"prompt": "a", "max_tokens": 0}));
    assert_eq!(client.post(CHAT, &json!([])).0, 400);
    assert_eq!(client.post(COMPLETIONS, &json!({})).0, 422);
    assert_eq!(client.post("/nowhere", &json!({})).0, 404);
    assert_eq!(client.get("/health").0, 200);
    assert_eq!(outcomes(&client), [4.0, 2.0, 0.0, 0.0, 0.0]);
    assert_eq!(observations(&client), [4.0, 3.0, 2.0, 4.0]);
}

#[test]
fn token_counters_agree_with_usage() {
    let drafting = Some(Drafting { source: DraftSource::PromptLookup, fixed_tokens: Some(4) });
    let options = EngineOptions { context: 256, drafting, ..EngineOptions::default() };
    let client = Client::with(Setup { options, ..Setup::default() });
    let replies = [(); 2].map(|()| client.ok(CHAT, &say("abcdefghijklmnopqrstuvwxyz")));
    for (name, pointer) in [
        ("generated", "/usage/completion_tokens"),
        ("prompt", "/usage/prompt_tokens"),
        ("cached", "/usage/prompt_tokens_details/cached_tokens"),
    ] {
        let counts = replies.iter().map(|reply| reply.pointer(pointer).unwrap().as_f64().unwrap());
        client.until(&format!("tokenmill_{name}_tokens_total"), counts.sum());
    }
    // Lookup expects the prompt's last token, where the model ends instead.
    let accepted = client.metric("tokenmill_draft_accepted_tokens_total");
    assert!(0.0 < accepted && accepted < client.metric("tokenmill_draft_tokens_total"));
}

#[test]
fn gauges_follow_the_load_and_a_cancelled_request_has_no_duration() {
    let (client, mut gate) = gated(EngineOptions { max_running: 1, ..EngineOptions::default() });
    let mut running = client.lines(COMPLETIONS, &json!({"prompt": "A".repeat(100)}));
    gate.hold_after(1);
    assert!(running.any(|line| line.starts_with("data")));
    let waiting = ["B", "C"].map(|prompt| client.connect(COMPLETIONS, &json!({"prompt": prompt})));
    client.until(WAITING, 2.0);
    assert_eq!(client.metric(RUNNING), 1.0);
    assert_eq!(client.metric("vllm:kv_cache_usage_perc"), 4.0 / 64.0);

    drop((running, waiting));
    client.until(CANCELLED, 3.0);
    gate.open();
    client.until(RUNNING, 0.0);
    client.until(WAITING, 0.0);
    assert_eq!(observations(&client), [1.0, 1.0, 0.0, 0.0]);
}

#[test]
fn a_preemption_is_counted() {
    let (client, mut gate) = gated(EngineOptions { max_running: 1, ..EngineOptions::default() });
    let _patient = client.lines(COMPLETIONS, &json!({"prompt": "A"}));
    gate.hold_after(1);
    let _urgent = client.lines(COMPLETIONS, &json!({"prompt": "B", "priority": -1}));
    gate.open();
    client.until("tokenmill_preemptions_total", 1.0);
    assert_eq!(client.metric("tokenmill_disk_restored_tokens_total"), 0.0);
}
