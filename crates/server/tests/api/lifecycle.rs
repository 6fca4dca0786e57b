//! Health, the model list, a full queue, and work that is no longer wanted.

use std::sync::mpsc::{self, Receiver};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use tokenmill_engine::EngineOptions;
use tokenmill_server::Settings;

use crate::client::{CHAT, COMPLETIONS, Client, PATIENCE, each, list, read, say};
use crate::model::Setup;

#[test]
fn the_server_is_alive_at_once_and_ready_when_it_has_a_model() {
    let client = Client::without_model(Settings::default());
    let health = |path| {
        let (status, body) = client.get(path);
        assert!(body["uptime"].is_number());
        json!([status, body["status"], body["healthy_gpus"], body["total_gpus"]])
    };
    assert_eq!(client.get("/healthz"), (200, json!({"status": "ok"})));
    assert_eq!(health("/health"), json!([503, "initializing", 0, 1]));
    assert_eq!(client.get("/v1/models").0, 503);
    assert_eq!(client.post(CHAT, &say("a")).0, 503);

    client.add_model("parrot", &[], Setup::default());
    assert_eq!(health("/health"), json!([200, "healthy", 1, 1]));
    assert_eq!(health("/ping"), json!([200, "healthy", 1, 1]));
}

#[test]
fn a_draining_server_turns_routers_away_and_still_serves() {
    let client = Client::start();
    let chat = || client.send("POST", CHAT, say("a").to_string());
    assert!(!chat().headers().contains_key("connection"));

    client.server.announce_stop();
    let (status, health) = client.get("/health");
    assert_eq!(
        json!([status, health["status"], health["healthy_gpus"]]),
        json!([503, "draining", 1])
    );
    assert_eq!(client.get("/healthz").0, 200);
    let reply = chat();
    assert_eq!(reply.headers()["connection"], "close");
    assert_eq!(read(reply).1["choices"][0]["message"]["content"], "a");
    assert_eq!(
        client.chunks(CHAT, &say("a")).last().unwrap()["choices"][0]["finish_reason"],
        "stop"
    );
}

#[test]
fn the_model_is_listed_and_answers_to_any_name() {
    let client = Client::start();
    let (status, models) = client.get("/v1/models");
    assert_eq!((status, &models["object"]), (200, &json!("list")));
    assert_eq!(each(list(&models["data"]), "/id"), json!(["parrot"]));
    let model = &models["data"][0];
    assert_eq!((&model["max_model_len"], &model["permissions"]), (&json!(256), &json!([])));
    for path in ["/v1/models/parrot", "/v1/models/org/other"] {
        assert_eq!(client.get(path), (200, model.clone()));
    }
}

/// A server that runs one job at a time, too slowly for any to reach the end of the context. The
/// receiver hears of each step.
fn one_at_a_time() -> (Client, Receiver<()>) {
    let (sender, steps) = mpsc::channel();
    let hook = Box::new(move |_: &[u32]| {
        sleep(Duration::from_millis(10));
        Ok(sender.send(())?)
    });
    let options = EngineOptions {
        context: 50_000,
        max_running: 1,
        max_waiting: 0,
        ..EngineOptions::default()
    };
    (Client::with(Setup { options, hook, ..Setup::default() }), steps)
}

#[test]
fn a_full_queue_gives_429_until_a_disconnect_frees_it() {
    for stream in [true, false] {
        let (client, steps) = one_at_a_time();
        let connection = client.connect(CHAT, &json!({"messages": [97], "stream": stream}));
        steps.recv_timeout(PATIENCE).unwrap();

        let refusal = client.send("POST", CHAT, say("a").to_string());
        assert_eq!(refusal.headers()["retry-after"], "1");
        let (status, refusal) = read(refusal);
        assert_eq!((status, &refusal["error"]["code"]), (429, &json!("queue_full")));
        assert_eq!(client.ended("rejected"), 1.0);

        drop(connection);
        let deadline = Instant::now() + PATIENCE;
        while client.post(CHAT, &say("a")).0 != 200 {
            assert!(Instant::now() < deadline, "the job outlived its client; stream: {stream}");
            sleep(Duration::from_millis(5));
        }
    }
}

#[test]
fn a_stop_string_cancels_its_job_while_the_request_goes_on() {
    let (client, _steps) = one_at_a_time();
    let request = json!({"prompt": ["a.<go>", "b.<go>"], "stop": ".", "ignore_eos": true, "max_tokens": 50_000});
    let reply = client.ok(COMPLETIONS, &request);
    assert_eq!(each(list(&reply["choices"]), "/text"), json!(["a", "b"]));
    assert_eq!(reply["usage"]["completion_tokens"], 4);
}
