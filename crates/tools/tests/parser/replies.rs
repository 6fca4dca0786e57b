//! Each format as its models write it.

use tokenmill_tools::Start;

use crate::model::{Markers, Model, Reply, check};

const SPACED: [(&str, &str); 2] = [("f", r#"{"k": "v"}"#), ("g", "{}")];
const COMPACT: [(&str, &str); 2] = [("f", r#"{"k":"v","n":3}"#), ("g", "{}")];

#[test]
fn tagged_json() {
    let output = "<think>\nHm.\n\nSo.\n</think>\n\nLook:\n\
        <tool_call>\n{\"name\": \"f\", \"arguments\": {\"k\": \"v\"}}\n</tool_call>\n\
        <tool_call>{\"name\":\"g\",\"arguments\":{}}</tool_call>\n";
    check("hermes", output, Reply::new("Hm.\n\nSo.", "Look:", &SPACED));
    check("generic", output, Reply::new("Hm.\n\nSo.", "Look:", &SPACED));
}

#[test]
fn tagged_json_with_slips() {
    for first in [
        r#"{"arguments": {"k": "v"}, "name": "f"}</tool_call>"#,
        r#"{ "name" : "f" , "parameters" : {"k": "v"} } </tool_call>"#,
        r#"{"name": "f", "arguments": {"k": "v"}</tool_call>"#,
        r#"{"name": "f", "arguments": {"k": "v"}}"#,
    ] {
        let output = format!("<tool_call>{first}\n<tool_call>{{\"name\": \"g\"}}</tool_call>");
        check("hermes", &output, Reply::new("", "", &SPACED));
    }
}

#[test]
fn only_the_line_breaks_that_the_template_puts_back_are_dropped() {
    let call = "<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>";
    check("hermes", &format!("Look: \n\n{call}"), Reply::new("", "Look: \n", &SPACED[1..]));
    check("hermes", " \n a\n\n", Reply::new("", " \n a\n\n", &[]));
    check("hermes", "<think>\n\n</think>\n\n  a", Reply::new("", "  a", &[]));
    check("mistral", "[THINK]\na\n[/THINK]\nb", Reply::new("\na\n", "\nb", &[]));
}

#[test]
fn xml_tags() {
    let output = "<think>\nHm.\n</think>\n\nLook:\n\n<tool_call>\n<function=f>\n\
        <parameter=k>\nv\n</parameter>\n<parameter=n>\n3\n</parameter>\n</function>\n</tool_call>\n\
        <tool_call>\n<function=g>\n</function>\n</tool_call>";
    check("qwen-xml", output, Reply::new("Hm.", "Look:", &COMPACT));
    check("qwen-xml", &output.replace('\n', ""), Reply::new("Hm.", "Look:", &COMPACT));
}

#[test]
fn bare_keys() {
    let output = "<|channel>thought\nHm.\n<channel|>Look:\
        <|tool_call>call:f{k:<|\"|>v<|\"|>,n:3}<tool_call|>\
        <|tool_call>call:g{}<tool_call|><|tool_response>";
    check("gemma", output, Reply::new("Hm.", "Look:", &COMPACT));
    for arguments in ["{ k : v, n: 3 }", r#"{"k":"v","n":3}"#, "{<|\"|>k<|\"|>:v,n:3}"] {
        let output = format!("<|tool_call>call:f{arguments}<tool_call|>");
        check("gemma", &output, Reply::new("", "", &COMPACT[..1]));
    }
}

#[test]
fn channels() {
    let thinking = "<|channel|>analysis<|message|>Hm.\n<|end|><|start|>assistant";
    let preamble = "<|channel|>commentary<|message|>Look:<|end|><|start|>assistant";
    for header in [
        "<|channel|>commentary to=functions.f <|constrain|>json",
        " to=functions.f<|channel|>commentary json",
        "<|channel|>analysis to=functions.f code",
    ] {
        let call = format!("{header}<|message|>{{\"k\": \"v\"}}<|call|>");
        check("harmony", &call, Reply::new("", "", &SPACED[..1]));
        let output = [thinking, preamble, &call].concat();
        check("harmony", &output, Reply::new("Hm.\n", "Look:", &SPACED[..1]));
    }
    for header in ["final", "final <|constrain|>json"] {
        let output = format!("{thinking}<|channel|>{header}<|message|> to be<|return|>");
        check("harmony", &output, Reply::new("Hm.\n", " to be", &[]));
    }
}

#[test]
fn a_list_of_calls() {
    let output = r#"[TOOL_CALLS][{"name": "f", "arguments": {"k": "v"}, "id": "a1b2c3d4e"}, "#;
    let output = [output, r#"{"name": "g", "arguments": {}}]"#].concat();
    check("mistral-list", &output, Reply::new("", "", &SPACED));
}

#[test]
fn a_name_and_its_arguments() {
    let output = r#"[THINK]Hm.[/THINK]Look:[TOOL_CALLS]f[ARGS]{"k": "v"}[TOOL_CALLS]g[ARGS]{}"#;
    check("mistral", output, Reply::new("Hm.", "Look:", &SPACED));
    let output = output.replace("f[", "f[CALL_ID]a1b2c3d4e[");
    check("mistral-ids", &output, Reply::new("Hm.", "Look:", &SPACED));
}

#[test]
fn bare_json_is_a_call_only_if_it_comes_first_and_names_an_offered_tool() {
    let call = r#"{"name": "f", "parameters": {"k": "v"}}"#;
    for lead in ["", "\n", "<|python_tag|>"] {
        check("llama", &[lead, call].concat(), Reply::new("", "", &SPACED[..1]));
    }
    for text in [&call.replace('f', "fg"), &format!("Say {call}"), r#" {"name": "f", "age": 3}"#] {
        check("llama", text, Reply::new("", text, &[]));
    }
}

#[test]
fn thinking_that_the_prompt_opened() {
    let model = Model { start: Start::Thinking, ..Model::new("hermes", Markers::Added) };
    assert_eq!(model.parse("Hm.\n</think>\n\nYes."), Reply::new("Hm.", "Yes.", &[]));
    assert_eq!(model.parse("Hm. </thi"), Reply::new("Hm. </thi", "", &[]));
    let mut parser = model.parser();
    assert!(parser.is_thinking());
    parser.push("</think>", false, &mut Vec::new());
    assert!(!parser.is_thinking());
}

#[test]
fn markers_in_the_wrong_place_are_text() {
    let text = "Write <think>a</think> or </tool_call>.";
    check("hermes", text, Reply::new("", text, &[]));
    let call = r#"<tool_call>{"name": "f", "arguments": {}}</tool_call>"#;
    let model = Model { tools: None, ..Model::new("hermes", Markers::Control) };
    assert_eq!(model.parse(call), Reply::new("", call, &[]));

    let mut parser = Model::new("hermes", Markers::Added).parser().with_answer_grammar(true);
    let (mut reply, answer) = (Reply::default(), format!("Any {call}"));
    reply.push(&mut parser, &format!("<think>a</think>{answer}"), false);
    assert_eq!(reply, Reply::new("a", &answer, &[]));
}

#[test]
fn a_control_marker_spelled_in_other_tokens_is_text() {
    let (mut parser, mut reply) =
        (Model::new("mistral", Markers::Control).parser(), Reply::default());
    reply.push(&mut parser, "[TOOL_CALLS]f[ARGS]{}", false);
    assert_eq!(reply, Reply::new("", "[TOOL_CALLS]f[ARGS]{}", &[]));
}

#[test]
fn other_control_tokens_are_shown_only_on_request() {
    for (keeps, text) in [(false, ""), (true, "<|im_end|>")] {
        let mut parser =
            Model::new("hermes", Markers::Control).parser().keeping_control_tokens(keeps);
        let mut reply = Reply::default();
        reply.push(&mut parser, "<|im_end|>", true);
        assert_eq!(reply.text, text);
    }
}
