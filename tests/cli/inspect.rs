use std::fs;

use serde_json::{Value, json};

use crate::support::{
    ENCODER, FOLDER, GGUF, Served, assert_has, edited_checkpoint, fixture, outcome, refusal,
    text_of, tokenmill,
};

fn inspect(args: &[&str]) -> Value {
    outcome(&[&["inspect", "--json"], args].concat()).json()
}

#[track_caller]
fn assert_plans_agree(args: &[&str]) {
    let served = Served::ready(args);
    let plan = served.log.lines().find(|line| line.starts_with("Memory: ")).unwrap();
    assert_has(&outcome(&[&["inspect"], args].concat()).succeeds().stdout, plan);
}

#[track_caller]
fn assert_refusals_agree(args: &[&str]) {
    let problem = inspect(args)["memory"]["problem"].take();
    assert_has(&refusal(tokenmill(&["serve"]).args(args)), problem.as_str().unwrap());
}

#[test]
fn both_formats_have_the_facts_that_transformers_saved() {
    let read = |file| fs::read_to_string(format!("{FOLDER}/{file}")).unwrap();
    let [config, tokenizer, index] =
        ["config.json", "tokenizer_config.json", "model.safetensors.index.json"]
            .map(|file| serde_json::from_str::<Value>(&read(file)).unwrap());
    for (model, origin) in [(FOLDER, "tokenizer_config.json"), (GGUF, "tokenizer.chat_template")] {
        let facts = inspect(&[model]);
        for (key, expected) in [
            ("/architecture", &config["model_type"]),
            ("/layers", &config["num_hidden_layers"]),
            ("/hidden_size", &config["hidden_size"]),
            ("/attention_heads", &config["num_attention_heads"]),
            ("/key_value_heads", &config["num_key_value_heads"]),
            ("/trained_context", &config["max_position_embeddings"]),
            ("/parameters", &index["metadata"]["total_parameters"]),
            ("/stored_types/0/weight_type", &json!("BF16")),
            ("/tokenizer/kind", &json!("BPE")),
            ("/tokenizer/tokens", &config["vocab_size"]),
            ("/chat_template/source", &tokenizer["chat_template"]),
            ("/chat_template/origin", &json!(origin)),
            // Keys and values of 2 layers, with 2 heads of 32 halves.
            ("/memory/cache_bytes", &json!(2048 * 2 * 2 * 2 * 32 * 2)),
        ] {
            assert_eq!(facts.pointer(key), Some(expected), "{model} {key}");
        }
        let template = outcome(&["inspect", model, "--print-template"]).succeeds().stdout;
        assert_eq!(template, tokenizer["chat_template"]);
    }
    let facts = inspect(&[ENCODER]);
    assert_eq!((&facts["generates"], &facts["chat_template"]), (&json!(false), &Value::Null));
    assert_eq!(facts["tokenizer"]["kind"], "WordPiece");
    assert_eq!(inspect(&[&fixture("idefics3/hf")])["inputs"], json!(["text", "image", "video"]));
}

#[test]
fn the_cache_that_it_names_is_the_least_that_serves_and_the_plan_is_the_servers() {
    let (windowed, hybrid) = (fixture("gemma4/hf"), fixture("qwen3_5/model.gguf"));
    for flags in [
        &[FOLDER, "--quant=q4_0", "--cache-type=int8", "--draft", GGUF][..],
        &[&windowed],
        &[&hybrid, "--draft=mtp"],
    ] {
        let flags = [flags, &["--ctx=500"]].concat();
        let bytes = inspect(&flags)["memory"]["cache_bytes"].as_u64().unwrap();
        let [enough, short] = [bytes, bytes - 1].map(|bytes| format!("--cache-memory={bytes}"));
        assert_plans_agree(&[&flags[..], &[&enough]].concat());
        assert_refusals_agree(&[&flags[..], &[&short]].concat());
    }
    outcome(&["inspect", GGUF, "--ctx=2049"]).fails_with("Use --ctx 2048 or less");
}

#[test]
fn under_a_memory_limit_the_plan_and_the_refusal_are_the_servers() {
    for model in [GGUF, &fixture("idefics3/hf")] {
        assert_plans_agree(&[model, "--memory-limit=300MiB"]);
        assert_refusals_agree(&[model, "--memory-limit=100KiB"]);
    }
}

#[test]
fn the_formats_of_calls_and_thinking_are_found() {
    let template = "{{ tools | tojson }}{% for m in messages %}{% for c in m.tool_calls or [] %}\
        <tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}{% endfor %}<think>";
    let model =
        edited_checkpoint("tokenizer_config.json", |it| it["chat_template"] = template.into());
    let found = &inspect(&[text_of(model.path())])["chat_template"];
    assert_eq!(
        (&found["tool_format"], &found["thinking_end"]),
        (&json!("hermes"), &json!("</think>"))
    );
}

#[cfg(unix)]
#[test]
fn text_from_the_files_neither_commands_the_terminal_nor_forges_a_row() {
    let evil = "\u{1b}]0;x\u{7}\u{9b}2J\nNeeds nothing";
    let edited = edited_checkpoint("tokenizer_config.json", |it| it["chat_template"] = evil.into());
    let links = tempfile::tempdir().unwrap();
    let model = links.path().join(evil);
    std::os::unix::fs::symlink(edited.path(), &model).unwrap();
    let said = |flag| outcome(&["inspect", text_of(&model), flag]).succeeds().stdout;
    for text in ["--threads=1", "--json", "--print-template"].map(said) {
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
    assert!(!said("--threads=1").contains("\nNeeds nothing"));
    let facts = inspect(&[text_of(&model)]);
    assert_eq!([&facts["model"], &facts["chat_template"]["source"]], [evil; 2]);
}
