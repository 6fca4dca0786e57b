//! Inputs on which a backtracking regex or a quadratic loop would fail or never finish.

use tokenmill_tokenizer::{MAX_TEXT_BYTES, Tokenizer, TokenizerError};

use crate::encoders::{fixture, open};
use crate::folders::TestFolder;
use crate::gguf_file::{byte_level, load, sentencepiece};

/// A run of one character has to give the same tokens as its 64-byte blocks do.
fn check_megabyte_runs(tokenizer: &Tokenizer) {
    for character in ["a", " ", "\n"] {
        let block = tokenizer.encode(&character.repeat(64), false).unwrap();
        let ids = tokenizer.encode(&character.repeat(1 << 20), false).unwrap();
        assert!(ids == block.repeat(1 << 14), "{character:?}");
    }
}

#[test]
fn megabyte_runs_from_a_folder() {
    check_megabyte_runs(&TestFolder::new("gpt2 class").tokenizer());
}

#[test]
fn megabyte_runs_with_the_pattern_that_backtracks_most() {
    check_megabyte_runs(&load(&byte_level("tekken")).unwrap());
}

#[test]
fn megabyte_runs_with_sentencepiece() {
    let mut metadata = sentencepiece();
    metadata["add_space_prefix"] = false.into();
    check_megabyte_runs(&load(&metadata).unwrap());
}

#[test]
fn many_tokens_that_strip_spaces() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let pair = tokenizer.encode("<|end|><|user|>", false).unwrap();
    let ids = tokenizer.encode(&" <|end|><|user|> ".repeat(50_000), false).unwrap();
    assert!(ids == pair.repeat(50_000));
}

#[test]
fn a_text_over_the_limit_is_refused_and_a_hopeless_one_is_known_early() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let text = "a".repeat(MAX_TEXT_BYTES + 1);
    assert!(matches!(tokenizer.encode(&text, true), Err(TokenizerError::TextTooLong { .. })));
    assert!(tokenizer.min_tokens(&text) > MAX_TEXT_BYTES / 16);
}

#[test]
fn megabyte_runs_with_wordpiece_and_unigram() {
    for name in ["bert/hf", "xlm-roberta/hf"] {
        let tokenizer = open(&fixture(name)).unwrap();
        let count = |text: &str| {
            let text = text.repeat((1 << 20) / text.len());
            let ids = tokenizer.encode(&text, false).unwrap();
            assert!(tokenizer.min_tokens(&text) <= ids.len());
            ids.len()
        };
        assert_eq!([count(" "), count("\n")], [0, 0]);
        // One unknown word, or a piece for each letter.
        assert_eq!(count("q"), if name == "bert/hf" { 1 } else { 1 << 20 });
        assert_eq!(tokenizer.min_tokens(&"the ".repeat(1000)), 999);
    }
}

#[test]
fn a_run_without_words_is_limited_since_it_is_held_whole() {
    let tokenizer = TestFolder::new("llama3").tokenizer();
    let error = tokenizer.encode(&format!("One {} two", "a".repeat(2 << 20)), true).unwrap_err();
    assert!(error.to_string().contains("cannot be divided into words"), "{error}");
}
