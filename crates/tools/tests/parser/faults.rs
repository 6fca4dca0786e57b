//! Replies that are long, cut off or malformed.

use crate::model::{Markers, Model, Reply, check};

#[test]
fn a_long_string_flows_as_it_arrives() {
    let xml = "<tool_call>\n<function=f>\n<parameter=";
    for (format, head) in [
        ("qwen-xml", format!("{xml}k>\n")),
        ("qwen-xml", format!("{xml}unknown>\n")),
        ("gemma", "<|tool_call>call:f{k:<|\"|>".into()),
        ("hermes", r#"<tool_call>{"name":"f","arguments":{"k":""#.into()),
    ] {
        let (mut parser, mut reply) =
            (Model::new(format, Markers::Added).parser(), Reply::default());
        reply.push(&mut parser, &head, false);
        for count in 1..=5000 {
            reply.push(&mut parser, "tea ", false);
            reply.push(&mut parser, "is.", false);
            assert!(reply.calls[0].arguments.len() > 7 * count, "{head:?} after {count}");
        }
    }
}

#[test]
fn a_call_inside_thinking_that_never_closes_is_a_call() {
    let expected = || Reply::new("Hm.", "", &[("g", "{}")]);
    check(
        "hermes",
        "<think>\nHm.\n<tool_call>{\"name\":\"g\",\"arguments\":{}}</tool_call>",
        expected(),
    );
    check(
        "qwen-xml",
        "<think>Hm.\n\n<tool_call>\n<function=g>\n</function>\n</tool_call>",
        expected(),
    );
    check("gemma", "<|channel>thought\nHm.<|tool_call>call:g{}<tool_call|>", expected());
    check("mistral", "[THINK]Hm.[TOOL_CALLS]g[ARGS]{}", expected());
    let call = "<|channel|>commentary to=functions.g json<|message|>{}";
    check("harmony", &format!("<|channel|>analysis<|message|>Hm.{call}"), expected());
}

#[test]
fn thinking_may_mention_the_marker() {
    let expected = Reply::new("Use <tool_call> tags or <tool_call>", "No.", &[]);
    check("hermes", "<think>Use <tool_call> tags or <tool_call></think>No.", expected);
}

#[test]
fn a_call_that_is_cut_off_is_not_repaired() {
    let xml = "<tool_call>\n<function=f>\n<parameter=";
    for (format, output, arguments) in [
        ("hermes", r#"<tool_call>{"name":"f","arguments":{"k":"v"#, r#"{"k":"v"#),
        ("qwen-xml", &format!("{xml}k>\nv\n</par"), r#"{"k":"v\n</par"#),
        ("qwen-xml", &format!("{xml}k>\nv\n</parameter>\n"), r#"{"k":"v""#),
        ("qwen-xml", &format!("{xml}n>\n12"), r#"{"n":12"#),
        ("gemma", "<|tool_call>call:f{n:12", r#"{"n":12"#),
        ("gemma", "<|tool_call>call:f{n:1,ke", r#"{"n":1,"ke"#),
        ("mistral", "[TOOL_CALLS]f[ARGS]{", "{"),
    ] {
        check(format, output, Reply::new("", "", &[("f", arguments)]).broken_off());
    }
}

#[test]
fn what_only_looked_like_a_call_is_released() {
    for (format, text) in [
        ("hermes", "a <tool_cal b <<tool_ <thin"),
        ("hermes", "a\n<tool_call>\n{\"name\": \"get_wea"),
        ("hermes", "<tool_call>f(k=1)</tool_call> b"),
        ("hermes", r#"<tool_call>{"name": "f", "arguments": "{}"}</tool_call>"#),
        ("qwen-xml", "<tool_call>\n<function=a b>\n</function>\n</tool_call>"),
        ("gemma", "<|channel>other<|tool_call>call:{}"),
        ("harmony", "<|channel|>commentary to=browser.open<|message|>{}"),
        ("mistral-list", "[1] [TOOL_CALLS][]"),
    ] {
        check(format, text, Reply::new("", text, &[]));
    }
    let (mut parser, mut reply) = (Model::new("hermes", Markers::Added).parser(), Reply::default());
    reply.push(&mut parser, "a <tool", false);
    assert_eq!(reply.text, "a ");
    reply.push(&mut parser, "s", false);
    assert_eq!(reply.text, "a <tools");
}

#[test]
fn what_follows_a_broken_call_is_kept() {
    let output = r#"<tool_call>{"name":"f","arguments":{"k":[1</tool_call>Done."#;
    check("hermes", output, Reply::new("", "Done.", &[("f", r#"{"k":[1"#)]).broken_off());
    let output = r#"<tool_call>{"name":"f","arguments":{},"why":1}"#;
    check("hermes", output, Reply::new("", r#","why":1}"#, &[("f", "{}")]));
    let output = "<tool_call><function=f><parameter=n>1</parameter><param k>";
    check("qwen-xml", output, Reply::new("", "<param k>", &[("f", r#"{"n":1"#)]).broken_off());
}

#[test]
fn deep_nesting_is_safe_and_loses_nothing() {
    let deep = ["[".repeat(50_000), "]".repeat(50_000)].concat();
    for (format, head, tail) in [
        ("hermes", r#"<tool_call>{"name":"f","arguments":{"x":"#, "}}</tool_call>"),
        ("qwen-xml", "<tool_call><function=f><parameter=x>", "</parameter></function>"),
        ("gemma", "<|tool_call>call:f{x:", "}<tool_call|>"),
    ] {
        let output = [head, &deep, tail].concat();
        let reply = Model::new(format, Markers::Added).parse_cut(&output, |_| false);
        assert!([&*reply.calls[0].arguments, &reply.text].concat().contains(&deep), "{format}");
    }
}
