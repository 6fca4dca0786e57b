//! Tools of each type, and `tool_choice`.

use serde_json::{Value, json};

use super::{RESPONSES, ask, both, call, events, fold, kind, refusal, text, weather};
use crate::actor::Actor;
use crate::client::{each, list, with};
use crate::requests::{assert_logged, capture_log};

fn with_tools(tools: Value) -> Value {
    with(&ask("Hi"), json!({"tools": tools}))
}

fn names(response: &Value) -> Value {
    each(list(&response["output"]), "/name")
}

#[test]
fn calls_follow_the_text_unless_only_one_is_allowed() {
    let (client, actor) = Actor::start();
    let cities = [r#"{"city": "Oslo"}"#, r#"{"city": "Rome"}"#];
    actor.will_say(&format!("Wait.{}\n{}", call("weather", cities[0]), call("weather", cities[1])));
    let body = with_tools(json!([weather()]));
    let response = both(&client, &body);
    let output = list(&response["output"]);
    assert_eq!(each(output, "/type"), json!(["message", "function_call", "function_call"]));
    assert_eq!(each(&output[1..], "/arguments"), json!(cities));
    assert_ne!(output[1]["call_id"], output[2]["call_id"]);
    assert_eq!(response["status"], "completed");
    let single = both(&client, &with(&body, json!({"parallel_tool_calls": false})));
    assert_eq!(names(&single), json!([null, "weather"]));
}

#[test]
fn every_form_of_tool_choice_is_enforced() {
    let (client, actor) = Actor::start();
    let inner = json!({"type": "function", "name": "inner"});
    let body = with_tools(json!([
        weather(), {"type": "custom", "name": "note"},
        {"type": "namespace", "name": "box", "description": "", "tools": [inner]},
    ]));
    let choose = |choice| {
        names(&both(
            &client,
            &with(&body, json!({"tool_choice": choice, "parallel_tool_calls": false})),
        ))
    };
    let among = |mode| json!({"type": "allowed_tools", "mode": mode, "tools": [inner]});
    actor.will_say("No.");
    assert_eq!(choose(json!("auto")), json!([null]));
    assert_eq!(choose(among("auto")), json!([null]));
    let required = choose(json!("required"));
    assert!(list(&required).last().unwrap().is_string(), "{required}");
    actor.will_say(&call("weather", "{}"));
    assert_eq!(choose(json!("auto")), json!(["weather"]));
    assert_eq!(choose(json!("none")), json!([null]));
    assert_eq!(choose(json!({"type": "custom", "name": "note"})), json!(["note"]));
    for choice in [inner.clone(), among("auto"), among("required")] {
        assert_eq!(choose(choice), json!(["inner"]));
    }
}

#[test]
fn a_custom_tool_streams_free_text_and_takes_it_back() {
    let (client, actor) = Actor::start();
    let line = call("patch", r#"{"input": "a \"b\"\né"}"#);
    actor.will_say(&line);
    let format = json!({"type": "grammar", "syntax": "lark", "definition": "start: /.+/"});
    let body = with_tools(json!([{"type": "custom", "name": "patch", "format": format}]));
    let events = events(&client, &body);
    assert!(actor.heard().contains("start: /.+/"));
    assert!(events.iter().filter(|it| kind(it) == "custom_tool_call_input.delta").count() > 3);
    let response = fold(&events);
    let item = &response["output"][0];
    assert_eq!((&item["type"], &item["input"]), (&json!("custom_tool_call"), &json!("a \"b\"\né")));

    let result = json!({"type": "custom_tool_call_output", "call_id": "7", "output": "ok"});
    for fields in [
        json!({"input": [item, result]}),
        json!({"input": [result], "previous_response_id": response["id"]}),
    ] {
        client.ok(RESPONSES, &with(&body, fields));
        assert!(actor.heard().ends_with(&format!("<go>{line}<end>tool 7: ok<end><go>")));
    }
}

#[test]
fn a_custom_tool_s_regex_is_enforced() {
    let (client, actor) = Actor::start();
    actor.will_say(&call("pick", r#"{"input": "maybe"}"#));
    let format = json!({"type": "grammar", "syntax": "regex", "definition": "^(yes|no)$"});
    let response =
        both(&client, &with_tools(json!([{"type": "custom", "name": "pick", "format": format}])));
    assert!(matches!(response["output"][0]["input"].as_str(), Some("yes" | "no")), "{response}");
}

#[test]
fn a_namespace_s_tools_are_called_and_replayed_by_their_own_names() {
    let (client, actor) = Actor::start();
    let line = call("sky__weather", "{}");
    actor.will_say(&line);
    let sky =
        json!({"type": "namespace", "name": "sky", "description": "Above.", "tools": [weather()]});
    let body = with_tools(json!([weather(), sky]));
    let item = both(&client, &body)["output"][0].clone();
    assert_eq!((&item["namespace"], &item["name"]), (&json!("sky"), &json!("weather")));
    client.ok(RESPONSES, &with(&body, json!({"input": [item]})));
    assert!(actor.heard().contains(&line) && actor.heard().contains("Above."));
}

#[test]
fn tools_that_an_item_adds_stay_with_the_conversation() {
    let (client, actor) = Actor::start();
    let added = json!({"type": "additional_tools", "role": "developer", "tools": [weather()]});
    let first = client.ok(RESPONSES, &json!({"input": [added], "generate": false}));
    actor.will_say(&call("weather", "{}"));
    let second = both(&client, &json!({"input": "Hi", "previous_response_id": first["id"]}));
    assert_eq!(names(&second), json!(["weather"]));
    let again = json!({"input": [added], "previous_response_id": second["id"]});
    assert_eq!(names(&client.ok(RESPONSES, &again)), json!(["weather"]));
}

#[test]
fn a_hosted_tool_is_skipped_with_a_warning() {
    capture_log();
    let (client, actor) = Actor::start();
    actor.will_say("Yes");
    let response = both(&client, &with_tools(json!([{"type": "image_generation"}, weather()])));
    assert_eq!(
        (text(&response), each(list(&response["tools"]), "/name")),
        ("Yes", json!(["weather"]))
    );
    assert!(!actor.heard().contains("image_generation"));
    assert_logged("image_generation", &["WARN"]);
}

#[test]
fn a_call_that_is_cut_off_is_incomplete_and_can_be_continued() {
    let (client, actor) = Actor::start();
    actor.will_say(&call("weather", r#"{"city": "Llanfairpwllgwyngyll"}"#));
    let body = with(&with_tools(json!([weather()])), json!({"max_output_tokens": 50}));
    let response = both(&client, &body);
    let item = &response["output"][0];
    assert_eq!(
        (&response["status"], &item["status"]),
        (&json!("incomplete"), &json!("incomplete"))
    );
    assert_eq!(item["arguments"], r#"{"city": "Llanf"#);
    client.ok(RESPONSES, &with(&body, json!({"previous_response_id": response["id"]})));
    assert!(actor.heard().contains("Llanf"));
}

#[test]
fn a_bad_tool_or_choice_is_named_where_the_request_has_it() {
    let client = Actor::start().0;
    let schema =
        json!({"type": "object", "properties": {"a": {"type": "array", "uniqueItems": true}}});
    let strict = json!({"type": "function", "name": "f", "strict": true, "parameters": schema});
    let hosted = json!({"type": "web_search"});
    let within =
        |tool| json!([hosted, {"type": "namespace", "name": "n", "tools": [weather(), tool]}]);
    for (fields, status, param) in [
        (json!({"tools": within(strict)}), 400, "tools[1].tools[1]"),
        (json!({"tools": within(json!({"type": "custom"}))}), 422, "tools[1].tools[1].name"),
        (json!({"tools": [weather(), weather()]}), 400, "tools[1]"),
        (json!({"tool_choice": "always"}), 422, "tool_choice"),
        (json!({"tool_choice": hosted}), 400, "tool_choice.type"),
        (json!({"tool_choice": {"type": "function", "name": "rain"}}), 400, "tool_choice"),
        (json!({"tools": [hosted], "tool_choice": "required"}), 400, "tool_choice"),
    ] {
        let body = with(&with_tools(json!([weather()])), fields);
        assert_eq!(refusal(&client, &body), (status, param.into()));
    }
}

#[test]
fn a_tool_that_only_hosted_programs_may_call_is_skipped() {
    let (client, actor) = Actor::start();
    for (caller, is_shown) in [("direct", true), ("programmatic", false)] {
        let tool = with(&weather(), json!({"allowed_callers": [caller]}));
        client.ok(RESPONSES, &with_tools(json!([tool])));
        assert_eq!(actor.heard().contains("weather"), is_shown);
    }
}

#[test]
fn a_call_that_cannot_go_on_is_blamed_on_the_tools_as_in_chat() {
    let (client, actor) = Actor::start();
    actor.will_say(&call("weather", "{}"));
    let ban = json!({"tool_choice": "required", "bad_words_token_ids": [b'w']});
    let body = with(&with_tools(json!([weather()])), ban);
    assert_eq!(refusal(&client, &body), (400, "tools".into()));
}
