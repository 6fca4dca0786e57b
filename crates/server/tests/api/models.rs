//! Several models on one server.

use std::sync::{Arc, Mutex, mpsc};

use serde_json::{Value, json};
use tokenmill_engine::EngineOptions;
use tokenmill_server::{Models, Settings, Unavailable};

use crate::client::{CHAT, COMPLETIONS, Client, PATIENCE, each, last_frame, list, say, with};
use crate::gate::gated;
use crate::model::Setup;

/// `parrot`, and `org/raven`, which puts a `!` after what it repeats.
pub fn two_models() -> Client {
    let client = Client::start();
    let options = EngineOptions { context: 128, ..EngineOptions::default() };
    let template = Some("{{ messages[0].content }}!<go>");
    client.add_model("org/raven", &["crow"], Setup { options, template, ..Setup::default() });
    client
}

pub fn ask(model: impl Into<Value>) -> Value {
    with(&say("a"), json!({"model": model.into()}))
}

#[test]
fn a_request_goes_to_the_model_that_it_names_or_else_the_first() {
    let client = two_models();
    let answer = |request: &Value| {
        let reply = client.ok(CHAT, request);
        json!([reply["model"], reply["choices"][0]["message"]["content"]])
    };
    for request in [say("a"), ask(Value::Null), ask("default"), ask("parrot")] {
        assert_eq!(answer(&request), json!(["parrot", "a"]));
    }
    for name in ["org/raven", "crow"] {
        assert_eq!(answer(&ask(name)), json!(["org/raven", "a!"]));
    }
    let success = r#"tokenmill_request_duration_seconds_count{model_name="org/raven"}"#;
    assert_eq!(client.metric(success), 2.0);
    assert_eq!(client.scrape().matches("# TYPE vllm:num_requests_waiting ").count(), 1);
    assert_eq!(client.post(CHAT, &ask(7)).1["detail"][0]["loc"], json!(["body", "model"]));
}

#[test]
fn an_unknown_name_works_with_one_model_and_is_not_found_among_several() {
    assert_eq!(Client::start().ok(CHAT, &ask("owl"))["model"], "parrot");
    let client = two_models();
    let owl = with(&ask("owl"), json!({"prompt": "a", "input": "a", "tokens": [1]}));
    let posts =
        [CHAT, COMPLETIONS, "/tokenize", "/extras/detokenize"].map(|at| client.post(at, &owl));
    let gets = ["/v1/models/owl", "/tokenizer_info?model=owl"].map(|path| client.get(path));
    for (status, refusal) in posts.into_iter().chain(gets) {
        let error = &refusal["error"];
        assert_eq!(
            json!([status, error["code"], error["param"]]),
            json!([404, "model_not_found", "model"])
        );
        assert!(error["message"].as_str().unwrap().contains("parrot, org/raven"));
    }
}

#[test]
fn models_and_aliases_are_listed_and_described_without_loading_any() {
    let client = two_models();
    client.shelf.on_demand("dodo", || Err(Unavailable("It is extinct.".into())));
    let models = client.get("/v1/models").1;
    let models = list(&models["data"]);
    assert_eq!(each(models, "/id"), json!(["parrot", "org/raven", "crow", "dodo"]));
    assert_eq!(each(models, "/root"), json!(["parrot", "org/raven", "org/raven", "dodo"]));
    assert_eq!(each(models, "/max_model_len"), json!([256, 128, 128, null]));
    assert_eq!(models[0]["permission"][0]["object"], "model_permission");
    for (name, index) in
        [("default", 0), ("org/raven", 1), ("org%2Fraven", 1), ("crow", 2), ("dodo", 3)]
    {
        assert_eq!(client.get(&format!("/v1/models/{name}")), (200, models[index].clone()));
    }
    assert_eq!(client.get("/v1/models/%FF").0, 400);

    let (status, refusal) = client.post(CHAT, &ask("dodo"));
    assert_eq!((status, &refusal["error"]["message"]), (503, &json!("It is extinct.")));
    let (status, health) = client.get("/health");
    assert_eq!(json!([status, health["healthy_gpus"], health["total_gpus"]]), json!([200, 2, 2]));
}

#[test]
fn a_model_that_is_loading_holds_up_no_other_request() {
    let client = Client::start();
    let ((began, beginnings), (finish, finished)) = (mpsc::channel(), mpsc::channel::<()>());
    let finished = Mutex::new(finished);
    client.shelf.on_demand("sloth", move || {
        began.send(()).unwrap();
        _ = finished.lock().unwrap().recv();
        Ok(Setup::default().load())
    });
    let large = |model| with(&ask(model), json!({"user": "u".repeat(100_000)}));
    std::thread::scope(|scope| {
        // More than the intake has lanes, of both sizes.
        let requests = std::iter::repeat_n(ask("sloth"), 6).chain([large("sloth")]);
        let client = &client;
        let waiting: Vec<_> =
            requests.map(|it| scope.spawn(move || client.ok(CHAT, &it))).collect();
        beginnings.recv_timeout(PATIENCE).unwrap();
        for _ in 0..10 {
            client.ok(CHAT, &say("a"));
        }
        client.ok(CHAT, &large("parrot"));
        for path in ["/health", "/v1/models", "/metrics?format=json"] {
            assert_eq!(client.get(path).0, 200);
        }
        drop(finish);
        for request in waiting {
            assert_eq!(request.join().unwrap()["model"], "sloth");
        }
    });
    assert_eq!(beginnings.try_iter().count(), 0);
}

#[test]
fn a_running_reply_keeps_its_model_in_use() {
    let (client, mut gate) = gated(EngineOptions::default());
    let generator = client.shelf.loaded("parrot").unwrap();
    let stream = client.lines(CHAT, &say("abc"));
    gate.hold_after(0);
    client.shelf.on_demand("parrot", || Ok(Setup::default().load()));
    assert!(Arc::strong_count(&generator) > 1);
    gate.open();
    assert_eq!(last_frame(stream)["choices"][0]["finish_reason"], "stop");
}

#[test]
fn a_panic_while_loading_is_one_request_s_error() {
    let client = Client::configured(Settings::default(), Setup::default());
    client.shelf.on_demand("broken", || panic!("a bad load"));
    for _ in 0..2 {
        assert_eq!(client.post(CHAT, &ask("broken")).0, 500);
    }
    client.ok(CHAT, &say("a"));
}

#[test]
fn copilots_route_uses_the_model_of_its_name_or_else_the_first() {
    let client = two_models();
    let request = json!({"prompt": "a<go>", "model": "crow", "temperature": 0});
    let answer = || {
        let reply = client.ok("/v1/engines/copilot-codex/completions", &request);
        json!([reply["model"], reply["choices"][0]["text"]])
    };
    assert_eq!(answer(), json!(["parrot", "a"]));
    client.add_model("coder", &["copilot-codex"], Setup::default());
    assert_eq!(answer(), json!(["coder", "a"]));
}
