use serde_json::{Value, json};
use tokenmill_tokenizer::Tokenizer;

use crate::folders::{REFERENCE, TestFolder, decode, ids};

#[test]
fn ids_are_those_of_transformers() {
    for (name, folder) in REFERENCE["folders"].as_object().unwrap() {
        let tokenizer = TestFolder::new(name).tokenizer();
        for case in folder["cases"].as_array().unwrap() {
            let text = case["text"].as_str().unwrap();
            assert_eq!(
                tokenizer.encode(text, false).unwrap(),
                ids(&case["ids"]),
                "{name}: {text:?}"
            );
            // Transformers doubles a BOS that the text already has.
            let expected = if text.starts_with("<s>") { "ids" } else { "with_special" };
            assert_eq!(
                tokenizer.encode(text, true).unwrap(),
                ids(&case[expected]),
                "{name}: {text:?}"
            );
        }
    }
}

#[test]
fn the_leading_space_is_dropped_where_transformers_drops_it() {
    for (name, folder) in REFERENCE["folders"].as_object().unwrap() {
        let tokenizer = TestFolder::new(name).tokenizer();
        let text = decode(&tokenizer, &tokenizer.encode(" the", false).unwrap());
        let dropped = usize::from(tokenizer.strips_leading_space());
        assert_eq!(text[dropped..], folder["space_the"], "{name}");
    }
}

#[test]
fn token_bytes_give_back_every_byte() {
    let text: String = ('\0'..='\u{7FF}').chain("日🦙<think></s>".chars()).collect();
    for name in ["llama3", "llama class without space"] {
        let tokenizer = TestFolder::new(name).tokenizer();
        assert_eq!(decode(&tokenizer, &tokenizer.encode(&text, false).unwrap()), text);
        assert_eq!(tokenizer.token_bytes(tokenizer.vocab_size() as u32), b"");
        assert!(!tokenizer.is_control(u32::MAX));
    }
}

#[test]
fn only_special_tokens_are_control_tokens() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let ids = tokenizer.encode("<s></s><think>a", false).unwrap();
    let control: Vec<_> = ids.iter().map(|&id| tokenizer.is_control(id)).collect();
    assert_eq!(control, [true, true, false, false]);
    assert_eq!((tokenizer.bos(), tokenizer.eos()), (Some(ids[0]), Some(ids[1])));
}

#[test]
fn end_tokens_come_from_the_generation_config_before_the_model_config() {
    let folder = TestFolder::new("llama3");
    let eos = folder.tokenizer().eos().unwrap();
    assert_eq!(folder.tokenizer().end_tokens(), [eos]);
    folder.write("config.json", r#"{"text_config": {"eos_token_id": 4}}"#);
    assert_eq!(folder.tokenizer().end_tokens(), [4, eos]);
    folder.write("config.json", r#"{"eos_token_id": 5}"#);
    assert_eq!(folder.tokenizer().end_tokens(), [5, eos]);
    folder.write("generation_config.json", json!({"eos_token_id": [eos, 7, 6]}).to_string());
    assert_eq!(folder.tokenizer().end_tokens(), [6, 7, eos]);
}

#[test]
fn a_byte_order_mark_is_ignored() {
    let json = format!("\u{FEFF}{:#}\r\n", REFERENCE["tokenizers"]["llama3"]);
    let tokenizer = Tokenizer::from_json(&json).unwrap();
    assert_eq!(decode(&tokenizer, &tokenizer.encode("the", true).unwrap()), "<s>the");
}

#[test]
fn damaged_files_are_named() {
    let changed = |pointer: &str, value: Value| {
        let mut tokenizer = REFERENCE["tokenizers"]["llama3"].clone();
        *tokenizer.pointer_mut(pointer).unwrap() = value;
        tokenizer.to_string()
    };
    let cases = [
        ("tokenizer.json", "{".to_owned()),
        ("tokenizer.json", changed("/model/vocab/a", json!(4_000_000_000_u32))),
        ("tokenizer.json", changed("/model/merges/0", json!(["aaaaaaaa", "Ġassistant"]))),
        ("tokenizer.json", changed("/post_processor/special_tokens", json!({}))),
        ("tokenizer.json", changed("/post_processor/special_tokens/<s>/ids/0", json!(9999))),
        ("tokenizer_config.json", "[]".into()),
        ("tokenizer_config.json", r#"{"added_tokens_decoder": {"1": {}}}"#.into()),
        ("generation_config.json", r#"{"eos_token_id": [-1]}"#.into()),
    ];
    for (file, content) in cases {
        let folder = TestFolder::new("llama3");
        folder.write(file, content);
        let error = Tokenizer::from_checkpoint(&folder.checkpoint()).err().unwrap().to_string();
        assert!(error.contains(file), "{error}");
    }
}
