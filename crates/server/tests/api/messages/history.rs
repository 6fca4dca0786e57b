//! What reaches the template, and what the cache keeps of it.

use serde_json::{Value, json};

use super::{COUNT, MESSAGES, ask, call, events, prompt_tokens, reply, text, tool};
use crate::actor::Actor;
use crate::client::{Client, with};
use crate::requests::{assert_logged, capture_log};

/// The prompt for a request with these fields, whose tokens both routes must count alike.
#[track_caller]
fn heard(more: Value) -> String {
    let (client, actor) = Actor::start();
    let mut request = with(&ask("Hi", json!({"thinking": {"type": "adaptive"}})), more);
    let tokens = prompt_tokens(&client.ok(MESSAGES, &request));
    request["max_tokens"].take();
    assert_eq!(client.ok(COUNT, &request), json!({"input_tokens": tokens}));
    actor.heard()
}

#[test]
fn system_text_is_rendered_where_it_stands() {
    assert_eq!(heard(json!({"system": "Be."})), "system: Be.<end>user: Hi<end><go>");
    let cached = with(&text("Two."), json!({"cache_control": {"type": "ephemeral", "ttl": "1h"}}));
    let messages = json!([
        {"role": "user", "content": "a"},
        {"role": "user", "content": [text("b")]},
        {"role": "system", "content": "Gone.", "clear_at": "next_user_message"},
        {"role": "assistant", "content": "c"},
        {"role": "user", "content": "d"},
        {"role": "system", "content": [text("Late.")], "clear_at": "next_user_message"},
    ]);
    assert_eq!(
        heard(json!({"system": [text("One."), cached], "messages": messages})),
        "system: One.\n\nTwo.<end>user: a\n\nb<end><go>c<end>user: d<end>system: Late.<end><go>"
    );
}

#[test]
fn claude_code_s_billing_header_never_reaches_the_prompt() {
    let header = "x-anthropic-billing-header: cc_version=2.1.101.e51; cc_entrypoint=cli; cch=a5145";
    for system in [
        json!([text(&format!("{header};")), text("Set a=b; go.")]),
        json!(format!("{header};Set a=b; go.")),
        json!(format!("{header}\n\nSet a=b; go.")),
    ] {
        assert_eq!(heard(json!({"system": system})), "system: Set a=b; go.<end>user: Hi<end><go>");
    }
}

#[test]
fn calls_results_and_thinking_are_replayed() {
    let called =
        |id| json!({"type": "tool_use", "id": id, "name": "sun", "input": {"city": "Oslo"}});
    let result = |id, more| with(&json!({"type": "tool_result", "tool_use_id": id}), more);
    let reference = json!({"type": "tool_reference", "tool_name": "rain"});
    let messages = json!([
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [
            {"type": "redacted_thinking", "data": "secret"},
            {"type": "thinking", "thinking": "hm", "signature": "another server's"},
            text("Well."), called("a"), called("b"), called("c"), called("d"),
        ]},
        {"role": "user", "content": [
            result("a", json!({"content": "Warm."})),
            text("Thanks."),
            result("b", json!({"content": [text("No"), text("sun.")], "is_error": true})),
            result("c", json!({"status": "completed"})),
            result("d", json!({"content": [reference]})),
        ]},
    ]);
    let expected = format!(
        "user: Hi<end><go><think>hm</think>Well.{}<end>tool a: Warm.<end>\
         tool b: Error: No\n\nsun.<end>tool c: <end>tool d: The tool rain is available.<end>\
         user: Thanks.<end><go>",
        call("sun", "Oslo").repeat(4)
    );
    assert_eq!(heard(json!({"messages": messages})), expected);
}

#[test]
fn a_final_assistant_message_is_continued() {
    let (client, actor) = Actor::start();
    actor.will_say("It is Oslo.");
    for (start, rest) in [("It is", " Oslo."), ("", "It is Oslo.")] {
        let messages =
            json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": start}]);
        let message = reply(&client, &ask("", json!({"messages": messages})));
        assert_eq!(message["content"], json!([text(rest)]));
    }
}

#[test]
fn effort_reaches_the_template() {
    for (given, seen) in [("low", "low"), ("medium", "medium"), ("max", "high")] {
        let prompt = heard(json!({"output_config": {"effort": given}}));
        assert!(prompt.starts_with(&format!("effort: {seen}<end>")), "{prompt}");
    }
    let messages = json!([{"role": "user", "content": "Hi"},
                          {"role": "system", "output_config": {"effort": "low"}}]);
    let prompt = heard(json!({"output_config": {"effort": "high"}, "messages": messages}));
    assert_eq!(prompt, "effort: low<end>user: Hi<end><go>");
}

#[test]
fn tools_reach_the_template_but_anthropic_s_own_are_skipped_with_a_warning() {
    capture_log();
    let search = json!({"type": "web_search_20250305", "name": "web_search", "max_uses": 3});
    let indirect = with(&tool("hail"), json!({"allowed_callers": ["code_execution_20250825"]}));
    let own =
        json!({"type": "custom", "input_examples": [{"city": "Rome"}], "defer_loading": true});
    let prompt = heard(json!({"tools": [search, indirect, with(&tool("sun"), own)]}));
    let function = r#"{"name": "sun", "description": "Looks.\nExample input: {\"city\":\"Rome\"}""#;
    assert!(
        prompt.contains(&format!(r#"{function}, "parameters": {{"type": "object""#)),
        "{prompt}"
    );
    assert!(!prompt.contains("web_search") && !prompt.contains("hail"), "{prompt}");
    assert_logged("tools[type=web_search_20250305]", &["WARN"]);
    assert_logged("tools[name=hail]", &["WARN"]);
}

#[test]
fn the_next_turn_extends_the_cached_one() {
    for display in ["summarized", "omitted"] {
        let (client, actor) = Actor::start();
        actor.will_say(&format!("<think>hm</think>Well.{}", call("sun", "Oslo")));
        let system =
            |sum| json!([text(&format!("x-anthropic-billing-header: cch={sum};")), text("Be.")]);
        let keep_all = json!({"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]});
        let more = json!({"system": system(1), "tools": [tool("sun")], "context_management": keep_all,
                          "thinking": {"type": "adaptive", "display": display}});
        let mut request = ask("Hi", more);
        let first = client.ok(MESSAGES, &request);
        let result = json!({"type": "tool_result", "tool_use_id": first["content"][2]["id"]});
        request["system"] = system(2);
        request["messages"].as_array_mut().unwrap().extend([
            json!({"role": "assistant", "content": first["content"]}),
            json!({"role": "user", "content": [result]}),
        ]);
        let start = events(client.lines(MESSAGES, &request))[0]["message"].clone();
        // The end token was drawn, but not yet computed.
        let computed =
            prompt_tokens(&first) + first["usage"]["output_tokens"].as_u64().unwrap() - 1;
        assert_eq!(start["usage"]["cache_read_input_tokens"], computed, "{display}");
        assert_eq!(client.ok(COUNT, &request)["input_tokens"], prompt_tokens(&start));

        let salted = client.ok(MESSAGES, &with(&request, json!({"cache_salt": "other"})));
        assert_eq!(salted["usage"]["cache_read_input_tokens"], 0);
    }
}

#[test]
fn a_count_may_exceed_the_context_and_is_no_request_for_the_metrics() {
    let client = Client::start();
    assert_eq!(client.ok(COUNT, &ask(&"x".repeat(9999), json!({})))["input_tokens"], 10_000);
    assert_eq!(client.post(COUNT, &json!({})).0, 400);
    assert_eq!((client.ended("success"), client.ended("client_error")), (0.0, 0.0));
}

#[test]
fn the_model_is_told_of_a_picture_or_file_in_a_result() {
    let content = json!([{"type": "image", "source": {}}, text("a"), {"type": "document"}]);
    let result = json!({"type": "tool_result", "tool_use_id": "1", "content": content});
    assert_eq!(
        heard(json!({"messages": [{"role": "user", "content": [result]}]})),
        "tool 1: [The tool returned an image, which you cannot read.]\n\na\n\n\
         [The tool returned a file, which you cannot read.]<end><go>"
    );
}
