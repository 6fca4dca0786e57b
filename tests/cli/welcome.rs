//! The request that `serve` prints, pasted into real shells.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{
    ConfigFile, ENCODER, GGUF, Outcome, REWARD, Served, assert_has, edited_checkpoint, edited_copy,
    fixture, is_installed, text_of,
};

const KEY: &str = "sk-8675309";

fn paste(shell: &str, request: &str) -> Value {
    let mut command = Command::new(shell);
    command.args(["-c", request]).env("KEY", KEY).env("no_proxy", "*");
    Outcome::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).json()
}

fn request_of(served: &mut Served) -> String {
    served.wait_for("curl ").lines().last().unwrap().into()
}

#[test]
fn the_request_suits_each_kind_of_model() {
    if !is_installed("curl") {
        return;
    }
    let no_template = |settings: &mut Value| settings["chat_template"] = Value::Null;
    let base = edited_checkpoint("tokenizer_config.json", no_template);
    let judge = edited_copy(REWARD, "tokenizer_config.json", no_template);
    for (model, result) in [
        (GGUF, "/choices/0/message"),
        (text_of(base.path()), "/choices/0/text"),
        (ENCODER, "/data/0/embedding"),
        (&fixture("bert-classifier/hf"), "/results/1/relevance_score"),
        (REWARD, "/data/0/score"),
        (text_of(judge.path()), "/data/0/score"),
    ] {
        let mut served = Served::ready(&[model]);
        let reply = paste("sh", &request_of(&mut served));
        assert!(reply.pointer(result).is_some(), "{model}: {reply}");
        assert_has(&served.log, &format!("Open http://{}/ in a browser", served.address));
    }
}

#[test]
fn the_request_works_with_tls_a_key_a_limit_and_an_odd_name() {
    let name = "it's \"$HOME\" `id` \\\\ \\' é!\u{1b}[2J\u{9b}\n*";
    let file = ConfigFile::json(&json!({
        "models": [{"model": GGUF, "alias": name}, GGUF],
        "api_key": KEY, "tls_cert": "pem", "tls_key": "pem", "max_tokens_limit": 3,
    }));
    let pair = rcgen::generate_simple_self_signed(["llm.example".into()]).unwrap();
    let pem = pair.cert.pem() + &pair.signing_key.serialize_pem();
    fs::write(file.folder.path().join("pem"), pem).unwrap();
    let mut served = file.serve();
    let request = request_of(&mut served);
    for shell in ["sh", "bash", "zsh", "fish"] {
        if is_installed(shell) && is_installed("curl") {
            assert_eq!(paste(shell, &request)["model"], name, "{shell}");
        }
    }
    let log = served.whole_log();
    assert!(!log.contains(KEY) && !log.contains(['\u{1b}', '\u{9b}']), "{log}");
}

#[test]
fn a_json_log_holds_the_request_as_json() {
    let mut served = Served::ready(&[GGUF, "--log-format=json"]);
    let line: Value = serde_json::from_str(&request_of(&mut served)).unwrap();
    assert_has(line["message"].as_str().unwrap(), "/v1/chat/completions");
    assert!(served.log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}
