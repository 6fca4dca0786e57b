//! Where requests go, and what the metrics say of each replica.

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, RUNNING, cached_tokens, each, list, say, with};
use crate::rig::{Rig, on, replicated};

#[test]
fn a_preference_is_followed_on_every_api() {
    let rig = Rig::new(3);
    for (path, request) in [
        (CHAT, say("abc")),
        (COMPLETIONS, json!({"prompt": "abc"})),
        ("/v1/responses", json!({"input": "abc"})),
        ("/v1/messages", with(&say("abc"), json!({"max_tokens": 9}))),
    ] {
        for replica in [2, 1, 2] {
            rig.client.ok(path, &on(replica, &request));
        }
        let mistyped = with(&request, json!({"gpu_preference": "first"}));
        let (status, refusal) = rig.client.post(path, &mistyped);
        assert!([400, 422].contains(&status), "{path}");
        assert!(refusal["error"]["message"].as_str().unwrap().contains("gpu_preference"));
    }
    assert_eq!(rig.ended("success"), [0.0, 4.0, 8.0]);
    assert_eq!(rig.each("generated_tokens_total")[0], 0.0);
}

#[test]
fn a_preference_for_an_absent_replica_fails_nothing() {
    let rig = Rig::new(2);
    for replica in [2, -1, i64::MAX, i64::MIN] {
        let reply = rig.client.ok(CHAT, &on(replica, &say("abc")));
        assert_eq!(reply["choices"][0]["message"]["content"], "abc");
    }
}

#[test]
fn a_request_goes_where_its_prefix_is() {
    let rig = Rig::new(2);
    let ask = |letter: &str| json!({"prompt": letter.repeat(100), "max_tokens": 1});
    rig.client.ok(COMPLETIONS, &on(0, &ask("A")));
    rig.client.ok(COMPLETIONS, &on(1, &ask("B")));
    for letter in ["B", "B", "A"] {
        assert_eq!(cached_tokens(&rig.client.ok(COMPLETIONS, &ask(letter))), 99);
    }
    assert_eq!(rig.each("prompt_tokens_total"), [200.0, 300.0]);
    assert_eq!(rig.each("cached_tokens_total"), [99.0, 198.0]);
    assert_eq!(rig.client.metric(r#"tokenmill_cached_tokens_total{model_name="parrot"}"#), 297.0);
}

#[test]
fn gateways_see_one_series_for_the_model_and_operators_one_for_each_replica() {
    let rig = Rig::new(2);
    let _streams = [(0, "A"), (1, "B")].map(|(replica, letter)| {
        rig.hold_after(replica, 1);
        let request = json!({"prompt": letter.repeat(100 + 128 * replica)});
        let stream = rig.client.lines(COMPLETIONS, &on(replica as i64, &request));
        rig.until_held(replica);
        stream
    });
    let _queued = rig.client.lines(CHAT, &on(1, &say("abc")));
    assert_eq!([rig.each("running"), rig.each("waiting")], [[1.0, 1.0], [0.0, 1.0]]);
    assert_eq!(rig.each("cache_usage_ratio"), [4.0 / 64.0, 8.0 / 64.0]);
    assert!(rig.each("busy_seconds_total").iter().all(|&seconds| seconds > 0.0));
    assert_eq!(rig.client.metric(RUNNING), 2.0);
    assert_eq!(rig.client.metric("vllm:kv_cache_usage_perc"), 6.0 / 64.0);
    assert_eq!(rig.client.scrape().lines().filter(|line| line.starts_with("vllm:")).count(), 3);
}

fn summaries(client: &Client, pointer: &str) -> Value {
    each(list(&client.get("/metrics?format=json").1["gpu_summaries"]), pointer)
}

#[test]
fn the_summary_has_each_replicas_own_figures() {
    let client = &Rig::new(3).client;
    client.ok(CHAT, &on(0, &say("abc")));
    client.ok(CHAT, &on(2, &say("de")));
    client.ok(CHAT, &on(2, &say("fg")));
    for (pointer, expected) in [
        ("/gpu_id", [0, 1, 2]),
        ("/requests_success/count", [1, 0, 2]),
        ("/avg_latency_ms/count", [1, 0, 2]),
        ("/avg_batch_size/count", [4, 0, 6]),
        ("/tokens_processed/count", [8, 0, 12]),
        ("/tokens_generated/count", [4, 0, 6]),
    ] {
        assert_eq!(summaries(client, pointer), json!(expected), "{pointer}");
    }
    let utilization = summaries(client, "/avg_utilization_percent/avg");
    assert!(utilization[1] == 0.0 && utilization[2].as_f64() > Some(0.0), "{utilization}");
    let all = client.get("/metrics?format=json").1;
    assert_eq!(json!([all["total_gpus"], all["total_tokens_processed"]]), json!([3, 20]));
}

#[test]
fn the_replicas_of_several_models_have_ids_that_last() {
    let rig = Rig::new(2);
    rig.client.add_generator("raven", &[], replicated(3));
    assert_eq!(rig.health(), json!([200, "healthy", 5, 5]));
    assert_eq!(summaries(&rig.client, "/replica"), json!([0, 1, 0, 1, 2]));
    assert_eq!(summaries(&rig.client, "/gpu_id"), json!([0, 2, 1, 3, 5]));
    rig.client.shelf.on_demand("parrot", || Ok(replicated(2)));
    assert_eq!(summaries(&rig.client, "/gpu_id"), json!([1, 3, 5]));
}
