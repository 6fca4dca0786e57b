//! `/v1/responses`.

mod calls;
mod conversations;
mod failures;
mod fields;
mod sockets;

use serde_json::{Value, json};

use crate::client::{Client, each, frame, list};

pub const RESPONSES: &str = "/v1/responses";

fn ask(text: &str) -> Value {
    json!({"input": text, "seed": 0})
}

fn weather() -> Value {
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    json!({"type": "function", "name": "weather", "parameters": parameters})
}

/// A call as the scripted model writes it.
fn call(name: &str, arguments: &str) -> String {
    format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
}

/// The events in a stream's lines, each of which must be named after its type.
fn events_in(mut lines: impl Iterator<Item = String>) -> impl Iterator<Item = Value> {
    std::iter::from_fn(move || {
        let (name, event) = (lines.next()?, frame(&lines.next().unwrap()));
        assert_eq!(name.strip_prefix("event: "), event["type"].as_str());
        Some(event)
    })
}

fn events(client: &Client, body: &Value) -> Vec<Value> {
    events_in(client.lines(RESPONSES, body)).collect()
}

fn kind(event: &Value) -> &str {
    event["type"].as_str().unwrap().trim_start_matches("response.")
}

/// Builds the output from the events as a client would, checks it against every event that repeats
/// a part of it, and gives the last event's response.
#[track_caller]
fn fold(events: &[Value]) -> Value {
    assert_eq!(each(events, "/sequence_number"), json!(Vec::from_iter(0..events.len())));
    assert_eq!([kind(&events[0]), kind(&events[1])], ["created", "in_progress"]);
    let mut output: Vec<Value> = Vec::new();
    for event in events {
        match kind(event) {
            "output_item.added" => {
                assert!(output.iter().all(|item| item["status"] != "in_progress"));
                output.push(event["item"].clone());
            }
            _ if event["response"].is_object() => {
                assert_eq!(event["response"]["output"], json!(output), "{event}");
                continue;
            }
            _ => apply(event, output.last_mut().unwrap()),
        }
        assert_eq!(event["output_index"], output.len() - 1);
    }
    let last = events.last().unwrap();
    assert_eq!(last["response"]["status"], kind(last));
    last["response"].clone()
}

#[track_caller]
fn apply(event: &Value, item: &mut Value) {
    let (subject, step) = kind(event).split_once('.').unwrap();
    if subject == "output_item" {
        item["status"] = event["item"]["status"].clone();
        return assert_eq!(event["item"], *item);
    }
    assert_eq!(event["item_id"], item["id"]);
    let field = match (subject, step) {
        ("content_part", "added") => return item["content"] = json!([event["part"]]),
        ("content_part", _) => return assert_eq!(event["part"], item["content"][0]),
        ("function_call_arguments", _) => "arguments",
        ("custom_tool_call_input", _) => "input",
        _ => "text",
    };
    let holder = match field {
        "text" => &mut item["content"][event["content_index"].as_u64().unwrap() as usize],
        _ => item,
    };
    if step == "done" {
        return assert_eq!(event[field], holder[field]);
    }
    let [whole, piece] = [&holder[field], &event["delta"]].map(|it| it.as_str().unwrap());
    holder[field] = format!("{whole}{piece}").into();
    if subject == "output_text" {
        holder["logprobs"].as_array_mut().unwrap().extend_from_slice(list(&event["logprobs"]));
    }
}

/// The response, whose output must be the same whole and streamed.
#[track_caller]
fn both(client: &Client, body: &Value) -> Value {
    let without_ids = |response: &Value| {
        let mut output = response["output"].clone();
        for item in output.as_array_mut().unwrap() {
            item.as_object_mut().unwrap().retain(|name, _| !name.ends_with("id"));
        }
        (output, response["status"].clone())
    };
    let (whole, streamed) = (client.ok(RESPONSES, body), fold(&events(client, body)));
    assert_eq!(without_ids(&whole), without_ids(&streamed));
    whole
}

fn text(response: &Value) -> &str {
    list(&response["output"]).last().unwrap()["content"][0]["text"].as_str().unwrap()
}

fn cached(response: &Value) -> u64 {
    response["usage"]["input_tokens_details"]["cached_tokens"].as_u64().unwrap()
}

/// The status and `param` of a refusal.
#[track_caller]
fn refusal(client: &Client, body: &Value) -> (u16, String) {
    let (status, reply) = client.post(RESPONSES, body);
    let param = reply["error"]["param"].as_str();
    (status, param.unwrap_or_else(|| panic!("{body} gave {reply}")).into())
}
