//! Reshapes an agent's tools and history where a format's templates would refuse them or lose a
//! part. No change depends on a later turn, so each prompt stays a prefix of the next.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokenmill_tools::Format;

use crate::prompt::Message;

const SHORT_ID_LENGTH: usize = 9;

/// The answer that a turn gets if the user broke into it. Some templates refuse an empty one.
const INTERRUPTED_ANSWER: &str = "OK.";

pub(super) fn suit(format: &Format, messages: &mut Vec<Message>) {
    if format.short_ids {
        messages.iter_mut().for_each(shorten_ids);
    }
    if format.channels().is_some() {
        messages.iter_mut().for_each(join_preamble_to_reasoning);
    }
    if format.separator.is_none() {
        *messages = one_call_each(std::mem::take(messages));
    }
}

pub(super) fn is_of_a_call(message: &Message) -> bool {
    message.role == "tool" || message.extra.contains_key("tool_calls")
}

pub(super) fn is_instruction(message: &Message) -> bool {
    message.role == "system" || message.role == "developer"
}

/// An id always gets the same short one, so results still match their calls and the cache holds.
fn shorten_ids(message: &mut Message) {
    let calls = message.extra.get_mut("tool_calls").and_then(Value::as_array_mut);
    calls.into_iter().flatten().filter_map(|call| call.get_mut("id")).for_each(shorten);
    message.extra.get_mut("tool_call_id").into_iter().for_each(shorten);
}

fn shorten(id: &mut Value) {
    let Value::String(id) = id else { return };
    if id.len() == SHORT_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return;
    }
    // FNV-1a, since the standard hasher may change between builds, which share a disk cache.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = id.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    let rests = std::iter::successors(Some(hash), |rest| Some(rest / 36)).take(SHORT_ID_LENGTH);
    *id = rests.filter_map(|rest| char::from_digit((rest % 36) as u32, 36)).collect();
}

/// gpt-oss may think, speak and then call. Its template shows either of the first two as thinking,
/// and refuses both.
fn join_preamble_to_reasoning(message: &mut Message) {
    if message.extra.contains_key("tool_calls")
        && let Some(Value::String(reasoning)) = message.extra.get_mut("reasoning_content")
        && !reasoning.is_empty()
        && let Some(preamble) = message.content.take_if(|content| !content.is_empty())
    {
        reasoning.extend(["\n\n", &preamble]);
    }
}

pub(super) fn make_thinking_block(message: &mut Message) {
    let reasoning = message.extra.get("reasoning_content").and_then(Value::as_str);
    let Some(reasoning) = reasoning.filter(|it| !it.is_empty() && message.role == "assistant")
    else {
        return;
    };
    let text = message.content.take().unwrap_or_default();
    let blocks =
        json!([{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text}]);
    message.extra.insert("content".into(), blocks);
}

/// Gives each call a message of its own, which its result follows.
fn one_call_each(messages: Vec<Message>) -> Vec<Message> {
    let mut reshaped = Vec::with_capacity(messages.len());
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        let calls = match message.extra.get_mut("tool_calls") {
            Some(Value::Array(calls)) if calls.len() > 1 => std::mem::take(calls),
            _ => {
                reshaped.push(message);
                continue;
            }
        };
        let places: HashMap<_, _> =
            calls.iter().enumerate().map(|(place, call)| (call["id"].as_str(), place)).collect();
        let mut results = vec![Vec::new(); calls.len()];
        let following = std::iter::from_fn(|| messages.next_if(|next| next.role == "tool"));
        for (order, result) in following.enumerate() {
            let id = result.extra.get("tool_call_id").and_then(Value::as_str);
            let named = places.get(&id).filter(|_| places.len() == calls.len());
            results[named.copied().unwrap_or(order.min(calls.len() - 1))].push(result);
        }
        for (call, results) in calls.into_iter().zip(results) {
            message.extra.insert("tool_calls".into(), vec![call].into());
            let next = Message { role: message.role.clone(), ..Message::default() };
            reshaped.push(std::mem::replace(&mut message, next));
            reshaped.extend(results);
        }
    }
    reshaped
}

/// Mistral's templates want an answer between two user turns, and take no call for one. Returns
/// whether one was missing.
pub(super) fn answer_interrupted_turns(messages: &mut Vec<Message>) -> bool {
    let (given, mut is_answered) = (messages.len(), true);
    for message in std::mem::take(messages) {
        if message.role == "user" || is_instruction(&message) {
            if !is_answered && messages.last().is_some_and(is_of_a_call) {
                messages.push(Message::new("assistant", INTERRUPTED_ANSWER));
            }
            is_answered = false;
        } else if !is_of_a_call(&message) {
            is_answered = true;
        }
        messages.push(message);
    }
    messages.len() > given
}

/// Fills in what the API lets a tool leave out and templates count on. Returns whether any tool
/// has changed.
pub(super) fn complete_tools(tools: &mut [Value]) -> bool {
    let mut has_changed = false;
    for function in tools.iter_mut().filter_map(|tool| tool.get_mut("function")) {
        has_changed |= fill(function, "description", json!(""));
        has_changed |= fill(function, "parameters", json!({"type": "object"}));
        let Some(parameters) = function.get_mut("parameters") else { continue };
        has_changed |= fill(parameters, "properties", json!({}));
        let properties = parameters.get_mut("properties").and_then(Value::as_object_mut);
        for property in properties.into_iter().flat_map(|all| all.values_mut()) {
            // gpt-oss's template adds such a default to a string.
            let is_a_choice = property.get("enum").or(property.get("oneOf")).is_some();
            let default = property.get_mut("default").filter(|it| is_a_choice && !it.is_string());
            if let Some(default) = default {
                *default = default.to_string().into();
                has_changed = true;
            }
        }
    }
    has_changed
}

fn fill(object: &mut Value, key: &str, value: Value) -> bool {
    let lacking = object.as_object_mut().filter(|fields| !fields.contains_key(key));
    lacking.map(|fields| fields.insert(key.into(), value)).is_some()
}
