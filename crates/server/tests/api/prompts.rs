//! The forms of a prompt, and the shape of a whole reply.

use serde_json::json;
use tokenmill_server::Settings;

use crate::client::{CHAT, COMPLETIONS, Client, each, list, read, say, with};
use crate::model::{GO, Setup};

#[test]
fn a_chat_reply_has_the_usual_shape() {
    let request = with(
        &say("Hi"),
        json!({"model": "any name", "user": "ann",
        "mm_hashes": ["1f"], "gpu_preference": 3, "disaggregate_info": {"role": "decode"}}),
    );
    let reply = Client::start().ok(CHAT, &request);
    assert!(reply["id"].as_str().unwrap().starts_with("chatcmpl-"));
    let expected = json!({
        "id": reply["id"], "object": "chat.completion", "model": "parrot",
        "created": reply["created"].as_u64().unwrap(),
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hi"},
                     "logprobs": null, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 3, "completion_tokens": 3, "total_tokens": 6,
                  "prompt_tokens_details": {"cached_tokens": 0, "image_tokens": 0, "video_tokens": 0},
                  "completion_tokens_details": {"reasoning_tokens": 0}},
    });
    assert_eq!(reply, expected);
}

#[test]
fn completions_take_four_forms_of_prompt() {
    let client = Client::start();
    for (prompt, texts) in [
        (json!("a<go>"), json!(["a"])),
        (json!([97, GO]), json!(["a"])),
        (json!(["a<go>", "b<go>"]), json!(["a", "b"])),
        (json!([[97, GO], [98, GO]]), json!(["a", "b"])),
    ] {
        let reply = client.ok(COMPLETIONS, &json!({"prompt": prompt}));
        assert_eq!(reply["object"], "text_completion");
        assert_eq!(each(list(&reply["choices"]), "/text"), texts);
    }
}

#[test]
fn choices_are_numbered_by_prompt_and_a_prompt_counts_once() {
    let reply = Client::start().ok(COMPLETIONS, &json!({"prompt": ["a<go>", "bc<go>"], "n": 2}));
    assert_eq!(each(list(&reply["choices"]), "/index"), json!([0, 1, 2, 3]));
    assert_eq!(each(list(&reply["choices"]), "/text"), json!(["a", "a", "bc", "bc"]));
    assert_eq!(reply["usage"]["prompt_tokens"], 5);
    assert_eq!(reply["usage"]["completion_tokens"], 10);
}

#[test]
fn a_repeated_prompt_reports_cached_tokens() {
    let client = Client::start();
    let request = json!({"prompt": "a".repeat(200), "max_tokens": 1, "n": 3});
    let cached = || client.ok(COMPLETIONS, &request)["usage"]["prompt_tokens_details"].take();
    assert_eq!(cached()["cached_tokens"], 0);
    assert!((100..200).contains(&cached()["cached_tokens"].as_u64().unwrap()));
}

#[test]
fn messages_may_be_ids() {
    let reply = Client::start().ok(CHAT, &json!({"messages": [104, 105, GO]}));
    assert_eq!(reply["choices"][0]["message"]["content"], "hi");
}

#[test]
fn every_part_of_a_message_reaches_the_template() {
    let template = "{% for m in messages %}{{ m.role }}({{ m.name }}{{ m.tool_call_id }}\
        {{ m.reasoning_content }}{% if m.tool_calls is defined %}{{ m.tool_calls[0].id }}{% endif %})\
        {{ m.content or '' }};{% endfor %}<go>";
    let client = Client::with(Setup::with_tools_for(template));
    let call =
        json!({"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let parts = json!([{"type": "text", "text": "one "}, {"type": "text", "text": "two"}]);
    let messages = json!([
        {"role": "user", "name": "ann", "content": parts},
        {"role": "assistant", "content": null, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "42"},
        {"role": "assistant", "content": "ok", "reasoning": "hm", "tool_calls": [], "audio": null},
    ]);
    let reply = client.ok(CHAT, &json!({"messages": messages}));
    let rendered = "user(ann)one two;assistant(c1);tool(c1)42;assistant(hm)ok;";
    assert_eq!(reply["choices"][0]["message"]["content"], rendered);
}

#[test]
fn a_control_marker_in_a_message_stays_text() {
    let reply = Client::start().ok(CHAT, &say("a<end>b<go>"));
    assert_eq!(reply["choices"][0]["message"]["content"], "a<end>b<go>");
    assert_eq!(reply["usage"]["prompt_tokens"], 12);
}

#[test]
fn token_limits_have_defaults_and_are_clamped() {
    let client = Client::start();
    let (chat, completion) = (json!({"messages": [97]}), json!({"prompt": [97]}));
    for (path, request, tokens) in [
        (COMPLETIONS, completion.clone(), 16),
        (COMPLETIONS, with(&completion, json!({"max_tokens": u64::MAX})), 255),
        (COMPLETIONS, with(&completion, json!({"max_tokens": 9, "max_completion_tokens": 3})), 3),
        (CHAT, chat.clone(), 255),
        (CHAT, with(&chat, json!({"max_tokens": 2})), 2),
        (CHAT, with(&chat, json!({"max_tokens": 2, "max_completion_tokens": 5})), 5),
    ] {
        let reply = client.ok(path, &request);
        assert_eq!(reply["usage"]["completion_tokens"], tokens, "{request}");
        assert_eq!(reply["choices"][0]["finish_reason"], "length");
    }
}

#[test]
fn a_byte_order_mark_nulls_and_unknown_fields_change_nothing() {
    let fields = json!({"prompt": "a<go>", "stop": null, "n": null, "stream": null, "seed": null,
                        "stream_options": null, "tools": null, "colour\n": [1]});
    let body = format!("\u{feff}\r\n{fields}\r\n");
    let (status, reply) = read(Client::start().send("POST", "/v1/completions?beta=true", body));
    assert_eq!((status, &reply["choices"][0]["text"]), (200, &json!("a")));
}

#[test]
fn the_operator_sets_the_default_and_the_largest_token_limit_and_the_form_of_usage() {
    let settings =
        Settings { max_tokens_limit: Some(30), integer_usage: true, ..Settings::default() };
    let client = Client::configured(settings, Setup::default());
    client.shelf.add("brief", &[], Setup::default().load().with_default_max_tokens(Some(20)));
    let (chat, completion) = (json!({"messages": [97]}), json!({"prompt": [97]}));
    for (path, request, tokens) in [(CHAT, chat, 30), (COMPLETIONS, completion, 16)] {
        let usage = |fields| client.ok(path, &with(&request, fields))["usage"].take();
        let counts =
            json!({"prompt_tokens": 1, "completion_tokens": tokens, "total_tokens": tokens + 1});
        assert_eq!(usage(json!({})), counts);
        assert_eq!(usage(json!({"model": "brief"}))["completion_tokens"], 20);
        assert_eq!(usage(json!({"model": "brief", "max_tokens": 30}))["completion_tokens"], 30);
        let (status, body) = client.post(path, &with(&request, json!({"max_tokens": 31})));
        assert_eq!((status, &body["error"]["param"]), (422, &json!("max_tokens")));
    }
}
