//! Every route gives the model what chat gives it.

use super::*;
use crate::client::with;

const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";

fn input_image(name: &str) -> Value {
    json!({"type": "input_image", "image_url": url(&picture(name))})
}

fn block(name: &str) -> Value {
    let data = base64(&picture(name));
    json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}})
}

/// Asserts that the route's prompt is all in the cache but for its last token, and returns its reply.
#[track_caller]
fn repeats(client: &Client, chat: &Value, path: &str, body: Value) -> Value {
    let tokens = prompt_ids(&client.ok(CHAT, chat)).len();
    let limit = if path == MESSAGES { "max_tokens" } else { "max_output_tokens" };
    let reply = client.ok(path, &with(&body, json!({limit: 1, "temperature": 0})));
    let usage = &reply["usage"];
    let counts = match path {
        MESSAGES => {
            let counted = client.ok("/v1/messages/count_tokens", &body);
            assert_eq!(counted["input_tokens"], tokens);
            json!([usage["cache_read_input_tokens"], counted["input_tokens"]])
        }
        _ => json!([usage["input_tokens_details"]["cached_tokens"], usage["input_tokens"]]),
    };
    assert_eq!(counts, json!([tokens - 1, tokens]), "{path}");
    reply
}

#[test]
fn a_users_pictures_reach_the_model() {
    let client = serve("idefics3");
    let settings = json!({"mm_processor_kwargs": {"do_image_splitting": false}});
    let chat = with(&ask([text("a"), image("wide.png"), text("b")]), settings.clone());
    let user = |part| json!([{"role": "user", "content": [text("a"), part, text("b")]}]);
    let given = with(&settings, json!({"messages": chat["messages"]}));
    let tokenized = client.ok("/tokenize", &given);
    assert_eq!(client.metric(ENCODED), 0.0);
    assert_eq!(list(&tokenized["tokens"]), prompt_ids(&client.ok(CHAT, &chat)));
    repeats(
        &client,
        &chat,
        MESSAGES,
        with(&settings, json!({"messages": user(block("wide.png"))})),
    );
    let input = json!({"input": user(input_image("wide.png"))});
    repeats(&client, &chat, RESPONSES, with(&settings, input));
}

#[test]
fn a_stored_conversation_keeps_its_pictures() {
    let client = serve("idefics3");
    let mut chat = ask([image("wide.png")]);
    let input = json!({"input": [{"role": "user", "content": [input_image("wide.png")]}]});
    let first = repeats(&client, &chat, RESPONSES, input);
    let said = first["output"][0]["content"][0]["text"].as_str();
    let messages = chat["messages"].as_array_mut().unwrap();
    messages.extend(said.map(|said| json!({"role": "assistant", "content": said})));
    messages.push(json!({"role": "user", "content": "And?"}));
    repeats(
        &client,
        &chat,
        RESPONSES,
        json!({"previous_response_id": first["id"], "input": "And?"}),
    );
}

#[test]
fn a_tools_pictures_reach_the_model() {
    let client = serve("idefics3");
    let user = json!({"role": "user", "content": "Look"});
    let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let messages = json!([user, {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": [text("a"), image("tall.png")]}]);
    let chat = with(&ask([]), json!({"messages": messages}));
    assert!(detail(&client.ok(CHAT, &chat), "image_tokens") > 0.0);
    let input = json!([user,
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c",
         "output": [text("a"), input_image("tall.png")]}]);
    repeats(&client, &chat, RESPONSES, json!({"input": input}));
    let result = json!({"type": "tool_result", "tool_use_id": "c", "content": [text("a"), block("tall.png")]});
    let messages = json!([user,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
        {"role": "user", "content": [result]}]);
    repeats(&client, &chat, MESSAGES, json!({"messages": messages}));
}
