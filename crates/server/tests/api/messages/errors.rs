//! Every error on these paths, in Anthropic's shape.

use serde_json::{Value, json};
use tokenmill_server::Settings;
use ureq::Body;
use ureq::http::Response;

use super::{COUNT, MESSAGES, ask, events, text, tool};
use crate::actor::Actor;
use crate::client::{Client, read, with};
use crate::model::Setup;

/// Checks an error's shape, and gives its message.
#[track_caller]
pub fn message_of(response: Response<Body>, status: u16, kind: &str) -> String {
    let id = response.headers()["request-id"].to_str().unwrap().to_owned();
    assert_eq!(response.headers()["x-request-id"], id);
    let (given, body) = read(response);
    let error = json!({"type": kind, "message": body["error"]["message"]});
    assert_eq!(
        (given, &body),
        (status, &json!({"type": "error", "error": error, "request_id": id}))
    );
    error["message"].as_str().unwrap().into()
}

#[track_caller]
fn refusal(client: &Client, path: &str, body: &Value) -> String {
    message_of(client.send("POST", path, body.to_string()), 400, "invalid_request_error")
}

#[test]
fn a_bad_or_unserved_field_is_a_400_that_names_it() {
    let (client, _) = Actor::start();
    let saying = |role, block| json!({"messages": [{"role": role, "content": [text("a"), block]}]});
    let image = json!({"type": "image", "source": {"type": "base64", "data": ""}});
    let result = |more| with(&json!({"type": "tool_result", "tool_use_id": "a"}), more);
    let search = json!({"type": "web_fetch_20250910", "name": "web_fetch"});
    let format = json!({"type": "json_schema", "schema": {}});
    let cases = [
        (json!({"messages": null}), "messages: this field is required"),
        (json!({"messages": [{"role": "assistant", "tool_calls": [{}]}]}), "`tool_use` block"),
        (json!({"messages": []}), "messages: must be"),
        (json!({"messages": [{"role": "tool", "content": ""}]}), "messages[0].role: "),
        (json!({"messages": [{"role": "user"}]}), "messages[0].content: this field is required"),
        (saying("user", json!({"type": "text", "text": 1})), "messages[0].content[1].text: "),
        (saying("user", image.clone()), "content[1]: this model takes only text, not images"),
        (saying("user", json!({"type": "document"})), "`document` blocks"),
        (saying("user", json!({"type": "tool_use"})), "`tool_use` blocks in a user message"),
        (
            saying("user", result(json!({"content": [{"type": "search_result"}]}))),
            "content[1].content[0]: This server",
        ),
        (saying("user", result(json!({"content": 1}))), "messages[0].content[1].content: "),
        (saying("user", result(json!({"status": "running"}))), "`running`"),
        (saying("user", json!({"type": "tool_result"})), "content[1].tool_use_id: "),
        (saying("assistant", json!({"type": "tool_use", "name": "a"})), "content[1].input: "),
        (saying("assistant", json!({"type": "server_tool_use"})), "`server_tool_use` blocks"),
        (
            with(&saying("assistant", text("b")), json!({"output_format": format})),
            "final assistant",
        ),
        (json!({"system": [image]}), "system[0]: "),
        (json!({"tools": [search, {"name": "a"}]}), "tools[1].input_schema: "),
        (json!({"tool_choice": {"type": "tool"}}), "tool_choice.name: "),
        (json!({"tool_choice": "auto"}), "tool_choice: "),
        (json!({"thinking": {"type": "enabled"}}), "thinking.budget_tokens: "),
        (json!({"thinking": {"type": "between_tools"}}), "thinking.type: "),
        (json!({"output_config": {"effort": "some"}}), "output_config.effort: "),
        (json!({"output_config": {"task_budget": {}}}), "output_config.task_budget: "),
        (json!({"output_config": {"format": format}, "output_format": format}), "not both"),
        (json!({"context_management": {"edits": [{"type": "compact_20260112"}]}}), "`compact_"),
        (json!({"response_format": {"type": "json_object"}}), "response_format: "),
        (json!({"parallel_tool_calls": false}), "parallel_tool_calls: "),
        (json!({"n": 2}), "`n` on /v1/messages"),
        (json!({"container": "a"}), "container: "),
        (json!({"mcp_servers": [{}]}), "mcp_servers: "),
    ];
    for (more, expected) in &cases {
        for path in [MESSAGES, COUNT] {
            let message = refusal(&client, path, &ask("Hi", more.clone()));
            assert!(message.contains(expected), "{more} gave {message}");
        }
    }
    assert_eq!(client.ended("client_error"), cases.len() as f64);

    let odd =
        json!({"type": "object", "properties": {"a": {"type": "array", "uniqueItems": true}}});
    let loose = json!({"name": "odd", "input_schema": odd});
    client.ok(MESSAGES, &ask("Hi", json!({"tools": [loose]})));
    let unknown = json!({"type": "tool", "name": "web_search"});
    for (more, start) in [
        (json!({"max_tokens": null}), "max_tokens: this field is required"),
        (json!({"max_tokens": -1}), "max_tokens: "),
        (json!({"temperature": 3}), "temperature: "),
        (json!({"stop_sequences": vec!["a"; 257]}), "stop_sequences: "),
        (json!({"tools": [search, tool("sun")], "tool_choice": unknown}), "tool_choice"),
        (json!({"tool_choice": {"type": "any"}}), "tool_choice"),
        (json!({"tools": [search, with(&loose, json!({"strict": true}))]}), "tools[1]"),
        (
            json!({"output_config": {"format": with(&format, json!({"schema": odd}))}}),
            "output_config",
        ),
    ] {
        let message = refusal(&client, MESSAGES, &ask("Hi", more.clone()));
        assert!(message.starts_with(start), "{more} gave {message}");
    }
}

#[test]
fn a_prompt_that_is_too_long_gets_the_words_that_agents_look_for() {
    let client = Client::start();
    let message = |length, stream: bool| {
        refusal(&client, MESSAGES, &ask(&"x".repeat(length), json!({"stream": stream})))
    };
    assert_eq!(message(299, false), "prompt is too long: 300 tokens > 256 maximum");
    assert_eq!(message(255, true), "prompt is too long: 256 tokens > 255 maximum");
    let far = message(1 << 20, false);
    assert!(
        far.starts_with("prompt is too long: ") && far.contains(" tokens > 256 maximum"),
        "{far}"
    );
    client.ok(MESSAGES, &ask(&"x".repeat(254), json!({})));
}

#[test]
fn errors_from_outside_the_handlers_have_the_shape_too() {
    let settings = Settings {
        api_keys: vec!["key".into()],
        max_tokens_limit: Some(500),
        ..Default::default()
    };
    let client = Client::configured(settings, Setup::default());
    client.add_model("raven", &[], Setup::default());
    let (key, good) = (("x-api-key", "key"), ask("Hi", json!({"model": "raven"})));
    let (unknown, huge) = (ask("Hi", json!({})).to_string(), " ".repeat(9 << 20));
    for path in [MESSAGES, COUNT] {
        let post =
            |headers: &[(&str, &str)], body: &str| client.send_with("POST", path, headers, body);
        let served = post(&[key, ("x-request-id", "mine")], &good.to_string());
        assert_eq!(served.status(), 200);
        assert_eq!(served.headers()["request-id"], "mine");
        message_of(post(&[("x-api-key", "wrong")], "{}"), 401, "authentication_error");
        message_of(post(&[key, ("origin", "https://chat.example")], "{}"), 403, "permission_error");
        message_of(post(&[key], "{"), 400, "invalid_request_error");
        assert!(message_of(post(&[key], &unknown), 404, "not_found_error").contains("`claude`"));
        message_of(post(&[key], &huge), 413, "request_too_large");
        message_of(client.send_with("GET", path, &[key], ()), 405, "invalid_request_error");
        let loading = Client::without_model(Settings::default());
        message_of(loading.send("POST", path, "{}"), 503, "overloaded_error");
    }
    let post = |path, body: &Value| client.send_with("POST", path, &[key], body.to_string());
    message_of(post("/v1/messages/batches", &good), 404, "not_found_error");
    let advice = read(post("/v1/v1/messages", &good)).1["error"]["message"].to_string();
    assert!(advice.contains("must not end in /v1"), "{advice}");
    let greedy = post(MESSAGES, &with(&good, json!({"max_tokens": 501})));
    assert_eq!(message_of(greedy, 400, "invalid_request_error"), "max_tokens: must be at most 500");
}

#[test]
fn a_failure_or_a_panic_ends_a_stream_with_an_error_event() {
    let hook = Box::new(|tokens: &[u32]| {
        assert_ne!(tokens, [u32::from(b'b')], "a poisoned step");
        Ok(())
    });
    let failing = Client::with(Setup { hook, ..Setup::default() });
    let panicking = Client::without_model(Settings::default());
    panicking.shelf.add("parrot", &[], Setup::default().load().observed(|_, _| panic!("a bug")));
    for client in [&failing, &panicking] {
        let request = ask("abc", json!({}));
        let message =
            message_of(client.send("POST", MESSAGES, request.to_string()), 500, "api_error");
        let events = events(client.lines(MESSAGES, &request));
        assert_eq!(events[2]["delta"]["text"], "a");
        assert_eq!(
            events.last().unwrap()["error"],
            json!({"type": "api_error", "message": message})
        );
    }
    assert_eq!(failing.ended("failed"), 2.0);
}
