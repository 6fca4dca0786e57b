use std::fs;

use serde_json::json;

use crate::support::{ConfigFile, GGUF, Served, assert_has, edited_checkpoint, outcome, text_of};

#[test]
fn the_tool_format_is_logged_and_can_be_chosen() {
    for (settings, logged) in [
        (json!({"model": GGUF, "chat_format": "chatml-function-calling"}), "generic"),
        (json!({"model": GGUF, "chat_format": "functionary-v2"}), "generic"),
        (json!({"model": GGUF, "tool_format": "qwen-xml"}), "qwen-xml"),
    ] {
        let log = ConfigFile::json(&settings).serve().whole_log();
        assert_has(&log, &format!("Tool format: {logged}"));
    }
    let refused = outcome(&["run", GGUF, "hi", "--tool-format=xml"]);
    assert_has(&refused.stderr, "give one of hermes, qwen-xml");
}

#[test]
fn a_template_with_an_unknown_format_gets_a_warning() {
    let file = ConfigFile::json(&json!({"model": GGUF, "chat_template": "own.jinja"}));
    fs::write(file.folder.path().join("own.jinja"), "{{ tools }}{{ messages }}").unwrap();
    assert_has(&Served::started(&mut file.command()).whole_log(), "in an unknown format");
}

#[test]
fn run_keeps_reasoning_out_of_the_answer() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("thinks.jinja");
    fs::write(&path, "{{ messages[0].content }}<think>").unwrap();
    let greedy = ["run", GGUF, "hi", "--temperature=0", "--max-tokens=8"];
    let ran = outcome(&[&greedy[..], &["--chat-template", text_of(&path)]].concat()).succeeds();
    assert_eq!(ran.stdout, "\n");
    let (reasoning, _) = ran.stderr.split_once("\n\nnote: the answer was cut off").unwrap();
    assert!(!reasoning.is_empty());
}

#[test]
fn a_separate_template_for_tools_decides_the_format_and_the_thinking() {
    let tool_use = "{{ tools | tojson }}{% for m in messages %}{% for c in m.tool_calls or [] %}\
        <tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}{% endfor %}<think>";
    let folder = edited_checkpoint("tokenizer_config.json", |settings| {
        settings["chat_template"] = json!({"default": "plain", "tool_use": tool_use});
    });
    let served = Served::ready(&[text_of(folder.path())]);
    assert_has(&served.chat_prompt(json!({"tools": [{"function": {"name": "f"}}]})), "[{\"type\"");
    let messages = [json!({"role": "user", "content": "hi"})];
    let request = json!({"messages": messages, "tools": [{"function": {"name": "f"}}],
        "temperature": 0, "max_tokens": 8});
    let (_, reply) = served.post("/v1/chat/completions", &request);
    assert!(reply["choices"][0]["message"]["reasoning_content"].is_string(), "{reply}");
    assert_has(&served.whole_log(), "Tool format: hermes");
}
