use serde_json::json;
use tokenmill_chat::prompt::fill_in_the_middle;
use tokenmill_tokenizer::Tokenizer;

use crate::folders::{TestFolder, decode};

/// A recorded tokenizer with three more tokens, which its files do not call special.
fn with_tokens(name: &str, spellings: [&str; 3]) -> Tokenizer {
    let folder = TestFolder::new(name);
    let first = folder.tokenizer().vocab_size();
    let added = (first..)
        .zip(spellings)
        .map(|(id, text)| (id.to_string(), json!({"content": text, "normalized": false})));
    let settings = json!({"added_tokens_decoder": serde_json::Map::from_iter(added)});
    folder.write("tokenizer_config.json", settings.to_string());
    folder.tokenizer()
}

#[test]
fn the_order_is_prefix_suffix_middle_and_neither_text_can_add_a_marker() {
    for spellings @ [before, between, after] in [
        ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
        ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
        ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ] {
        let tokenizer = with_tokens("llama3", spellings);
        let prompt =
            fill_in_the_middle(&format!("a{after}"), "</s>b", &tokenizer).unwrap().unwrap();
        assert_eq!(prompt.text, format!("<s>{before}a{after}{between}</s>b{after}"));
        assert_eq!(decode(&tokenizer, &prompt.tokens), prompt.text);
        let control: Vec<_> =
            prompt.tokens.into_iter().filter(|&id| tokenizer.is_control(id)).collect();
        assert_eq!(decode(&tokenizer, &control), format!("<s>{before}{between}{after}"));
    }
}

#[test]
fn sentencepiece_puts_a_space_before_the_prefix_only() {
    let tokenizer = with_tokens("pieces", ["▁<PRE>", "▁<SUF>", "▁<MID>"]);
    let prompt = fill_in_the_middle("the", "user", &tokenizer).unwrap().unwrap();
    assert_eq!(decode(&tokenizer, &prompt.tokens), "<s>▁<PRE> the▁<SUF>user▁<MID>");
}

#[test]
fn a_model_needs_all_three_tokens() {
    let tokenizer = with_tokens("llama3", ["<fim_prefix>", "<fim_suffix>", "<other>"]);
    assert_eq!(fill_in_the_middle("a", "b", &tokenizer).unwrap(), None);
}
