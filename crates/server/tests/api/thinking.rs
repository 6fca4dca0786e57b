//! Reasoning: its split from the answer, its count, its limit and its switches.

use serde_json::{Value, json};
use tokenmill_server::Settings;

use crate::actor::{AGENT_TEMPLATE, Actor};
use crate::calls::{WEATHER, ask, calls, choice, joined};
use crate::client::{CHAT, COMPLETIONS, Client, say, with};

/// The reasoning, the content and the count of reasoning tokens.
fn parts(client: &Client, fields: Value) -> Value {
    let reply = client.ok(CHAT, &with(&with(&say("Hi"), json!({"max_tokens": 200})), fields));
    let (message, usage) = (&reply["choices"][0]["message"], &reply["usage"]);
    let count = &usage["completion_tokens_details"]["reasoning_tokens"];
    json!([message["reasoning_content"], message["content"], count])
}

fn opened(fields: Value) -> Value {
    with(&json!({"chat_template_kwargs": {"opens_thinking": true}}), fields)
}

#[test]
fn reasoning_is_split_off_and_counted_whoever_opens_it() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>abc</think>Yes");
    assert_eq!(parts(&client, json!({})), json!(["abc", "Yes", 3]));
    assert_eq!(parts(&client, opened(json!({}))), json!(["abc", "Yes", 3]));
    assert_eq!(parts(&client, json!({"n": 2})), json!(["abc", "Yes", 6]));
    assert_eq!(parts(&client, json!({"max_tokens": 3})), json!(["ab", "", 2]));
    let resumed = json!({"completion_token_ids": actor.encode("<think>a")});
    assert_eq!(parts(&client, resumed), json!(["bc", "Yes", 2]));
    let messages = json!([{"role": "assistant", "content": "<think>a"}]);
    let continued = json!({"messages": messages, "continue_final_message": true});
    assert_eq!(parts(&client, continued), json!(["bc", "Yes", 2]));

    let chunks = client.chunks(CHAT, &say("Hi"));
    assert_eq!(chunks[1]["choices"][0]["delta"], json!({"reasoning_content": "a"}));
    assert_eq!(joined(&chunks, "/choices/0/delta/content"), "Yes");
}

#[test]
fn a_marker_in_a_message_or_within_the_answer_opens_nothing() {
    let (client, actor) = Actor::start();
    actor.will_say("Write <think> first");
    assert_eq!(parts(&client, say("<think>")), json!([null, "Write <think> first", 0]));
}

#[test]
fn the_switches_reach_the_template_and_beat_the_operators() {
    let (mut setup, actor) = Actor::agent();
    setup.template_settings.variables.insert("reasoning_effort".into(), "low".into());
    let client = Client::with(setup);
    actor.will_say("<think>abc</think>Yes");
    let own = format!("!{AGENT_TEMPLATE}");
    for (fields, start, reasoning) in [
        (json!({}), "effort: low", json!("abc")),
        (json!({"chat_template": own}), "!effort: low", json!("abc")),
        (json!({"reasoning_effort": "high"}), "effort: high", json!("abc")),
        (json!({"reasoning_effort": "none"}), "effort: none", json!(null)),
        (json!({"enable_thinking": false}), "effort: low", json!(null)),
        (json!({"chat_template_kwargs": {"enable_thinking": false}}), "effort: low", json!(null)),
    ] {
        assert_eq!(parts(&client, fields)[0], reasoning);
        assert!(actor.heard().starts_with(start), "{}", actor.heard());
    }
}

#[test]
fn a_budget_closes_the_thinking_and_the_answer_goes_on() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>abcdef</think>Yes");
    let processors = |arguments: Value| json!({"logits_processors_args": arguments});
    for (fields, reasoning) in [
        (json!({"reasoning_max_tokens": 3}), json!("abc")),
        (json!({"reasoning_max_tokens": 50}), json!("abcdef")),
        (opened(json!({"reasoning_max_tokens": 0})), json!(null)),
        (opened(json!({"reasoning_max_tokens": 2})), json!("ab")),
        (processors(json!({"thinking_budget": 4})), json!("abcd")),
        (
            with(&processors(json!({"thinking_budget": 4})), json!({"reasoning_max_tokens": 1})),
            json!("a"),
        ),
        (
            processors(json!({"thinking_budget": 2, "think_stop_sentence": " Stop."})),
            json!("ab Stop."),
        ),
    ] {
        let parts = parts(&client, fields.clone());
        assert_eq!((&parts[0], &parts[1]), (&reasoning, &json!("Yes")), "{fields}");
    }
    for (fields, param) in [
        (json!({"reasoning_max_tokens": -1}), "reasoning_max_tokens"),
        (processors(json!({"thinking_budget": "a"})), "logits_processors_args.thinking_budget"),
        (processors(json!({"think_stop_sentence": "a".repeat(5000)})), "think_stop_sentence"),
    ] {
        let (status, body) = client.post(CHAT, &with(&say("Hi"), fields));
        assert_eq!((status, &body["error"]["param"]), (422, &json!(param)), "{body}");
    }
}

#[test]
fn a_budget_changes_nothing_for_a_model_that_does_not_think() {
    let fields = json!({"reasoning_max_tokens": 0, "enable_thinking": true});
    assert_eq!(
        parts(&Client::start(), with(&say("<think>a"), fields)),
        json!([null, "<think>a", 0])
    );
}

#[test]
fn a_schema_applies_once_thinking_ends() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>free {</think>no JSON");
    let schema = json!({"guided_json": {"const": [1]}});
    for fields in [schema.clone(), opened(schema.clone())] {
        assert_eq!(parts(&client, fields), json!(["free {", "[1]", 6]));
    }
    let raw = |prompt| client.text(&with(&schema, json!({"prompt": prompt})));
    assert_eq!(raw("<go>"), "[1]");
    assert_eq!(raw("<go><think>"), "free {</think>[1]");
}

#[test]
fn a_call_inside_thinking_that_never_closes_is_a_call() {
    let (client, actor) = Actor::start();
    actor.will_say(&format!("<think>I ask.\n{WEATHER}"));
    for fields in [json!({}), opened(json!({"tool_choice": "required"}))] {
        let choice = choice(&client, &ask(fields));
        assert_eq!(calls(&choice), json!([["weather", {"city": "Zoé"}]]));
        assert_eq!(choice["message"]["reasoning_content"], "I ask.");
        assert_eq!(choice["finish_reason"], "tool_calls");
    }
}

#[test]
fn a_completion_is_raw_unless_the_operator_has_it_split() {
    let (line, request) =
        (format!("<think>abc</think>So{WEATHER}"), json!({"prompt": "<go>", "max_tokens": 99}));
    let (client, actor) = Actor::start();
    actor.will_say(&line);
    let raw = client.ok(COMPLETIONS, &request)["choices"][0].take();
    assert_eq!((&raw["text"], &raw["finish_reason"]), (&json!(line), &json!("stop")));
    assert_eq!((raw.get("reasoning_content"), raw.get("tool_calls")), (None, None));
    let limited = with(&request, json!({"logits_processors_args": {"thinking_budget": 1}}));
    assert!(client.text(&limited).replace('\n', "").starts_with("<think>a</think>So"));

    let (client, actor) =
        Actor::configured(Settings { split_completions: true, ..Settings::default() });
    actor.will_say(&line);
    let split = client.ok(COMPLETIONS, &request)["choices"][0].take();
    assert_eq!((&split["reasoning_content"], &split["text"]), (&json!("abc"), &json!("So")));
    assert_eq!(split["tool_calls"][0]["function"]["arguments"], "{\"city\": \"Zoé\"}");
    assert_eq!(split["finish_reason"], "tool_calls");
    let chunks = client.chunks(COMPLETIONS, &request);
    assert_eq!(joined(&chunks, "/choices/0/tool_calls/0/function/name"), "weather");
}
