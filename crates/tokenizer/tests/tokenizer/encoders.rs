//! WordPiece and Unigram against transformers, from the fixtures' folders and GGUF files.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::{Side, Tokenizer, TokenizerError};

use crate::folders::ids;

static RECORDED: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../reference/encoders.json")).unwrap());

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(path)
}

pub fn open(path: &Path) -> Result<Tokenizer, TokenizerError> {
    Tokenizer::from_checkpoint(&Checkpoint::open(path).unwrap())
}

pub fn read(path: &str) -> Value {
    serde_json::from_slice(&std::fs::read(fixture(path)).unwrap()).unwrap()
}

/// A fixture's folder with some keys of its files replaced. Without `tokenizer.json` it gets a
/// `vocab.txt`, as saved on Windows.
fn changed(base: &str, changes: &Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    let write = |file: &str, text: &str| std::fs::write(folder.path().join(file), text).unwrap();
    write("model.safetensors", "\x02\0\0\0\0\0\0\0{}");
    for file in ["config.json", "tokenizer_config.json", "tokenizer.json"] {
        let mut content = read(&format!("{base}/hf/{file}"));
        if changes.get(file) == Some(&Value::Null) {
            if let Some(vocabulary) = content["model"]["vocab"].as_object() {
                let lines: Vec<_> = vocabulary.keys().map(String::as_str).collect();
                write("vocab.txt", &format!("\u{FEFF}{}\r\n\r\n", lines.join("\r\n")));
            }
            continue;
        }
        let keys = changes[file].as_object().cloned().unwrap_or_default();
        content.as_object_mut().unwrap().extend(keys);
        write(file, &content.to_string());
    }
    if let Some(added) = changes.get("added_tokens.json") {
        write("added_tokens.json", &added.to_string());
    }
    folder
}

fn check(name: &str, tokenizer: &Tokenizer) {
    let results = RECORDED["results"][name].as_array().unwrap();
    for (input, expected) in RECORDED["input"]["cases"].as_array().unwrap().iter().zip(results) {
        let (first, second, add_special, limit): (String, Option<String>, _, _) =
            serde_json::from_value(input.clone()).unwrap();
        let encode = |text: String| tokenizer.encode(&text, false).unwrap();
        let framed =
            tokenizer.frame(encode(first), second.map(encode), add_special, limit).unwrap();
        assert_eq!(framed.tokens, ids(&expected[0]), "{name}: {input}");
        assert_eq!(json!(framed.second_segment), expected[1], "{name}: {input}");
    }
}

#[test]
fn folders_give_the_ids_and_types_of_transformers() {
    for (name, folder) in RECORDED["folders"].as_object().unwrap() {
        let folder = changed(folder[0].as_str().unwrap(), &folder[1]);
        let tokenizer = open(folder.path()).unwrap();
        check(name, &tokenizer);
        assert_eq!(tokenizer.truncation_side() == Side::Left, name.contains("left"));
    }
}

#[test]
fn converted_files_give_them_too() {
    for name in ["bert", "xlm-roberta"] {
        check(name, &open(&fixture(name).join("model.gguf")).unwrap());
    }
}

#[test]
fn decoding_puts_the_spaces_back() {
    for name in ["bert/hf", "bert/model.gguf", "xlm-roberta/hf", "xlm-roberta/model.gguf"] {
        let tokenizer = open(&fixture(name)).unwrap();
        let text = "hello, zqx world!";
        assert_eq!(tokenizer.decode(&tokenizer.encode(text, true).unwrap()), text, "{name}");
        assert_eq!(tokenizer.decode(&tokenizer.encode_plain(text).unwrap()), text, "{name}");
    }
}

#[test]
fn untrusted_text_may_be_unknown_but_holds_no_marker() {
    for name in ["bert/hf", "bert/model.gguf", "xlm-roberta/hf", "xlm-roberta/model.gguf"] {
        let tokenizer = open(&fixture(name)).unwrap();
        let unknown = tokenizer.named_tokens().find(|(role, _)| *role == "unk_token").unwrap().1;
        let ids = tokenizer.encode_trusting("🦙 [SEP] </s> <ｓ> <unk>", &[]).unwrap();
        assert!(ids.contains(&unknown), "{name}");
        assert!(ids.iter().all(|&id| id == unknown || !tokenizer.is_control(id)), "{name}");
    }
}

#[test]
fn what_cannot_be_framed_is_refused() {
    let tokenizer = open(&fixture("bert/hf")).unwrap();
    let frame = |second, limit| tokenizer.frame(vec![9], second, true, Some(limit));
    assert!(matches!(frame(None, 2), Err(TokenizerError::NoRoom { limit: 2, special: 2 })));
    assert!(matches!(frame(Some(vec![9]), 3), Err(TokenizerError::NoRoom { special: 3, .. })));
    assert_eq!(frame(None, 3).unwrap().tokens.len(), 3);

    let mut json = read("bert/hf/tokenizer.json");
    json["post_processor"]["pair"].as_array_mut().unwrap().swap(1, 3);
    let reversed = Tokenizer::from_json(&json.to_string()).unwrap();
    let framed = reversed.frame(vec![9], Some(vec![9]), true, None);
    assert!(matches!(framed, Err(TokenizerError::NoPairLayout)));
}

#[test]
fn damaged_settings_are_named() {
    for (word_list, settings, expected) in [
        (false, json!({"truncation_side": "middle"}), "truncation_side"),
        (false, json!({"cls_token": null}), "cls_token"),
        (true, json!({"unk_token": "<unk>"}), "vocab.txt"),
        (true, json!({"tokenizer_class": "BertJapaneseTokenizer"}), "tokenizer.json"),
    ] {
        let tokenizer = if word_list { Value::Null } else { json!({}) };
        let changes = json!({"tokenizer_config.json": settings, "tokenizer.json": tokenizer});
        let error = open(changed("bert", &changes).path()).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
