//! `/v1/messages` and its token count.

mod errors;
mod history;
mod load;
mod replies;

use serde_json::{Value, json};

use crate::client::{Client, frame, with};

const MESSAGES: &str = "/v1/messages";
const COUNT: &str = "/v1/messages/count_tokens";

/// A request with one user message, and the fields of `more`.
fn ask(text: &str, more: Value) -> Value {
    let messages = json!([{"role": "user", "content": text}]);
    with(
        &json!({"model": "claude", "max_tokens": 500, "temperature": 0, "messages": messages}),
        more,
    )
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn tool(name: &str) -> Value {
    let properties = json!({"city": {"enum": ["Oslo", "Rome", "Llanfairpwllgwyngyll"]}});
    let schema = json!({"type": "object", "properties": properties, "required": ["city"]});
    json!({"name": name, "description": "Looks.", "input_schema": schema})
}

/// A call as the model writes it.
fn call(name: &str, city: &str) -> String {
    let json = format!(r#"{{"name": "{name}", "arguments": {{"city": "{city}"}}}}"#);
    format!("<tool_call>\n{json}\n</tool_call>")
}

/// The next event of a stream, whose two lines must agree on its name.
fn next_event(lines: &mut impl Iterator<Item = String>) -> Option<Value> {
    let (name, event) = (lines.next()?, frame(&lines.next().unwrap()));
    assert_eq!(event["type"], name.strip_prefix("event: ").unwrap());
    Some(event)
}

/// The rest of a stream, without pings.
fn events(mut lines: impl Iterator<Item = String>) -> Vec<Value> {
    std::iter::from_fn(|| next_event(&mut lines)).filter(|event| event["type"] != "ping").collect()
}

/// Joins a stream as a client would, and checks the order of its events.
fn fold(events: &[Value]) -> Value {
    let [start, blocks @ .., end, stop] = events else { panic!("{events:?}") };
    assert_eq!((&end["type"], stop), (&json!("message_delta"), &json!({"type": "message_stop"})));
    let mut content = Vec::new();
    for block in blocks.split_inclusive(|event| event["type"] == "content_block_stop") {
        assert!(block.iter().all(|event| event["index"] == content.len()), "{block:?}");
        let [opening, deltas @ .., closing] = block else { panic!("{block:?}") };
        assert_eq!(closing["type"], "content_block_stop");
        let mut block = opening["content_block"].clone();
        for field in ["text", "thinking", "signature", "partial_json"] {
            let joined: String =
                deltas.iter().filter_map(|it| it["delta"][field].as_str()).collect();
            match field {
                _ if joined.is_empty() => {}
                "partial_json" => block["input"] = joined.parse().unwrap_or(json!({})),
                _ => block[field] = joined.into(),
            }
        }
        content.push(block);
    }
    let message = with(&start["message"], json!({"content": content, "usage": end["usage"]}));
    with(&message, end["delta"].clone())
}

/// The whole reply, which must equal the streamed one but for ids and what was cached.
#[track_caller]
fn reply(client: &Client, request: &Value) -> Value {
    let whole = client.ok(MESSAGES, request);
    let streamed = fold(&events(client.lines(MESSAGES, request)));
    let [one, other] = [whole.clone(), streamed].map(|mut message| {
        message["usage"]["input_tokens"] = prompt_tokens(&message).into();
        message["usage"]["cache_read_input_tokens"].take();
        message["id"].take();
        message["content"].as_array_mut().unwrap().iter_mut().for_each(|it| _ = it["id"].take());
        message
    });
    assert_eq!(one, other);
    whole
}

fn prompt_tokens(message: &Value) -> u64 {
    let parts = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    parts.iter().map(|part| message["usage"][part].as_u64().unwrap()).sum()
}
