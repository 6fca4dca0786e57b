//! llama.cpp's vocabulary files and their expected ids, read from where they lie.

use std::path::PathBuf;
use std::{env, fs};

use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

const NAMES: [&str; 12] = [
    "llama-spm",
    "llama-bpe",
    "qwen2",
    "qwen35",
    "gemma-4",
    "phi-3",
    "gpt-2",
    "command-r",
    "deepseek-coder",
    "refact",
    "starcoder",
    "bert-bge",
];

#[test]
#[ignore = "NOT RUN: needs LLAMA_CPP_MODELS, the `models` folder of llama.cpp's source"]
fn vocabulary_files_give_their_expected_ids() {
    let folder = env::var_os("LLAMA_CPP_MODELS").expect("LLAMA_CPP_MODELS names a folder");
    let mut wrong = Vec::new();
    for name in NAMES {
        let path = |ending| PathBuf::from(&folder).join(format!("ggml-vocab-{name}.gguf{ending}"));
        let tokenizer = Tokenizer::from_checkpoint(&Checkpoint::open(&path("")).unwrap()).unwrap();
        let [texts, lines] = [".inp", ".out"].map(|it| fs::read_to_string(path(it)).unwrap());
        let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert!(!texts.is_empty() && texts.len() == lines.lines().count(), "{name}");
        let before = wrong.len();
        for (text, line) in texts.iter().zip(lines.lines()) {
            let expected: Vec<u32> =
                line.split_whitespace().map(|id| id.parse().unwrap()).collect();
            if tokenizer.encode(text, false).unwrap() != expected {
                wrong.push((name, text.to_string()));
            }
        }
        let ends = tokenizer.end_tokens().iter().map(|&id| tokenizer.token_bytes(id));
        let ends: Vec<_> = ends.map(String::from_utf8_lossy).collect();
        let right = texts.len() - (wrong.len() - before);
        println!("{name}: {right} of {} texts; replies end at {ends:?}", texts.len());
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
