//! Where calls may stand, and what may follow them.

use serde_json::json;

use crate::model::{END, KINDS, Markers, Request, allowed};

const CALL: &str = "<tool_call>\n{\"name\": \"get\", \"arguments\": {\"n\": 12}}\n</tool_call>";

#[test]
fn each_format_takes_its_own_calls_and_no_bad_argument() {
    let hermes = format!("Let me see.\n{CALL}\n{}", CALL.replace("get", "get_x"));
    let replies = [
        ("hermes", hermes.as_str()),
        ("generic", hermes.as_str()),
        (
            "qwen-xml",
            "Hi\n\n<tool_call>\n<function=get>\n<parameter=n>\n12\n</parameter>\n</function>\n</tool_call>",
        ),
        ("gemma", "<|tool_call>call:get{n:12}<tool_call|><|tool_call>call:get_x{n:1}<tool_call|>"),
        (
            "harmony",
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary \
            to=functions.get <|constrain|>json<|message|>{\"n\":12}<|call|>",
        ),
        ("harmony", " to=functions.get_x<|channel|>commentary json<|message|>{\"n\": 12}<|call|>"),
        (
            "mistral-list",
            "[TOOL_CALLS][{\"name\": \"get\", \"arguments\": {\"n\": 1}}, \
            {\"name\": \"get\", \"arguments\": {\"n\": 12}, \"id\": \"abcdefghi\"}]",
        ),
        (
            "mistral",
            "[THINK]Hm[/THINK]So[TOOL_CALLS]get[ARGS]{\"n\": 1}[TOOL_CALLS]get_x[ARGS]{\"n\": 12}",
        ),
        ("mistral-ids", "[TOOL_CALLS]get[CALL_ID]abcdefghi[ARGS]{\"n\": 12}"),
        ("llama", "{\"name\": \"get\", \"parameters\": {\"n\": 12}}"),
        ("llama", " {\"name\":\"get_x\",\"parameters\":{\"n\":12}}"),
        (
            "llama",
            "<|python_tag|>{\"type\": \"function\", \"name\": \"get\", \"parameters\": {\"n\": 12}}",
        ),
    ];
    for (format, reply) in replies {
        for markers in KINDS {
            Request::new(format, markers).check(&[reply], &[&reply.replace("12", "true")]);
        }
    }
}

#[test]
fn free_text_bans_nothing_and_a_plain_request_needs_no_constraint() {
    for markers in KINDS {
        let request = Request::new("hermes", markers);
        let mut constraint = request.build();
        for text in
            ["", "<think>", "a <b> é", "</think>", "<|pad|>", "<tool_calls> <think>", END, "more"]
        {
            assert!(request.feed(&mut *constraint, text));
            assert_eq!(allowed(&mut *constraint).len(), request.compiler.vocab_size(), "{text:?}");
        }
        assert!(request.without_tools().try_build().unwrap().is_none());
    }
}

#[test]
fn a_token_that_runs_past_the_marker_must_fit_the_call() {
    let request = Request::new("hermes", Markers::Spelled);
    let mut constraint = request.build();
    assert!(request.feed(&mut *constraint, "So <tool_call"));
    let options = allowed(&mut *constraint);
    let fits =
        [">", ">\n", "x", ">x", ">\n\n"].map(|text| options.contains(&request.tokens(text)[0]));
    assert_eq!(fits, [true, true, true, false, false]);
}

#[test]
fn the_choice_and_the_number_of_calls_are_enforced() {
    let (other, two) = (CALL.replace("get", "get_x"), format!("{CALL}\n{CALL}"));
    for markers in KINDS {
        let auto = Request::new("hermes", markers);
        auto.check(&["", "Hi", CALL, &two], &[&CALL.replace("get", "put"), &format!("{CALL} So")]);
        Request { parallel: false, ..auto.clone() }.check(&[CALL], &[&two]);
        Request { required: true, ..auto.clone() }.check(&[CALL, &other], &["", "Hi", "\n\n\n"]);
        Request { callable: vec![1], ..auto.clone() }.check(&["Hi", &other], &[CALL]);
        Request { callable: vec![], ..auto }.check(&["Hi <tool_call"], &["Hi <tool_call>"]);
    }
}

#[test]
fn unmarked_json_is_text_unless_it_calls_a_tool() {
    let call = r#"{"name": "get", "parameters": {"n": 1}}"#;
    let auto = Request::new("llama", Markers::Control);
    let texts = [
        r#"{"name": "Ann"}"#,
        r#"{"name": "get", "age": 3}"#,
        r#"So {"name": "get", "parameters": 1}"#,
    ];
    auto.check(&texts, &[&call.repeat(2)]);
    Request { callable: vec![1], ..auto }.check(&texts, &[call]);
}

#[test]
fn only_end_tokens_follow_the_end_of_a_call() {
    let request = Request { parallel: false, ..Request::new("hermes", Markers::Added) };
    let mut constraint = request.build();
    for text in [CALL, END, END] {
        assert!(request.feed(&mut *constraint, text));
        assert_eq!(allowed(&mut *constraint), request.tokens(END));
    }
}

#[test]
fn an_end_marker_that_is_an_ordinary_token_cannot_cut_a_call_short() {
    let parameters = json!({"properties": {"s": {"type": "string"}}, "required": ["s"]});
    let request = Request::new("gemma", Markers::Added).with_tool(parameters, true);
    let (mut constraint, end) = (request.build(), request.tokens("<|tool_response>")[0]);
    assert!(request.feed(&mut *constraint, "<|tool_call>call:get{s:<|\"|>a"));
    assert!(!allowed(&mut *constraint).contains(&end));
    assert!(request.feed(&mut *constraint, "<|tool_response><|\"|>}<tool_call|>"));
    assert!(allowed(&mut *constraint).contains(&end));
}
