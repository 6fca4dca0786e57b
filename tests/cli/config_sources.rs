//! Flags, variables and files, alone and together.

use serde_json::json;

use crate::support::{ConfigFile, GGUF, Served, assert_has, refusal, tokenmill};

const TOML: &str = "version = 1\n\nmax-tokens = 3\n\n[[models]]\nmodel = 'toy.gguf'\n\
    alias = ['é', 'no']\nctx = 40\ncache_memory = '1MiB'\n";
const YAML: &str = "# A comment\nmax_tokens: 3\n\nmodels:\n  - model: toy.gguf\n    \
    alias: [é, no]\n    ctx: 40\n    seed:\n    cache_memory: 1048576\n";
const JSON: &str = "{\n\"version\": null, \"max_tokens\": \"3\",\n\n\"models\": [{\"model\": \
    \"toy.gguf\", \"alias\": [\"é\", \"no\"], \"ctx\": 40.0}]\n}\n";

#[test]
fn each_format_is_read_however_it_was_saved() {
    for (name, text) in [("a.toml", TOML), ("a.YML", YAML), ("a.json", JSON), ("a.conf", JSON)] {
        let windows = format!("\u{feff}\n{text}\n").replace('\n', "\r\n");
        let little = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        let big = Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes));
        for bytes in [text.as_bytes(), windows.as_bytes(), &little, &big] {
            let served = ConfigFile::new(name, bytes).serve();
            assert_eq!(served.models(), json!({"é": 40, "no": 40}), "{name}");
            let request = json!({"prompt": [5], "ignore_eos": true});
            assert_eq!(served.post("/v1/completions", &request).1["usage"]["completion_tokens"], 3);
        }
    }
}

#[test]
fn flags_beat_variables_which_beat_a_models_settings_which_beat_the_top() {
    let file = ConfigFile::json(&json!({"ctx": 10, "models": [
        {"model": "toy.gguf", "alias": "own", "ctx": 20},
        "toy.gguf",
    ]}));
    assert_eq!(file.serve().models(), json!({"own": 20, "toy": 10}));
    let mut command = file.command();
    let served = Served::started(command.env("TOKENMILL_CTX", ""));
    assert_eq!(served.models(), json!({"own": 20, "toy": 10}));
    let served = Served::started(command.env("TOKENMILL_CTX", "30"));
    assert_eq!(served.models(), json!({"own": 30, "toy": 30}));
    assert_eq!(Served::started(command.arg("--ctx=40")).models(), json!({"own": 40, "toy": 40}));
}

#[test]
fn a_list_or_a_switch_replaces_the_one_below() {
    let file = ConfigFile::json(&json!({"model": GGUF, "api_key": "file", "integer_usage": true}));
    let accepted = |served: Served| {
        ["file", "one", "two", "flag"]
            .map(|key| served.status_with(&format!("authorization: Bearer {key}")) == 200)
    };
    let mut command = file.command();
    assert_eq!(accepted(Served::started(&mut command)), [true, false, false, false]);
    command.env("TOKENMILL_API_KEY", "one, two");
    assert_eq!(accepted(Served::started(&mut command)), [false, true, true, false]);
    command.args(["--api-key", "flag", "--api-key", "two"]);
    assert_eq!(accepted(Served::started(&mut command)), [false, false, true, true]);

    let file = ConfigFile::json(&json!({"model": GGUF, "integer_usage": true}));
    let served = Served::started(file.command().arg("--integer-usage=false"));
    assert_eq!(served.complete(&json!({"prompt": [5]})).1, 0);
}

#[test]
fn a_model_named_outside_the_file_replaces_its_list_and_keeps_its_defaults() {
    let file = ConfigFile::json(&json!({"ctx": 10, "models": ["a.gguf", "b.gguf"]}));
    assert_eq!(Served::started(file.command().arg("toy.gguf")).models(), json!({"toy": 10}));
    let served = Served::started(file.command().env("TOKENMILL_MODEL", "toy.gguf"));
    assert_eq!(served.models(), json!({"toy": 10}));
}

#[test]
fn what_a_setting_needs_may_come_from_another_source() {
    let file = ConfigFile::json(&json!({"model": GGUF, "draft": GGUF}));
    let served = Served::started(file.command().arg("--draft-tokens=2"));
    served.complete(&json!({"prompt": [5], "ignore_eos": true}));
    assert!(served.metric("tokenmill_draft_tokens_total") > 0.0);
}

#[test]
fn paths_start_at_the_working_directory_or_at_home() {
    let beside = ConfigFile::new("a.toml", "model = 'toy.gguf'");
    let mut elsewhere = tokenmill(&["serve"]);
    elsewhere.env("TOKENMILL_CONFIG", beside.folder.path().join("a.toml"));
    assert_has(&refusal(&mut elsewhere), "cannot open `toy.gguf`");

    let file = ConfigFile::new("a.toml", "model = '~/toy.gguf'\nctx = 10");
    let home = ["HOME", "USERPROFILE"].map(|name| (name, beside.folder.path()));
    assert_eq!(Served::started(file.command().envs(home)).models(), json!({"toy": 10}));
}

#[test]
fn a_stray_variable_gets_a_warning() {
    let mut command = tokenmill(&["serve", GGUF]);
    command.envs([("TOKENMILL_API_KYE", "hunter2"), ("TOKENMILL_BIN", "x")]);
    let log = Served::started(command.env("TOKENMILL_PORT", "tcp://service:80")).whole_log();
    assert_has(&log, "TOKENMILL_API_KYE is not a setting. Did you mean TOKENMILL_API_KEY?");
    assert_has(&log, "TOKENMILL_PORT has no effect");
    assert!(!log.contains("hunter2") && !log.contains("TOKENMILL_BIN"), "{log}");
}
