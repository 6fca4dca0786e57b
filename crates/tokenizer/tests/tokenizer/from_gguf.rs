use std::path::Path;

use serde_json::{Value, json};
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

use crate::folders::{REFERENCE, decode, ids};
use crate::gguf_file::{byte_level, load, sentencepiece, unigram, wordpiece};

fn with(mut metadata: Value, key: &str, value: Value) -> Value {
    metadata[key] = value;
    metadata
}

fn pieces(tokenizer: &Tokenizer, ids: &[u32]) -> String {
    ids.iter().map(|&id| decode(tokenizer, &[id])).collect::<Vec<_>>().join("|")
}

#[test]
fn byte_level_ids_are_those_of_transformers_on_the_folder() {
    for (pre, folder) in [("llama-bpe", "llama3"), ("smollm", "gpt2 class"), ("refact", "digits")] {
        let tokenizer = load(&byte_level(pre)).unwrap();
        for case in REFERENCE["folders"][folder]["cases"].as_array().unwrap() {
            let text = case["text"].as_str().unwrap();
            // GGUF has no place for the flags that make these tokens strip spaces.
            if !text.contains("<|") {
                assert_eq!(
                    tokenizer.encode(text, false).unwrap(),
                    ids(&case["ids"]),
                    "{pre}: {text:?}"
                );
            }
        }
    }
}

#[test]
fn a_converted_model_agrees_with_its_folder() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/llama");
    let [folder, file] = ["hf", "model.gguf"].map(|name| {
        Tokenizer::from_checkpoint(&Checkpoint::open(&fixture.join(name)).unwrap()).unwrap()
    });
    let text = "<|im_start|>user\nThe café's 12 llamas 🦙\n\n  ran.<|im_end|>";
    assert_eq!(file.encode(text, true).unwrap(), folder.encode(text, true).unwrap());
    assert_eq!(
        (file.vocab_size(), file.bos(), file.eos()),
        (folder.vocab_size(), Some(1), Some(2))
    );
    for id in 0..file.vocab_size() as u32 {
        assert_eq!(file.token_bytes(id), folder.token_bytes(id));
        assert_eq!(file.is_control(id), folder.is_control(id));
    }
    assert_eq!(file.end_tokens(), [0, 2]);
}

#[test]
fn bos_is_added_as_the_file_says_or_else_as_its_family_does() {
    for (pre, flag, expected) in [
        ("llama-bpe", Value::Null, "<s>a"),
        ("llama-bpe", json!(false), "a"),
        ("smollm", Value::Null, "a"),
        ("smollm", json!(true), "<s>a"),
    ] {
        let tokenizer = load(&with(byte_level(pre), "add_bos_token", flag)).unwrap();
        assert_eq!(decode(&tokenizer, &tokenizer.encode("a", true).unwrap()), expected);
        assert_eq!(decode(&tokenizer, &tokenizer.encode("<s>a", true).unwrap()), "<s>a");
    }
}

#[test]
fn sentencepiece_merges_by_score_and_then_from_the_left() {
    let tokenizer = load(&sentencepiece()).unwrap();
    for (text, expected) in [
        ("", "<s>"),
        ("abc", "<s>| a|bc"),
        ("caaa", "<s>| |c|aa|a"),
        (" b</s>b<t>", "<s>|  |b|</s>| |b|<t>"),
        ("z", "<s>| |<unk>"),
    ] {
        assert_eq!(pieces(&tokenizer, &tokenizer.encode(text, true).unwrap()), expected);
    }
    assert_eq!(tokenizer.encode("é", false).unwrap()[1..], [3, 4]);
    assert_eq!(pieces(&tokenizer, &tokenizer.encode_trusting("<s>", &[]).unwrap()), " |<|s>");
    assert!(tokenizer.strips_leading_space());

    let tokenizer = load(&with(sentencepiece(), "add_space_prefix", json!(false))).unwrap();
    assert_eq!(pieces(&tokenizer, &tokenizer.encode("abc", false).unwrap()), "a|bc");
    assert!(!tokenizer.strips_leading_space());
}

#[test]
fn wordpiece_follows_the_normalizer_keys() {
    for (lowercase, strip_accents, expected) in [
        (None, None, 4),
        (Some(false), Some(true), 5),
        (Some(true), Some(false), 6),
        (Some(false), None, 7),
    ] {
        let metadata = with(wordpiece(), "normalizer.lowercase", json!(lowercase));
        let tokenizer =
            load(&with(metadata, "normalizer.strip_accents", json!(strip_accents))).unwrap();
        assert_eq!(tokenizer.encode("Ée [SEP]z", true).unwrap(), [1, expected, 8, 2, 0, 2]);
        assert_eq!(tokenizer.decode(&[1, 4, 8, 3, 2]), "ee [unused0]");
    }
}

#[test]
fn unigram_follows_the_keys_about_spaces() {
    for (adds, removes, expected) in [
        (true, true, " a| a|</s>"),
        (false, true, "a| a|</s>"),
        (true, false, " a| | a| |</s>"),
        (false, false, "a| | a| |</s>"),
    ] {
        let metadata = with(unigram(), "add_space_prefix", json!(adds));
        let tokenizer = load(&with(metadata, "remove_extra_whitespaces", json!(removes))).unwrap();
        assert_eq!(pieces(&tokenizer, &tokenizer.encode("a  a ", true).unwrap()), expected);
        assert_eq!(tokenizer.encode("[PAD5]", false).unwrap().last(), Some(&0));
    }
}

#[test]
fn unknown_kinds_are_refused_with_the_list_of_known_ones() {
    let error = load(&byte_level("novel")).err().unwrap().to_string();
    assert!(error.contains("\"novel\"") && error.contains("smollm, starcoder, tekken"), "{error}");
    let error = load(&with(sentencepiece(), "model", json!("rwkv"))).err().unwrap().to_string();
    assert!(error.contains("\"rwkv\"") && error.contains("gpt2, llama"), "{error}");
}

#[test]
fn damaged_metadata_is_named() {
    let bytes = || byte_level("smollm");
    let without_bos = with(bytes(), "bos_token_id", Value::Null);
    let count = sentencepiece()["tokens"].as_array().unwrap().len();
    for (metadata, key, value) in [
        (bytes(), "model", Value::Null),
        (bytes(), "pre", Value::Null),
        (bytes(), "pre", json!(3)),
        (bytes(), "tokens", json!([])),
        (bytes(), "tokens", json!([1, 2])),
        (bytes(), "token_type", json!([1])),
        (bytes(), "merges", Value::Null),
        (bytes(), "merges", json!(["ab"])),
        (bytes(), "merges", json!(["q q"])),
        (bytes(), "merges", json!(["<|assistant|> <|assistant|>"])),
        (bytes(), "eos_token_id", json!(99_999_999)),
        (without_bos, "add_bos_token", json!(true)),
        (sentencepiece(), "scores", json!([0.5])),
        (unigram(), "scores", Value::Null),
        (unigram(), "precompiled_charsmap", json!([255, 255, 255, 255, 0])),
        (unigram(), "precompiled_charsmap", json!([0, 0, 0, 0])),
        (wordpiece(), "cls_token_id", json!(99)),
        (sentencepiece(), "token_type", json!(vec![9; count])),
    ] {
        let error = load(&with(metadata, key, value)).err().unwrap().to_string();
        assert!(error.contains(&format!("tokenizer.ggml.{key}")), "{key}: {error}");
    }
}
