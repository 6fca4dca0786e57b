//! The generic format's prompt.

use serde_json::{Value, json};
use tokenmill_tools::generic::rewrite;

use crate::model::{Markers, Model};

const OUTPUT: &str = "Look:\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"k\":  \"v\"}}\n</tool_call>\n\
    <tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>";

fn tools() -> [Value; 1] {
    [
        json!({"type": "function", "function": {"name": "f", "description": "a<b & é", "strict": true}}),
    ]
}

fn conversation() -> Vec<Value> {
    let reply = Model::new("generic", Markers::Spelled).parse(OUTPUT);
    let calls = reply.calls.iter().map(|call| {
        json!({"id": call.name, "function": {"name": call.name, "arguments": call.arguments}})
    });
    vec![
        json!({"role": "user", "content": "Hi"}),
        json!({"role": "assistant", "content": reply.text, "tool_calls": calls.collect::<Value>()}),
        json!({"role": "tool", "tool_call_id": "f", "content": "1"}),
        json!({"role": "tool", "tool_call_id": "g", "content": "2"}),
        json!({"role": "assistant", "content": "Three."}),
        json!({"role": "user", "content": "Thanks"}),
    ]
}

#[test]
fn a_reply_comes_back_as_the_model_wrote_it_and_results_share_a_turn() {
    let messages = rewrite(conversation(), &[]);
    assert_eq!(messages[1], json!({"role": "assistant", "content": OUTPUT}));
    let results = "<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>";
    assert_eq!(messages[2], json!({"role": "user", "content": results}));
    assert_eq!(messages.len(), 5);
}

#[test]
fn each_turn_extends_the_one_before() {
    let all = rewrite(conversation(), &tools());
    for length in [1, 4] {
        assert!(all.starts_with(&rewrite(conversation()[..length].into(), &tools())));
    }
}

#[test]
fn tools_follow_the_system_message() {
    let messages = rewrite(vec![json!({"role": "system", "content": "Be brief."})], &tools());
    let [system] = &messages[..] else { panic!("{messages:?}") };
    let content = system["content"].as_str().unwrap();
    assert!(content.starts_with("Be brief.\n\n"), "{content}");
    assert!(content.contains("\n{\"name\":\"f\",\"description\":\"a<b & é\"}\n"), "{content}");
}

#[test]
fn a_call_that_was_cut_off_is_taken_back() {
    let calls = json!([{"function": {"name": "f", "arguments": "{\"k\": \"v"}}]);
    let messages = rewrite(vec![json!({"role": "assistant", "tool_calls": calls})], &[]);
    assert!(messages[0]["content"].as_str().unwrap().contains("{\"k\": \"v"));
}
