//! `/controller/scheduler`.

use std::thread;

use serde_json::{Value, json};
use tokenmill_server::Settings;

use crate::client::{CHAT, COMPLETIONS, Client, cached_tokens, each, last_frame, list, say};
use crate::rig::{Rig, on, replicated};

const CONTROLLER: &str = "/controller/scheduler";

/// The first model's state after `request`.
fn control(rig: &Rig, request: Value) -> Value {
    rig.client.ok(CONTROLLER, &request)["models"][0].take()
}

fn replicas(state: &Value, pointer: &str) -> Value {
    each(list(&state["replicas"]), pointer)
}

#[test]
fn a_request_for_nothing_gives_the_state() {
    let rig = Rig::new(2);
    let replica = |index| {
        json!({"replica": index, "status": "healthy", "takes_work": true, "restarts": 0,
            "waiting": 0, "running": 0, "cache_fill": 0.0})
    };
    let expected = json!({"model": "parrot", "load_shards_num": 2, "ended": 0, "moved": 0,
        "replicas": [replica(0), replica(1)]});
    assert_eq!(control(&rig, json!({})), expected);
    let defaults = json!({"reset": false, "load_shards_num": null, "reallocate_shard": false});
    assert_eq!(control(&rig, defaults), expected);
}

#[test]
fn a_reset_empties_every_replicas_cache_and_keeps_its_counters() {
    let rig = Rig::new(2);
    let request = json!({"prompt": "A".repeat(100), "max_tokens": 1});
    let cached = || [0, 1].map(|it| cached_tokens(&rig.client.ok(COMPLETIONS, &on(it, &request))));
    assert_eq!([cached(), cached()], [[0, 0], [99, 99]]);
    assert_ne!(replicas(&control(&rig, json!({})), "/cache_fill")[1], 0.0);
    assert_eq!(replicas(&control(&rig, json!({"reset": true})), "/cache_fill"), json!([0.0, 0.0]));
    assert_eq!(cached(), [0, 0]);
    assert_eq!(rig.each("prompt_tokens_total"), [300.0, 300.0]);
    assert_eq!(rig.client.get("/metrics?format=json").1["total_tokens_processed"], 606);
}

#[test]
fn a_reset_ends_running_and_queued_requests_even_on_a_replica_that_is_stuck() {
    let rig = Rig::with(1, None, 1);
    rig.hold_after(0, 2);
    let running = rig.client.lines(CHAT, &say("abcdef"));
    rig.until_held(0);
    thread::scope(|scope| {
        let queued = scope.spawn(|| rig.client.post(CHAT, &say("xyz")));
        rig.until("waiting", 0, 1.0);
        assert_eq!(control(&rig, json!({"reset": true}))["ended"], 2);
        let (status, refusal) = queued.join().unwrap();
        assert!(status == 500 && refusal["error"]["message"].to_string().contains("was reset"));
        assert_eq!(last_frame(running), refusal);
    });
    rig.release();
    assert_eq!(rig.client.ok(CHAT, &say("abc"))["choices"][0]["message"]["content"], "abc");
    assert_eq!([rig.ended("failed"), rig.ended("success")], [[2.0], [1.0]]);
}

#[test]
fn replicas_beyond_the_number_finish_their_work_and_take_no_more() {
    let rig = Rig::new(3);
    rig.hold_after(2, 2);
    let running = rig.client.lines(CHAT, &on(2, &say("abcdef")));
    rig.until_held(2);
    let state = control(&rig, json!({"load_shards_num": 1}));
    assert_eq!(state["load_shards_num"], 1);
    assert_eq!(replicas(&state, "/takes_work"), json!([true, false, false]));
    assert_eq!(rig.health(), json!([200, "healthy", 3, 3]));
    rig.client.ok(CHAT, &on(1, &say("abc")));
    rig.release();
    assert_eq!(last_frame(running)["choices"][0]["finish_reason"], "stop");
    assert_eq!(rig.ended("success"), [1.0, 0.0, 1.0]);

    control(&rig, json!({"load_shards_num": 3}));
    rig.client.ok(CHAT, &on(1, &say("abc")));
    assert_eq!(rig.ended("success"), [1.0, 1.0, 1.0]);
}

#[test]
fn queued_requests_move_to_a_replica_that_has_room() {
    let rig = Rig::with(2, None, 1);
    control(&rig, json!({"load_shards_num": 1}));
    rig.hold_after(0, 2);
    let running = rig.client.lines(CHAT, &say("abcdef"));
    rig.until_held(0);
    let queued = rig.client.lines(CHAT, &say("xyz"));
    let state = control(&rig, json!({"load_shards_num": 2, "reallocate_shard": true}));
    assert_eq!(state["moved"], 1);
    assert_eq!(last_frame(queued)["choices"][0]["finish_reason"], "stop");
    rig.release();
    assert_eq!(last_frame(running)["choices"][0]["finish_reason"], "stop");
    assert_eq!(rig.ended("success"), [1.0, 1.0]);
}

#[test]
fn the_number_holds_for_every_model_and_for_those_loaded_later() {
    let client = &Rig::new(3).client;
    client.add_generator("wren", &[], replicated(1));
    client.shelf.on_demand("raven", || Ok(replicated(4)));
    let numbers = |body| each(list(&client.ok(CONTROLLER, &body)["models"]), "/load_shards_num");
    assert_eq!(numbers(json!({"load_shards_num": 2})), json!([2, 1]));
    client.ok(COMPLETIONS, &json!({"model": "raven", "prompt": "a"}));
    assert_eq!(numbers(json!({})), json!([2, 1, 2]));
}

#[test]
fn a_bad_request_names_its_field_and_changes_nothing() {
    let rig = Rig::new(2);
    let request = json!({"prompt": "A".repeat(100), "max_tokens": 1});
    rig.client.ok(COMPLETIONS, &request);
    for (field, value, status) in [
        ("load_shards_num", json!(0), 422),
        ("load_shards_num", json!(-1), 422),
        ("load_shards_num", json!(3), 422),
        ("load_shards_num", json!(1.5), 422),
        ("reallocate_shard", json!([]), 422),
        ("model", json!("parrot"), 400),
    ] {
        let (got, refusal) = rig.client.post(CONTROLLER, &json!({"reset": true, field: value}));
        assert_eq!((got, &refusal["error"]["param"]), (status, &json!(field)));
    }
    assert_eq!(cached_tokens(&rig.client.ok(COMPLETIONS, &request)), 99);
    assert_eq!(control(&rig, json!({}))["load_shards_num"], 2);
    assert_eq!(rig.client.ended("client_error"), 0.0);
    assert_eq!(Client::without_model(Settings::default()).post(CONTROLLER, &json!({})).0, 503);
}
