//! `/metrics` as JSON.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokenmill_server::Settings;

use crate::client::{CHAT, Client, RUNNING, each, list, say, with};
use crate::model::Setup;
use crate::models::{ask, two_models};

fn summary(client: &Client) -> Value {
    client.get("/metrics?format=json").1
}

#[test]
fn the_query_beats_the_accept_header_which_beats_the_setting() {
    for json_metrics in [false, true] {
        let client = Client::without_model(Settings { json_metrics, ..Settings::default() });
        for (query, accept, is_json) in [
            ("", "*/*", json_metrics),
            ("", "application/json", true),
            ("", "application/json, text/plain, */*", true),
            ("", "application/json;q=0.2, text/plain;version=0.0.4;q=0.5", false),
            ("", "application/openmetrics-text;version=1.0.0", false),
            ("?format=json", "text/plain", true),
            ("?format=prometheus", "application/json", false),
        ] {
            let reply =
                client.send_with("GET", &format!("/metrics{query}"), &[("accept", accept)], ());
            assert_eq!(reply.headers()["content-type"] == "application/json", is_json, "{accept}");
        }
        let (status, refusal) = client.get("/metrics?format=xml");
        assert_eq!((status, &refusal["error"]["param"]), (400, &json!("format")));
        assert_eq!(summary(&client)["system_avg_latency_ms"], 0.0);
    }
}

#[test]
fn requests_and_tokens_are_counted_for_each_engine_and_for_all() {
    let client = two_models();
    client.ok(CHAT, &say("abc"));
    client.ok(CHAT, &say("de"));
    client.chunks(CHAT, &ask("crow"));
    assert_eq!(client.post(CHAT, &ask("owl")).0, 404);
    client.until(r#"tokenmill_generated_tokens_total{model_name="parrot"}"#, 7.0);
    client.until(r#"tokenmill_generated_tokens_total{model_name="org/raven"}"#, 3.0);

    let all = summary(&client);
    let totals = ["gpus", "requests", "success", "failed", "tokens_processed"];
    assert_eq!(json!(totals.map(|name| &all[format!("total_{name}")])), json!([2, 4, 3, 1, 20]));
    assert_eq!(
        json!([all["period_seconds"], all["system_error_rate_percent"]]),
        json!([300, 25.0])
    );
    for (pointer, expected) in [
        ("/gpu_id", [0, 1]),
        ("/requests_total/count", [2, 1]),
        ("/requests_success/count", [2, 1]),
        ("/requests_failed/count", [0, 0]),
        ("/avg_latency_ms/count", [2, 1]),
        ("/tokens_processed/count", [14, 6]),
        ("/tokens_generated/count", [7, 3]),
    ] {
        assert_eq!(each(list(&all["gpu_summaries"]), pointer), json!(expected), "{pointer}");
    }

    // The new engine's totals start again, and the old one's work still counts.
    client.shelf.on_demand("parrot", || Ok(Setup::default().load()));
    assert_eq!(summary(&client)["total_gpus"], 1);
    client.ok(CHAT, &say("a"));
    client.until(r#"tokenmill_generated_tokens_total{model_name="parrot"}"#, 2.0);
    assert_eq!(summary(&client)["total_tokens_processed"], 24);
}

#[test]
fn the_averages_follow_what_the_engine_did() {
    let hook = Box::new(|_: &[u32]| {
        sleep(Duration::from_millis(20));
        Ok(())
    });
    let began = Instant::now();
    let client = Client::with(Setup { hook, ..Setup::default() });
    assert_eq!(summary(&client)["system_avg_utilization_percent"], 0.0);
    client.ok(CHAT, &with(&say("abcd"), json!({"n": 3})));
    client.until(RUNNING, 0.0);

    let all = summary(&client);
    let whole_test = began.elapsed().as_secs_f64() * 1000.0;
    let average = |name: &str| all["gpu_summaries"][0][name]["avg"].as_f64().unwrap();
    // Five steps slept for 100 ms at least, however slow this machine is.
    assert!((100.0..whole_test).contains(&average("avg_latency_ms")));
    assert!((80.0 / whole_test..=1.0).contains(&(average("avg_utilization_percent") / 100.0)));
    assert!((2.0..=3.0).contains(&average("avg_batch_size")));
    assert!((1.0..100_000.0).contains(&average("avg_memory_used_mb")));
    assert!(average("tokens_generated") >= 15_000.0 / whole_test);
    assert_eq!(all["system_avg_latency_ms"], average("avg_latency_ms"));
}
