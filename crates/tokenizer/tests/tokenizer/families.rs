//! What sets each family's vocabulary apart.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use tokenmill_tokenizer::Tokenizer;

use crate::folders::{REFERENCE, TestFolder, decode, ids};
use crate::gguf_file::{byte_level, load, sentencepiece};

const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const PIECE_MODEL: &[u8] = include_bytes!("../reference/pieces.model");

fn with_tokens(mut metadata: Value, kind: i32, tokens: &[&str]) -> Value {
    for &token in tokens {
        for (key, value) in [("tokens", json!(token)), ("token_type", json!(kind))] {
            metadata[key].as_array_mut().unwrap().push(value);
        }
        if let Some(Value::Array(scores)) = metadata.get_mut("scores") {
            scores.push(json!(-1000.0));
        }
    }
    metadata
}

fn spelled(tokenizer: &Tokenizer, ids: &[u32]) -> Vec<String> {
    ids.iter().map(|&id| decode(tokenizer, &[id])).collect()
}

fn pieces(tokenizer: &Tokenizer, text: &str) -> String {
    spelled(tokenizer, &tokenizer.encode(text, false).unwrap()).join("·")
}

/// A vocabulary in which any run of the text's bytes merges into one token, so words show.
fn words(pre: &str, nfc: Option<bool>, text: &str) -> String {
    let letter = |byte: u8| match byte {
        0..=0x20 => char::from_u32(0x100 + u32::from(byte)).unwrap(),
        0x7f..=0xa0 => char::from_u32(0xa2 + u32::from(byte)).unwrap(),
        _ => char::from(byte),
    };
    let letters: Vec<_> = format!("{text}é").bytes().map(letter).collect();
    let runs = (1..=12).flat_map(|len| letters.windows(len));
    let tokens: BTreeSet<String> = runs.map(String::from_iter).collect();
    let merges = tokens.iter().flat_map(|token| {
        token.char_indices().skip(1).map(|(at, _)| format!("{} {}", &token[..at], &token[at..]))
    });
    let (merges, types) = (Vec::from_iter(merges), vec![1; tokens.len()]);
    let metadata = json!({
        "model": "gpt2", "pre": pre, "tokens": tokens, "token_type": types, "merges": merges,
        "normalizer.nfc": nfc,
    });
    pieces(&load(&metadata).unwrap(), text)
}

#[test]
fn each_pattern_splits_its_own_way() {
    for (pre, expected) in [
        ("llama-bpe", "myCat·'s· ·123·4·!\n·/x·\u{301}y"),
        ("dbrx", "myCat·'s· ·123·4·!\n·/x·\u{301}y"),
        ("qwen2", "myCat·'s· ·1·2·3·4·!\n·/x·\u{301}y"),
        ("qwen35", "myCat·'s· ·1·2·3·4·!\n·/x\u{301}y"),
        ("tekken", "my·Cat·'s· ·1·2·3·4·!\n/·x\u{301}y"),
        ("gpt-4o", "my·Cat's· ·123·4·!\n/·x\u{301}y"),
    ] {
        assert_eq!(words(pre, None, &expected.replace('·', "")), expected, "{pre}");
        for nfc in [None, Some(true), Some(false)] {
            let is_composed = words(pre, nfc, "e\u{301}") == "é";
            assert_eq!(is_composed, nfc.unwrap_or(pre == "qwen2"), "{pre}");
        }
    }
}

#[test]
fn each_family_ends_its_replies_with_its_own_tokens() {
    let harmony = ["<|return|>", "<|call|>", "<|end|>", "<|start|>"];
    for (kind, markers, ends) in [
        (CONTROL, &harmony[..], 2),
        (CONTROL, &["<|end|>", "<|user|>"], 1),
        (CONTROL, &["<eos>", "<turn|>", "<|turn>"], 2),
        (USER_DEFINED, &["<|tool_response>", "<tool_call|>"], 1),
        (USER_DEFINED, &["<end_of_turn>", "<start_of_turn>"], 1),
    ] {
        let tokenizer = load(&with_tokens(sentencepiece(), kind, markers)).unwrap();
        let expected = [&["</s>"], &markers[..ends]].concat();
        assert_eq!(spelled(&tokenizer, tokenizer.end_tokens()), expected);
    }
}

#[test]
fn gemma_4_merges_by_its_list_and_keeps_its_markers_from_messages() {
    let mut metadata = with_tokens(sentencepiece(), USER_DEFINED, &["<|tool_call>", "<|\"|>"]);
    metadata["model"] = json!("gemma4");
    // By their scores, "bc" would come first.
    metadata["merges"] = json!(["a b", "b c", "▁ ▁"]);
    let tokenizer = load(&metadata).unwrap();
    assert_eq!(pieces(&tokenizer, "abc  <|tool_call>bc<t>"), "ab·c·  ·<|tool_call>·bc·<t>");
    assert_eq!(tokenizer.encode("é", true).unwrap(), [1, 3, 4]);
    for marker in ["<|tool_call>", "<|\"|>"] {
        let [id] = tokenizer.encode(marker, false).unwrap()[..] else { panic!("{marker}") };
        assert!(tokenizer.is_control(id) && !tokenizer.encode_plain(marker).unwrap().contains(&id));
    }
}

#[test]
fn qwen_markers_stay_text_and_tokens_with_a_role_do_not() {
    let mut metadata = with_tokens(byte_level("qwen35"), USER_DEFINED, &["<tool_call>", "<first>"]);
    let last = metadata["tokens"].as_array().unwrap().len() as u32 - 1;
    metadata["cls_token_id"] = json!(last);
    let tokenizer = load(&metadata).unwrap();
    assert_eq!(tokenizer.encode_plain("<tool_call>").unwrap(), [last - 1]);
    assert!(!tokenizer.is_control(last - 1) && tokenizer.is_control(last));
}

#[test]
fn spaces_beside_markers_are_as_in_each_original() {
    let with = |markers, key: &str, value: Value| {
        let mut metadata = with_tokens(sentencepiece(), CONTROL, markers);
        metadata[key] = value;
        load(&metadata).unwrap()
    };
    let phi = with(&["<|user|>"], "general.architecture", json!("phi3"));
    assert_eq!(pieces(&phi, "<s>\n<|user|>\na"), "<s>· ·\n·<|user|>· a");
    let mistral = with(&["[INST]"], "general.architecture", json!("llama"));
    assert_eq!(pieces(&mistral, "a[INST] a[INST]a"), " a·[INST]· a·[INST]·a");

    // Gemma 3's converter writes runs of spaces plainly.
    let mut metadata = with_tokens(sentencepiece(), USER_DEFINED, &["   "]);
    metadata["add_space_prefix"] = json!(false);
    assert_eq!(pieces(&load(&metadata).unwrap(), "a    a</s>a"), "a·   · a·</s>·a");
}

#[test]
fn phi_4_keeps_its_own_pattern_although_it_names_the_class_of_gpt_2() {
    let folder = TestFolder::new("llama3");
    folder.write("config.json", r#"{"model_type": "phi3"}"#);
    folder.write("tokenizer_config.json", r#"{"tokenizer_class": "GPT2Tokenizer"}"#);
    let case = &REFERENCE["folders"]["llama3"]["cases"][3];
    let found = folder.tokenizer().encode(case["text"].as_str().unwrap(), false).unwrap();
    assert_eq!(found, ids(&case["ids"]));
}

fn folder_with(model: &[u8], files: &Value) -> Result<Tokenizer, String> {
    let folder = tempfile::TempDir::new().unwrap();
    let write = |name: &str, content: &[u8]| fs::write(folder.path().join(name), content).unwrap();
    write("model.safetensors", b"\x02\0\0\0\0\0\0\0{}");
    write("tokenizer.model", model);
    files.as_object().unwrap().iter().for_each(|(name, it)| write(name, it.to_string().as_bytes()));
    let checkpoint = tokenmill_formats::Checkpoint::open(folder.path()).unwrap();
    Tokenizer::from_checkpoint(&checkpoint).map_err(|error| error.to_string())
}

#[test]
fn a_folder_with_only_the_sentencepiece_file_gives_the_ids_of_transformers() {
    let reference: Value = serde_json::from_str(include_str!("../reference/pieces.json")).unwrap();
    for (name, folder) in reference.as_object().unwrap() {
        let tokenizer = folder_with(PIECE_MODEL, &folder["files"]).unwrap();
        for (text, expected) in folder["cases"].as_object().unwrap() {
            assert_eq!(tokenizer.encode(text, true).unwrap(), ids(expected), "{name}: {text:?}");
        }
        assert_eq!(tokenizer.decode(&tokenizer.encode("the 🦙", true).unwrap()), "the 🦙");
    }
}

#[test]
fn a_sentencepiece_file_that_is_cut_short_is_refused() {
    for len in (0..PIECE_MODEL.len()).rev().step_by(37) {
        let error = folder_with(&PIECE_MODEL[..len], &json!({"config.json": {}})).err().unwrap();
        assert!(error.contains("tokenizer.model"), "{len}: {error}");
    }
}
