//! What a request's fields do to its response.

use serde_json::json;
use tokenmill_server::Settings;

use super::{RESPONSES, ask, both, cached, events, fold, kind, refusal, text};
use crate::actor::Actor;
use crate::client::{CHAT, Client, each, list, say, with};
use crate::model::Setup;

#[test]
fn reasoning_and_text_are_items_with_their_own_events() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>hm</think>Hé");
    let events = events(&client, &ask("Hi"));
    let mut kinds: Vec<_> = events.iter().map(kind).collect();
    kinds.retain(|&kind| kind != "in_progress");
    kinds.dedup();
    let item = |name| {
        format!(
            "output_item.added content_part.added {name}.delta {name}.done content_part.done \
             output_item.done"
        )
    };
    let expected = format!("created {} {} completed", item("reasoning_text"), item("output_text"));
    assert_eq!(kinds.join(" "), expected);

    let response = fold(&events);
    assert_eq!(each(list(&response["output"]), "/type"), json!(["reasoning", "message"]));
    assert_eq!(each(list(&response["output"]), "/content/0/text"), json!(["hm", "Hé"]));
    let usage = json!({
        "input_tokens": 10, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 10},
        "output_tokens": 8, "output_tokens_details": {"reasoning_tokens": 2}, "total_tokens": 18,
    });
    assert_eq!(response["usage"], usage);
}

#[test]
fn a_reply_that_says_nothing_has_an_empty_message() {
    assert_eq!(text(&both(&Actor::start().0, &ask("Hi"))), "");
}

#[test]
fn the_token_limit_makes_a_response_incomplete() {
    let client = Client::start();
    let response = both(&client, &with(&ask("abcdef"), json!({"max_output_tokens": 2})));
    assert_eq!((text(&response), &response["status"]), ("ab", &json!("incomplete")));
    assert_eq!(response["output"][0]["status"], "incomplete");
    assert_eq!(response["incomplete_details"]["reason"], "max_output_tokens");
    let none = both(&client, &with(&ask("abcdef"), json!({"max_output_tokens": 0})));
    assert_eq!((&none["output"], &none["status"]), (&json!([]), &json!("incomplete")));

    let settings = Settings { max_tokens_limit: Some(3), ..Settings::default() };
    let limited = Client::configured(settings, Setup::default());
    assert_eq!(text(&limited.ok(RESPONSES, &ask("abcdef"))), "abc");
    let too_many = with(&ask("a"), json!({"max_output_tokens": 4}));
    assert_eq!(refusal(&limited, &too_many), (422, "max_output_tokens".into()));
}

#[test]
fn sampling_fields_and_their_defaults_are_those_of_chat() {
    let template = Some("{{ messages[0].content }}");
    let generation_config = json!({"temperature": 0.2, "top_k": 5});
    let client = Client::with(Setup { template, generation_config, ..Setup::default() });
    let mut seen = Vec::new();
    for fields in [
        json!({"seed": 1}),
        json!({"seed": 2}),
        json!({"seed": 1, "temperature": 2, "top_k": 0}),
        json!({"seed": 1, "top_p": 0.1}),
        json!({"seed": 1, "frequency_penalty": 2, "logit_bias": {"97": 5}}),
    ] {
        let chat =
            client.ok(CHAT, &with(&with(&say("a"), json!({"max_tokens": 30})), fields.clone()));
        let response =
            both(&client, &with(&json!({"input": "a", "max_output_tokens": 30}), fields));
        assert_eq!(text(&response), chat["choices"][0]["message"]["content"]);
        assert!(!seen.contains(&text(&response).to_owned()));
        seen.push(text(&response).to_owned());
    }
}

#[test]
fn a_format_holds_the_answer_once_thinking_ends() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>hm</think>Sure");
    let schema = json!({"const": {"a": 1}});
    let format = json!({"type": "json_schema", "name": "a", "schema": schema});
    let response = both(&client, &with(&ask("Hi"), json!({"text": {"format": format}})));
    assert_eq!(response["output"][0]["content"][0]["text"], "hm");
    assert_eq!(String::from_iter(text(&response).split_whitespace()), r#"{"a":1}"#);
    assert_eq!(response["text"]["format"]["schema"], schema);
    let object = with(&ask("Hi"), json!({"text": {"format": {"type": "json_object"}}}));
    assert!(text(&both(&client, &object)).starts_with('{'));
    let format = json!({"type": "json_object", "schema": schema});
    let held = both(&client, &with(&ask("Hi"), json!({"text": {"format": format}})));
    assert_eq!(text(&held), text(&response));
}

#[test]
fn the_effort_reaches_the_template_and_a_budget_ends_thinking() {
    let (client, actor) = Actor::start();
    let effort =
        |effort| with(&ask("Hi"), json!({"reasoning": {"effort": effort, "summary": "auto"}}));
    assert_eq!(client.ok(RESPONSES, &effort("low"))["reasoning"]["effort"], "low");
    assert_eq!(actor.heard(), "effort: low<end>user: Hi<end><go>");
    actor.will_say("<think>abcdefgh</think>Yes");
    assert_eq!(
        each(list(&client.ok(RESPONSES, &effort("none"))["output"]), "/type"),
        json!(["message"])
    );
    let response = both(&client, &with(&ask("Hi"), json!({"reasoning_max_tokens": 3})));
    assert!(response["output"][0]["content"][0]["text"].as_str().unwrap().len() <= 3);
    assert_eq!(text(&response), "Yes");
}

#[test]
fn logprobs_cover_the_tokens_of_the_message_alone() {
    let (client, actor) = Actor::start();
    actor.will_say("<think>hm</think>\nHé");
    let scores =
        |fields| both(&client, &with(&ask("Hi"), fields))["output"][1]["content"][0].clone();
    assert_eq!(scores(json!({}))["logprobs"], json!([]));
    let plain = scores(json!({"include": ["message.output_text.logprobs"]}));
    assert_eq!(each(list(&plain["logprobs"]), "/bytes"), json!([[b'H'], [0xc3], [0xa9]]));
    let top = scores(json!({"top_logprobs": 2}));
    assert_eq!(each(list(&top["logprobs"][0]["top_logprobs"]), "/token"), json!(["H", "<end>"]));

    actor.will_say(&"long ".repeat(40));
    let many = both(&client, &with(&ask("Hi"), json!({"top_logprobs": 20})));
    assert_eq!(list(&many["output"][0]["content"][0]["logprobs"]).len(), text(&many).len());
}

#[test]
fn generate_false_only_fills_the_cache_and_a_salt_parts_it() {
    let (client, body) = (Client::start(), ask(&"a".repeat(100)));
    let warmed = both(&client, &with(&body, json!({"generate": false})));
    assert_eq!((&warmed["status"], &warmed["output"]), (&json!("completed"), &json!([])));
    assert_eq!(warmed["usage"]["output_tokens"], 0);
    let keyed = json!({"prompt_cache_key": "k", "priority": -1});
    assert!(cached(&client.ok(RESPONSES, &with(&body, keyed))) >= 96);
    assert_eq!(cached(&client.ok(RESPONSES, &with(&body, json!({"cache_salt": "s"})))), 0);
}

#[test]
fn a_response_repeats_its_request() {
    let fields = json!({
        "instructions": "Hm. ", "metadata": {"a": "<b>"}, "prompt_cache_key": "k", "store": false,
        "temperature": 0.5, "top_p": 0.25, "truncation": "auto", "parallel_tool_calls": false,
        "max_output_tokens": 50, "user": "ann", "tool_choice": "none", "background": false,
    });
    let idle = json!({
        "model": "any", "include": ["reasoning.encrypted_content"], "service_tier": "auto",
        "client_metadata": {}, "context_management": [], "conversation": null, "colour": "red",
    });
    let response = Client::start().ok(RESPONSES, &with(&with(&ask("Hi"), idle), fields.clone()));
    assert_eq!(with(&response, fields), response);
    assert_eq!((&response["model"], &response["object"]), (&json!("parrot"), &json!("response")));
}

#[test]
fn what_is_not_served_is_refused_by_name() {
    let client = Client::start();
    let picture = json!([{"type": "input_image", "image_url": "data:,"}]);
    for (fields, status, param) in [
        (json!({"background": true}), 400, "background"),
        (json!({"conversation": "conv_1"}), 400, "conversation"),
        (json!({"prompt": {"id": "pmpt_1"}}), 400, "prompt"),
        (json!({"context_management": [{"type": "compaction"}]}), 400, "context_management"),
        (json!({"moderation": {"model": "m"}}), 400, "moderation"),
        (json!({"max_tokens": 5}), 400, "max_tokens"),
        (json!({"response_format": {"type": "json_object"}}), 400, "response_format"),
        (json!({"input": [{"role": "user", "content": picture}]}), 400, "input[0].content[0]"),
        (json!({"input": [{"type": "web_search_call"}]}), 400, "input[0].type"),
        (json!({"input": [{"content": "", "tool_calls": [{}]}]}), 400, "input[0].tool_calls"),
        (json!({"input": null}), 422, "input"),
        (json!({"input": 5}), 422, "input"),
        (json!({"input": [{"role": "king", "content": ""}]}), 422, "input[0].role"),
        (json!({"input": [{"role": "user"}]}), 422, "input[0].content"),
        (json!({"input": [{"type": "function_call", "name": "f"}]}), 422, "input[0].call_id"),
        (json!({"temperature": 3}), 422, "temperature"),
        (json!({"top_logprobs": 21}), 422, "top_logprobs"),
        (json!({"truncation": "middle"}), 422, "truncation"),
        (json!({"metadata": {"a": 1}}), 422, "metadata.a"),
        (json!({"text": {"format": {"type": "json_schema"}}}), 422, "text.format.schema"),
        (
            json!({"text": {"format": {"type": "json_schema", "schema": {"type": 1}}}}),
            400,
            "text.format",
        ),
    ] {
        assert_eq!(refusal(&client, &with(&ask("Hi"), fields)), (status, param.into()));
    }
}
