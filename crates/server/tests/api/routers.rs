//! What vllm-router asks of a worker, besides what clients do.

use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Client, each, list, say, with};
use crate::model::GO;

const RESPONSES: &str = "/v1/responses";

fn render(client: &Client, path: &str, request: &Value) -> Value {
    client.ok(&format!("{path}/render"), request)
}

#[test]
fn a_rendered_prompt_is_the_one_that_the_model_reads() {
    let client = Client::start();
    let (chat, batch) = (say("a<go>"), json!({"prompt": ["ab", "c<go>"]}));
    let rendered = [render(&client, CHAT, &chat), render(&client, COMPLETIONS, &batch)];
    assert_eq!(client.metric("tokenmill_prompt_tokens_total"), 0.0);
    assert_eq!(client.ended("success"), 0.0);

    let read = |path, request, pointer| {
        let reply = client.ok(path, &with(request, json!({"return_token_ids": true})));
        each(list(&reply["choices"]), pointer)
    };
    assert_eq!(json!([rendered[0]["token_ids"]]), read(CHAT, &chat, "/message/prompt_token_ids"));
    let of_batch = read(COMPLETIONS, &batch, "/prompt_token_ids");
    assert_eq!(each(list(&rendered[1]), "/token_ids"), of_batch);
}

#[test]
fn a_rendered_response_includes_the_conversation_that_it_continues() {
    let client = Client::start();
    let first = client.ok(RESPONSES, &json!({"input": "a"}));
    let second = json!({"input": "b", "previous_response_id": first["id"]});
    assert_eq!(render(&client, RESPONSES, &second), json!({"token_ids": [97, 97, 98, GO]}));
    assert_eq!(client.ok(RESPONSES, &second)["usage"]["input_tokens"], 4);
}

#[test]
fn a_bad_request_is_refused_by_both_routes_in_the_same_words() {
    let client = Client::start();
    let long = "a".repeat(300);
    for (path, request) in [
        (CHAT, json!({"messages": 1})),
        (CHAT, say(&long)),
        (CHAT, with(&say("a"), json!({"completion_token_ids": [99_999_999]}))),
        (COMPLETIONS, json!({"prompt": vec!["a"; 2000]})),
        (COMPLETIONS, json!({"prompt": vec!["a"; 1000], "completion_token_ids": vec![97; 1000]})),
        (RESPONSES, json!({"input": long})),
        (COMPLETIONS, json!({"prompt": "a", "use_beam_search": true})),
        (RESPONSES, json!({"input": "a", "previous_response_id": "resp_1"})),
    ] {
        let refusal = client.post(&format!("{path}/render"), &request);
        assert!([400, 422].contains(&refusal.0), "{request}");
        assert_eq!(refusal, client.post(path, &request));
    }
}

#[test]
fn the_fields_that_it_adds_are_accepted_only_at_their_defaults() {
    let client = Client::start();
    for (field, default) in [
        ("include_reasoning", true),
        ("no_stop_trim", false),
        ("return_hidden_states", false),
        ("separate_reasoning", true),
        ("stream_reasoning", true),
    ] {
        client.ok(CHAT, &with(&say("a"), json!({field: default})));
        let (status, refusal) = client.post(CHAT, &with(&say("a"), json!({field: !default})));
        assert_eq!((status, &refusal["error"]["param"]), (400, &json!(field)));
    }
}
