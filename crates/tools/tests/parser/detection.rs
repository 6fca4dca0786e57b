//! From a template and a prompt to the syntax and the first state.

use serde_json::{Value, json};
use tokenmill_tools::format::{THINK_BRACKETS, THINK_TAGS, THOUGHT_CHANNEL};
use tokenmill_tools::{Format, Start, Syntax, Thinking, Tool};

use crate::model::{Markers, Model, tokenizer};

/// Detects a template that writes a call like `pattern`, with `$` before each blank.
fn detect(pattern: &str, shows_tools: bool) -> (&'static str, bool) {
    let render = |messages: &[Value], tools: &[Value]| {
        let mut text = if shows_tools { json!(tools).to_string() } else { String::new() };
        text += "User: Hi\nAssistant: ";
        if let Some(call) = messages.get(1).map(|message| &message["tool_calls"][0]) {
            let arguments: Value = call["function"]["arguments"].as_str()?.parse().ok()?;
            let (key, value) = arguments.as_object()?.iter().next()?;
            let call = pattern
                .replace("$name", call["function"]["name"].as_str()?)
                .replace("$id", call["id"].as_str()?)
                .replace("$json", &arguments.to_string());
            text += &call.replace("$key", key).replace("$value", value.as_str()?);
        }
        Some(text)
    };
    let detection = Syntax::detect("", &tokenizer(Markers::Control), &render);
    (detection.syntax.format.name, detection.is_fallback)
}

#[test]
fn each_format_is_known_by_the_call_that_its_template_writes() {
    let xml = "<function=$name>\n<parameter=$key>\n$value\n</parameter>\n</function>";
    for (name, pattern) in [
        ("hermes", r#"<tool_call>{"name":"$name","arguments":$json}</tool_call>"#),
        ("qwen-xml", &format!("<tool_call>\n{xml}\n</tool_call>")),
        ("gemma", r#"<|tool_call>call:$name{$key:<|"|>$value<|"|>}<tool_call|>"#),
        ("harmony", " to=functions.$name<|channel|>commentary json<|message|>$json<|call|>"),
        ("mistral-list", r#"[TOOL_CALLS][{"name": "$name", "arguments": $json, "id": "$id"}]"#),
        ("mistral", "[TOOL_CALLS]$name[ARGS]$json"),
        ("mistral-ids", "[TOOL_CALLS]$name[CALL_ID]$id[ARGS]$json"),
        ("llama", r#"{"name": "$name", "parameters": $json}"#),
    ] {
        assert_eq!(detect(pattern, true), (name, false));
    }
}

#[test]
fn any_other_template_gets_the_generic_format() {
    assert_eq!(detect("", false), ("generic", false));
    for pattern in [
        "<tool_call>$name<key>$key</key><value>$value</value></tool_call>",
        r#"<invoke>{"name": "$name", "parameters": $json}</invoke>"#,
        "",
    ] {
        assert_eq!(detect(pattern, true), ("generic", true), "{pattern}");
    }
    let failing = Syntax::detect("", &tokenizer(Markers::Control), &|_, _| None);
    assert!(failing.syntax.format.is_generic());
}

#[test]
fn thinking_is_known_by_its_markers() {
    assert_eq!(Thinking::detect("text.split('</think>')"), Some(&THINK_TAGS));
    assert_eq!(Thinking::detect("'[THINK]'"), Some(&THINK_BRACKETS));
    assert_eq!(Thinking::detect("'<channel|>'"), Some(&THOUGHT_CHANNEL));
    assert_eq!(Thinking::detect("I think"), None);
}

#[test]
fn the_end_of_the_prompt_gives_the_first_state() {
    let vocabulary = tokenizer(Markers::Control);
    for (format, prompt, after_generation_prompt, within) in [
        ("hermes", "assistant\n<think>\n", Start::Thinking, Start::Thinking),
        ("hermes", "assistant\n<think>\n\n</think>\n\n", Start::Answer, Start::Answer),
        ("hermes", "user\n<think><|im_end|>assistant\n", Start::Turn, Start::Answer),
        ("hermes", "assistant\n<think>\nSo", Start::Turn, Start::Thinking),
        ("gemma", "model\n<|channel>thought\n<channel|>", Start::Answer, Start::Answer),
        ("gemma", "model\n<|channel>thought\n", Start::Thinking, Start::Thinking),
        ("harmony", "<|end|><|start|>assistant", Start::Turn, Start::Turn),
        ("harmony", "<|channel|>final<|message|>", Start::Answer, Start::Answer),
    ] {
        let syntax = Model::new(format, Markers::Control).syntax;
        assert_eq!(syntax.start(prompt), after_generation_prompt, "{prompt:?}");
        assert_eq!(syntax.start_within(prompt, &vocabulary), within, "{prompt:?}");
    }
}

#[test]
fn a_call_ends_a_reply_in_channels_and_the_end_of_a_channel_does_not() {
    let vocabulary = tokenizer(Markers::Control);
    let ends = Model::new("harmony", Markers::Control).syntax.end_tokens(&vocabulary);
    assert_eq!(ends, vocabulary.encode("<|call|><|return|>", false).unwrap());
}

#[test]
fn ids_have_the_form_that_the_template_takes() {
    let id = Format::named("mistral-list").unwrap().call_id();
    assert!(id.len() == 9 && id.chars().all(|it| it.is_ascii_alphanumeric()), "{id}");
    let hermes = Format::named("hermes").unwrap();
    assert_ne!(hermes.call_id(), hermes.call_id());
}

#[test]
fn a_bad_tool_is_refused_with_its_place_and_cause() {
    for (function, cause) in [
        (json!({}), "`function.name`"),
        (json!({"name": "a\"b"}), "ASCII letter"),
        (json!({"name": "a".repeat(257)}), "1 to 256"),
        (json!({"name": "f"}), "also named `f`"),
        (json!({"name": "g", "parameters": []}), "`parameters`"),
        (json!({"name": "g", "strict": 1}), "`strict`"),
    ] {
        let tools = [json!({"function": {"name": "f"}}), json!({"function": function})];
        let error = Tool::list(&tools).unwrap_err();
        assert!(error.index == 1 && error.problem.contains(cause), "{error}");
    }
}
