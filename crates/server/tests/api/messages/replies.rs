//! What a message holds, and why it ends.

use serde_json::{Value, json};

use super::{MESSAGES, ask, call, events, reply, text, tool};
use crate::actor::Actor;
use crate::client::{Client, each, list, read, with};
use crate::model::Setup;

#[test]
fn a_plain_message_has_anthropic_s_shape_and_events() {
    let client = Client::start();
    let more = json!({"metadata": {"user_id": "ann"}, "cache_control": {"type": "ephemeral"},
                      "service_tier": "auto", "mcp_servers": [], "tools": [], "system": null});
    let message = reply(&client, &ask("Hé", more));
    assert!(message["id"].as_str().unwrap().starts_with("msg_"));
    let expected = json!({
        "id": message["id"], "type": "message", "role": "assistant", "model": "parrot",
        "content": [text("Hé")], "stop_reason": "end_turn", "stop_sequence": null,
        "usage": {"input_tokens": 4, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0,
                  "output_tokens": 4, "output_tokens_details": {"thinking_tokens": 0}},
    });
    assert_eq!(message, expected);

    let events = events(client.lines("/v1/messages?beta=true", &ask("Hé", json!({}))));
    let names = json!([
        "message_start",
        "content_block_start",
        "content_block_delta",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop"
    ]);
    assert_eq!(each(&events, "/type"), names);
    assert_eq!(events[2]["delta"], json!({"type": "text_delta", "text": "H"}));
    let start = &events[0]["message"];
    assert_eq!((&start["content"], &start["stop_reason"]), (&json!([]), &Value::Null));
    let counts = ["input_tokens", "cache_read_input_tokens", "output_tokens"];
    assert_eq!(counts.map(|name| start["usage"][name].as_u64().unwrap()), [1, 3, 0]);
    assert_eq!(client.ended("success"), 3.0);
}

#[test]
fn each_ending_has_its_stop_reason() {
    let client = Client::start();
    let long = "x".repeat(200);
    for (request, content, reason, sequence) in [
        (
            ask("one two", json!({"stop_sequences": ["z", " tw"]})),
            "one",
            "stop_sequence",
            Some(" tw"),
        ),
        (ask("one two", json!({"stop_sequences": ["two!"]})), "one two", "end_turn", None),
        (ask("one two", json!({"max_tokens": 2})), "on", "max_tokens", None),
        (ask("one two", json!({"max_tokens": 0})), "", "max_tokens", None),
        (ask(&long, json!({"max_tokens": 55})), &long[..55], "max_tokens", None),
        (ask(&long, json!({})), &long[..55], "model_context_window_exceeded", None),
    ] {
        let message = reply(&client, &request);
        let blocks = Vec::from_iter((!content.is_empty()).then(|| text(content)));
        assert_eq!(list(&message["content"]), blocks, "{request}");
        assert_eq!(message["stop_reason"], reason, "{request}");
        assert_eq!(message["stop_sequence"], json!(sequence), "{request}");
    }
}

#[test]
fn each_sampling_field_reaches_the_sampler() {
    let client = Client::with(Setup { template: Some("babble"), ..Setup::default() });
    let babble = |more| {
        let request = with(&ask("", more), json!({"max_tokens": 40}));
        client.ok(MESSAGES, &request)["content"].clone()
    };
    let greedy = babble(json!({"temperature": 0}));
    assert_eq!(babble(json!({"temperature": 1, "top_k": 1})), greedy);
    assert_eq!(babble(json!({"temperature": 1, "top_p": 0.001})), greedy);
    assert_ne!(babble(json!({"temperature": 1})), greedy);
}

#[test]
fn thinking_text_and_calls_are_blocks_in_their_order() {
    let (client, actor) = Actor::start();
    actor.will_say(&format!(
        "<think>hm</think>Well.{}{}",
        call("sun", "Oslo"),
        call("rain", "Rome")
    ));
    let request =
        ask("Hi", json!({"tools": [tool("sun"), tool("rain")], "thinking": {"type": "adaptive"}}));
    let message = reply(&client, &request);
    let ids = each(&list(&message["content"])[2..], "/id");
    let expected = json!([
        {"type": "thinking", "thinking": "hm", "signature": "tokenmill.1:"},
        text("Well."),
        {"type": "tool_use", "id": ids[0], "name": "sun", "input": {"city": "Oslo"}},
        {"type": "tool_use", "id": ids[1], "name": "rain", "input": {"city": "Rome"}},
    ]);
    assert_eq!((&message["content"], &message["stop_reason"]), (&expected, &json!("tool_use")));
    assert_ne!(ids[0], ids[1]);
    assert_eq!(message["usage"]["output_tokens_details"]["thinking_tokens"], 2);

    let events = events(client.lines(MESSAGES, &request));
    let count = |kind: &str| events.iter().filter(|it| it["delta"]["type"] == kind).count();
    assert_eq!((count("thinking_delta"), count("signature_delta")), (2, 1));
    assert!(count("input_json_delta") > 8);
}

#[test]
fn tool_choice_is_enforced() {
    let (client, actor) = Actor::start();
    let names = |choice: Value| {
        let request =
            ask("Hi", json!({"tools": [tool("sun"), tool("rain")], "tool_choice": choice}));
        let message = reply(&client, &request);
        let names: Vec<_> =
            list(&message["content"]).iter().filter_map(|block| block["name"].as_str()).collect();
        assert_eq!(message["stop_reason"] == "tool_use", !names.is_empty(), "{message}");
        names.join(" ")
    };
    actor.will_say("No.");
    assert_eq!(names(json!({"type": "auto"})), "");
    assert!(["sun", "rain"].contains(&names(json!({"type": "any"})).as_str()));
    assert_eq!(names(json!({"type": "tool", "name": "rain"})), "rain");

    actor.will_say(&(call("sun", "Oslo") + &call("rain", "Rome")));
    assert_eq!(names(json!({"type": "any"})), "sun rain");
    assert_eq!(names(json!({"type": "auto", "disable_parallel_tool_use": true})), "sun");
    assert_eq!(names(json!({"type": "none"})), "");
}

#[test]
fn a_call_that_is_cut_off_is_not_repaired_and_can_be_sent_back() {
    let (client, actor) = Actor::start();
    actor.will_say(&call("sun", "Llanfairpwllgwyngyll"));
    let mut request = ask("Hi", json!({"tools": [tool("sun")], "max_tokens": 45}));
    let message = reply(&client, &request);
    assert_eq!(message["stop_reason"], "max_tokens");
    assert_eq!(each(list(&message["content"]), "/input"), json!([{}]));
    let events = events(client.lines(MESSAGES, &request));
    let sent: String =
        events.iter().filter_map(|it| it["delta"]["partial_json"].as_str()).collect();
    assert!(sent.contains("\"Llan") && !sent.ends_with(['"', '}']), "{sent}");

    for next in [
        json!({"role": "assistant", "content": message["content"]}),
        json!({"role": "user", "content": "Go on."}),
    ] {
        request["messages"].as_array_mut().unwrap().push(next);
        client.ok(MESSAGES, &request);
        assert!(actor.heard().contains(r#"{"name": "sun", "arguments": {}}"#));
    }
}

#[test]
fn thinking_is_off_unless_asked_for_and_keeps_to_its_budget() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>abcdefghijkl</think>Yes");
    let answer = |thinking: Value| reply(&client, &ask("Hi", json!({"thinking": thinking})));
    for off in [Value::Null, json!({"type": "disabled"})] {
        assert_eq!(answer(off)["content"], json!([text("Yes")]));
    }
    let limited = answer(json!({"type": "enabled", "budget_tokens": 5}));
    let thought = limited["content"][0]["thinking"].as_str().unwrap();
    assert!(["abcd", "abcde"].contains(&thought), "{limited}");
    assert_eq!(limited["content"][1], text("Yes"));
    let omitted = answer(json!({"type": "adaptive", "display": "omitted"}));
    assert_eq!(omitted["content"][0]["thinking"], "");
}

#[test]
fn disabled_thinking_is_closed_even_if_the_template_opens_it() {
    let template = "{{ messages[0].content }}<go><think>{# </think> #}";
    let (setup, actor) = Actor::setup(template, &["<think>", "</think>"], false);
    actor.will_say("<think>hm</think>Yes");
    let client = Client::with(setup);
    let content = |more| reply(&client, &ask("Hi", more))["content"].clone();
    assert_eq!(content(json!({}))[0]["thinking"], "hm");
    assert_eq!(content(json!({"thinking": {"type": "disabled"}})), json!([text("Yes")]));
}

#[test]
fn an_output_format_holds_once_thinking_ends() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>hm</think>Oslo");
    let format = json!({"type": "json_schema", "schema": tool("sun")["input_schema"]});
    for more in [json!({"output_config": {"format": format}}), json!({"output_format": format})] {
        let request = with(&ask("Hi", more), json!({"thinking": {"type": "adaptive"}}));
        let content = reply(&client, &request)["content"].clone();
        assert_eq!(content[0]["thinking"], "hm");
        let answer: Value = content[1]["text"].as_str().unwrap().parse().unwrap();
        assert!(answer["city"].is_string(), "{answer}");
    }
}

#[test]
fn models_have_anthropic_s_fields_for_its_clients() {
    let client = Client::start();
    let get =
        |path| read(client.send_with("GET", path, &[("anthropic-version", "2023-06-01")], ())).1;
    let model = get("/v1/models/parrot");
    assert_eq!(get("/v1/models?limit=20")["data"], json!([model]));
    let fields = ["type", "display_name", "lifecycle", "max_input_tokens"].map(|it| &model[it]);
    assert_eq!(json!(fields), json!(["model", "parrot", "active", 256]));
    let created: jiff::Timestamp = model["created_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(model["created"], created.as_second());
    assert!(client.get("/v1/models/parrot").1.get("type").is_none());
}

#[test]
fn the_fields_that_are_borrowed_from_chat_take_effect() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>abcdefgh</think>One two three");
    let content = |more| client.ok(MESSAGES, &ask("Hi", more))["content"].clone();
    let stopped = content(json!({"stop": " two", "stop_sequences": [" three"], "top_k": -1}));
    assert_eq!(stopped, json!([text("One")]));
    let thinks = json!({"chat_template_kwargs": {"enable_thinking": true}});
    assert_eq!(content(thinks)[0]["thinking"], "abcdefgh");
    for (one, other) in [(3, 6), (6, 3)] {
        let thinking = json!({"type": "enabled", "budget_tokens": one});
        let content = content(json!({"thinking": thinking, "reasoning_max_tokens": other}));
        assert_eq!(content[0]["thinking"], "abc");
    }
    let endless = client.ok(MESSAGES, &ask("Hi", json!({"ignore_eos": true, "max_tokens": 60})));
    assert_eq!(endless["usage"]["output_tokens"], 60);
}
