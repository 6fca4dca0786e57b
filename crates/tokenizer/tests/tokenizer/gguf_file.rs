//! Writes GGUF files that hold only a tokenizer.

use serde_json::{Value, json};
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::{Tokenizer, TokenizerError};

use crate::folders::REFERENCE;

/// Loads `metadata`, whose keys lack the `tokenizer.ggml.` prefix, but for the general ones. Nulls
/// are left out.
pub fn load(metadata: &Value) -> Result<Tokenizer, TokenizerError> {
    let entries: Vec<_> =
        metadata.as_object().unwrap().iter().filter(|(_, v)| !v.is_null()).collect();
    let mut bytes = b"GGUF\x03\0\0\0\0\0\0\0\0\0\0\0".to_vec();
    bytes.extend((entries.len() as u64).to_le_bytes());
    for (key, value) in entries {
        let prefix = if key.starts_with("general.") { "" } else { "tokenizer.ggml." };
        write(&format!("{prefix}{key}").into(), &mut bytes);
        bytes.extend(type_code(value).to_le_bytes());
        write(value, &mut bytes);
    }
    let file = tempfile::Builder::new().suffix(".gguf").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Tokenizer::from_checkpoint(&Checkpoint::open(file.path()).unwrap())
}

/// The metadata of a recorded byte-level tokenizer, under the given splitting rules.
pub fn byte_level(pre: &str) -> Value {
    let source = &REFERENCE["tokenizers"]["llama3"];
    let mut tokens: Vec<_> =
        source["model"]["vocab"].as_object().unwrap().keys().cloned().collect();
    let mut types = vec![1; tokens.len()];
    let bos = tokens.len();
    for added in source["added_tokens"].as_array().unwrap() {
        tokens.push(added["content"].as_str().unwrap().into());
        types.push(if added["special"] == true { 3 } else { 4 });
    }
    let merges: Vec<[String; 2]> =
        serde_json::from_value(source["model"]["merges"].clone()).unwrap();
    let merges: Vec<_> = merges.iter().map(|pair| pair.join(" ")).collect();
    json!({
        "model": "gpt2", "pre": pre, "tokens": tokens, "token_type": types, "merges": merges,
        "bos_token_id": bos, "eos_token_id": bos + 1,
    })
}

/// A SentencePiece vocabulary in which only the bytes of "é" have byte tokens.
pub fn sentencepiece() -> Value {
    let mut tokens = vec!["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "<t>"];
    let mut types = vec![2, 3, 3, 6, 6, 4];
    tokens.extend([
        "bc", "ab", "aa", "▁a", "s>", "aaaa", "▁▁", "▁", "a", "b", "c", "<", "s", ">", "\n",
    ]);
    types.resize(tokens.len(), 1);
    let scores: Vec<_> = (0..tokens.len()).map(|index| -(index as f64)).collect();
    json!({
        "model": "llama", "tokens": tokens, "token_type": types, "scores": scores,
        "unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
    })
}

/// A WordPiece vocabulary that names its tokens as old files do, and marks none as control.
pub fn wordpiece() -> Value {
    let tokens = ["[UNK]", "[CLS]", "[SEP]", "[unused0]", "▁e", "▁E", "▁é", "▁É", "e"];
    let types = vec![1; tokens.len()];
    json!({"model": "bert", "tokens": tokens, "token_type": types, "cls_token_id": 1})
}

pub fn unigram() -> Value {
    json!({
        "model": "t5", "tokens": ["<unk>", "</s>", "▁", "a", "▁a", "[PAD5]"],
        "token_type": [2, 3, 1, 1, 1, 5], "scores": [0.0, 0.0, -1.0, -1.0, -1.0, -1e4],
        "eos_token_id": 1,
    })
}

fn type_code(value: &Value) -> u32 {
    match value {
        Value::Number(number) if number.is_f64() => 6,
        Value::Bool(_) => 7,
        Value::String(_) => 8,
        Value::Array(_) => 9,
        _ => 5,
    }
}

fn write(value: &Value, bytes: &mut Vec<u8>) {
    match value {
        Value::Bool(flag) => bytes.push(u8::from(*flag)),
        Value::String(text) => {
            bytes.extend((text.len() as u64).to_le_bytes());
            bytes.extend(text.as_bytes());
        }
        Value::Array(items) => {
            bytes.extend(items.first().map_or(8, type_code).to_le_bytes());
            bytes.extend((items.len() as u64).to_le_bytes());
            items.iter().for_each(|item| write(item, bytes));
        }
        number => match number.as_i64() {
            Some(integer) => bytes.extend((integer as i32).to_le_bytes()),
            None => bytes.extend((number.as_f64().unwrap() as f32).to_le_bytes()),
        },
    }
}
