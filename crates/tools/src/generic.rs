//! The generic format's prompt: tools, calls and results as the text of plain messages.
//!
//! A message's text never depends on a later turn, so each prompt is a prefix of the next.

use serde_json::{Value, json};

use crate::format::{GENERIC, spell};

/// Rewrites messages and tools, both as the chat API takes them, into messages that a template
/// without tools can render. The template must then be given no tools.
pub fn rewrite(messages: Vec<Value>, tools: &[Value]) -> Vec<Value> {
    let mut rewritten: Vec<Value> = Vec::with_capacity(messages.len() + 1);
    let mut previous_was_result = false;
    for mut message in messages {
        let is_result = message["role"] == "tool" || message["role"] == "function";
        if is_result {
            let result = format!("<tool_response>\n{}\n</tool_response>", content(&message));
            message = json!({"role": "user", "content": result});
        } else {
            write_calls(&mut message);
        }
        // Many templates insist that the user and the assistant take turns.
        let beside_result = std::mem::replace(&mut previous_was_result, is_result) || is_result;
        match rewritten.last_mut() {
            Some(last) if beside_result && last["role"] == "user" && message["role"] == "user" => {
                append(last, "\n", content(&message));
            }
            _ => rewritten.push(message),
        }
    }
    if !tools.is_empty() {
        let is_instruction = |it: &Value| it["role"] == "system" || it["role"] == "developer";
        if !rewritten.first().is_some_and(is_instruction) {
            rewritten.insert(0, json!({"role": "system"}));
        }
        append(&mut rewritten[0], "\n\n", &instructions(tools));
    }
    rewritten
}

fn instructions(tools: &[Value]) -> String {
    let mut text = String::from("You can call these tools, each given with its JSON schema:\n");
    for tool in tools {
        let shown = ["name", "description", "parameters"].into_iter().filter_map(|key| {
            Some((key, tool["function"].get(key).filter(|it| !it.is_null())?.clone()))
        });
        text.extend([&shown.collect::<Value>().to_string(), "\n"]);
    }
    let example = spell(GENERIC.layouts[0], "tool_name", "", r#"{"argument": "value"}"#);
    format!(
        "{text}\nTo call a tool, write:\n{example}\n\
         Its result comes back inside <tool_response> tags. If you need no tool, just answer."
    )
}

/// Moves a message's calls into its content. Their arguments keep the bytes that the model wrote.
fn write_calls(message: &mut Value) {
    let calls = message.as_object_mut().and_then(|fields| fields.shift_remove("tool_calls"));
    for call in calls.iter().filter_map(Value::as_array).flatten() {
        let arguments = match &call["function"]["arguments"] {
            Value::String(text) if !text.trim().is_empty() => text.clone(),
            Value::String(_) | Value::Null => "{}".into(),
            other => other.to_string(),
        };
        let name = call["function"]["name"].as_str().unwrap_or_default();
        append(message, GENERIC.gap, &spell(GENERIC.layouts[0], name, "", &arguments));
    }
}

fn content(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

/// `message` must be an object.
fn append(message: &mut Value, gap: &str, text: &str) {
    match &mut message["content"] {
        Value::String(content) if !content.is_empty() => content.extend([gap, text]),
        content => *content = text.into(),
    }
}
