//! Reshapes the messages that clients send into what a template can render.
//!
//! What a template can render is found by trying it on short conversations.

use serde_json::{Map, Value, json};

use super::syntax::Source;
use super::{Conversation, Message};

/// Where reasoning may arrive. Like transformers, we pass it on under the first two.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// Other names under which templates read it.
const RARE_REASONING_FIELDS: [&str; 3] = ["reasoning", "thought", "tool_plan"];

/// Parsed JSON takes far more memory than its text.
const MAX_ARGUMENT_VALUES: usize = 200_000;

/// Renders a trial conversation, or gives `None` if the template fails on it.
pub type Trial<'a> = &'a dyn Fn(&Conversation) -> Option<String>;

/// What a template accepts.
pub struct Habits {
    /// Whether it shows two system messages at the start.
    repeats_system: bool,
    /// Whether it shows these roles in place after the first turn.
    late_roles: Vec<&'static str>,
    repeats_user: bool,
    call_without_content: NoContent,
    reply_without_content: NoContent,
}

/// The ways to say that a message has no content, best first. Transformers leaves the field out.
#[derive(Clone, Copy)]
enum NoContent {
    Absent,
    Null,
    Empty,
}

impl NoContent {
    fn apply(self, message: &mut Message) {
        match self {
            Self::Absent => {}
            Self::Null => _ = message.extra.insert("content".into(), Value::Null),
            Self::Empty => message.content = Some(String::new()),
        }
    }
}

impl Habits {
    pub fn discover(developer_role: &'static str, render: Trial) -> Self {
        let marks = ["Qz0", "Qz1", "Qz2", "Qz3"];
        let in_order = |roles: &[&str]| {
            let messages = roles.iter().zip(marks).map(|(&role, mark)| Message::new(role, mark));
            render(&trial(messages.collect())).is_some_and(|text| {
                let places = marks[..roles.len()].iter().map(|mark| text.find(mark));
                places.collect::<Option<Vec<_>>>().is_some_and(|places| places.is_sorted())
            })
        };
        // A template that fails even on a plain conversation gets its messages as they are.
        let is_unusual = !in_order(&["user", "assistant", "user"]);
        let accepts = |roles: &[&str]| is_unusual || in_order(roles);
        let mut late_roles = vec!["system", developer_role];
        late_roles.dedup();
        late_roles.retain(|role| accepts(&["user", "assistant", role, "user"]));
        Self {
            repeats_system: accepts(&["system", developer_role, "user"]),
            late_roles,
            repeats_user: accepts(&["user", "user"]),
            call_without_content: no_content(render, call_and_result()),
            reply_without_content: no_content(render, (Map::new(), Message::new("user", "Go on"))),
        }
    }
}

fn trial(messages: Vec<Message>) -> Conversation {
    let parameters = json!({"type": "object", "properties": {}, "required": []});
    let function = json!({"name": "tool", "description": "A tool.", "parameters": parameters});
    let tools = vec![json!({"type": "function", "function": function})];
    Conversation { messages, tools, ..Conversation::default() }
}

/// The fields of an assistant's message, and the message that follows it.
type Exchange = (Map<String, Value>, Message);

fn call_and_result() -> Exchange {
    let (id, function) = ("123456789", json!({"name": "tool", "arguments": {}}));
    let calls = json!([{"id": id, "type": "function", "function": function}]);
    let mut result = Message::new("tool", "Done");
    result.extra.extend([("tool_call_id".into(), id.into()), ("name".into(), "tool".into())]);
    (Map::from_iter([("tool_calls".into(), calls)]), result)
}

/// Some templates fail without the field. Of those, some see a call only beside null, and others
/// fail on null or print it.
fn no_content(render: Trial, (extra, next): Exchange) -> NoContent {
    let printed_nulls = |way: NoContent| {
        let mut reply = Message { role: "assistant".into(), content: None, extra: extra.clone() };
        way.apply(&mut reply);
        let text = render(&trial(vec![Message::new("user", "Hi"), reply, next.clone()]))?;
        Some(text.matches("None").count())
    };
    if printed_nulls(NoContent::Absent).is_some() {
        return NoContent::Absent;
    }
    match (printed_nulls(NoContent::Null), printed_nulls(NoContent::Empty)) {
        (Some(null), empty) if empty.is_none_or(|empty| null <= empty) => NoContent::Null,
        _ => NoContent::Empty,
    }
}

/// The messages as the template should see them. `habits` is only called if they matter.
pub fn prepare<'a>(
    messages: &[Message],
    source: &Source,
    developer_role: &str,
    habits: impl Fn() -> &'a Habits,
) -> Vec<Message> {
    let mut prepared: Vec<Message> = Vec::with_capacity(messages.len());
    let mut is_opening = true;
    for mut message in messages.iter().cloned() {
        if message.role == "developer" {
            message.role = developer_role.into();
        }
        let has_blocks =
            message.content.is_none() && message.extra.get("content").is_some_and(Value::is_array);
        message.extra.retain(|key, value| {
            !value.is_null() && key != "role" && (key != "content" || has_blocks)
        });
        name_reasoning(&mut message.extra, source);
        parse_arguments(&mut message.extra);
        if message.content.is_none() && !has_blocks {
            let way = match (message.role.as_str(), message.extra.contains_key("tool_calls")) {
                ("assistant", true) => habits().call_without_content,
                ("assistant", false) => habits().reply_without_content,
                _ => NoContent::Empty,
            };
            way.apply(&mut message);
        }

        is_opening &= is_instruction(&message);
        let is_late = is_instruction(&message) && !is_opening;
        if is_late && !habits().late_roles.contains(&message.role.as_str()) {
            message.role = "user".into();
        }
        let joins = |last: &Message| {
            let both_user = last.role == "user" && message.role == "user";
            (is_opening && !habits().repeats_system) || (both_user && !habits().repeats_user)
        };
        match prepared.last_mut() {
            Some(last) if joins(last) => {
                let content = last.content.get_or_insert_default();
                content.extend(["\n\n", message.content.as_deref().unwrap_or_default()]);
            }
            _ => prepared.push(message),
        }
    }
    prepared
}

fn is_instruction(message: &Message) -> bool {
    matches!(message.role.as_str(), "system" | "developer")
}

fn name_reasoning(fields: &mut Map<String, Value>, source: &Source) {
    let given = |name| fields.get(name).filter(|value| value.is_string()).cloned();
    let Some(reasoning) = REASONING_FIELDS.into_iter().find_map(given) else {
        return;
    };
    let reads_usual_name = source.reads_field(REASONING_FIELDS[0]);
    let rare =
        RARE_REASONING_FIELDS.iter().filter(|name| !reads_usual_name && source.reads_field(name));
    for &name in REASONING_FIELDS[..2].iter().chain(rare) {
        fields.entry(name).or_insert_with(|| reasoning.clone());
    }
}

/// The API carries a call's arguments as JSON text, and templates expect a map.
fn parse_arguments(fields: &mut Map<String, Value>) {
    let calls = fields.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for arguments in calls.filter_map(|call| call.pointer_mut("/function/arguments")) {
        let Value::String(text) = &arguments else {
            continue;
        };
        let is_small = text.matches([',', '[', '{']).count() <= MAX_ARGUMENT_VALUES;
        *arguments = match is_small.then(|| serde_json::from_str(text)) {
            Some(Ok(Value::Object(map))) => map.into(),
            _ if text.trim().is_empty() => json!({}),
            // Such as a call that was cut off. The model still sees what it wrote.
            _ => json!({"arguments": text}),
        };
    }
}
