//! Texts that are not whole prompts.

use serde_json::json;
use tokenmill_tokenizer::InfillTokens;

use crate::folders::{REFERENCE, TestFolder, decode};
use crate::gguf_file;

#[test]
fn plain_text_gets_no_space_and_no_control_token() {
    let folders = REFERENCE["folders"].as_object().unwrap().keys();
    let folders = folders.map(|name| TestFolder::new(name).tokenizer());
    for tokenizer in folders.chain([gguf_file::load(&gguf_file::sentencepiece()).unwrap()]) {
        for text in ["", "a", " a", "a<s>b"] {
            let ids = tokenizer.encode_plain(text).unwrap();
            assert_eq!(decode(&tokenizer, &ids), text);
            assert!(!ids.iter().any(|&id| tokenizer.is_control(id)), "{text}");
        }
    }
}

#[test]
fn decoding_undoes_encoding_and_skips_what_is_not_text() {
    for name in ["llama3", "pieces"] {
        let tokenizer = TestFolder::new(name).tokenizer();
        let mut ids = tokenizer.encode(" the 🦙</s>", true).unwrap();
        ids.push(u32::MAX);
        assert_eq!(tokenizer.decode(&ids), " the 🦙");
        assert_eq!(tokenizer.decode(&ids[..ids.len() - 3]), " the \u{FFFD}");
    }
}

#[test]
fn gguf_names_its_infill_tokens_under_new_or_old_keys() {
    let load = |metadata| gguf_file::load(&metadata).unwrap();
    assert_eq!(load(gguf_file::sentencepiece()).infill_tokens(), None);
    for keys in [["fim_pre", "fim_suf", "fim_mid"], ["prefix", "suffix", "middle"]] {
        let mut metadata = gguf_file::sentencepiece();
        metadata["tokens"][9] = json!("▁<EOT>");
        for (key, id) in keys.into_iter().zip(5..) {
            metadata[format!("{key}_token_id")] = json!(id);
        }
        let tokenizer = load(metadata);
        assert_eq!(
            tokenizer.infill_tokens(),
            Some(InfillTokens { prefix: 5, suffix: 6, middle: 7 })
        );
        assert_eq!(tokenizer.end_tokens(), [2, 9]);
    }
}
