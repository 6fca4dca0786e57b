//! A small vocabulary, and ways to drive a constraint over it as a model would.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::{Map, json};
use tokenmill_formats::Checkpoint;
use tokenmill_grammar::{Compiler, Grammar};
use tokenmill_sampling::Constraint;
use tokenmill_tokenizer::Tokenizer;

const CONTROL: [&str; 4] = ["<|end|>", "<|eot|>", "<|tool|>", "<|/tool|>"];
const ADDED: &str = "<call>";

/// Many of these straddle the terminals of the grammars under test.
const WORDS: [&str; 26] = [
    "ab", "ba", "aa", "abc", "ca", "bb", "aé", "é", "  ", "\n  ", "{\"", "\":", "\",", "\"}", "}}",
    "],", ", \"", "true", "null", "name", "12", "0.", "<f", "=a>{", "}<", ">ok",
];

pub struct Model {
    pub tokenizer: Arc<Tokenizer>,
    pub compiler: Compiler,
}

/// Ids below 256 are the bytes.
pub static MODEL: LazyLock<Model> = LazyLock::new(|| {
    let is_shown = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
    let letter = |byte: u8| match is_shown(&byte) {
        true => char::from(byte),
        false => char::from_u32(256 + (0..byte).filter(|b| !is_shown(b)).count() as u32).unwrap(),
    };
    let words = WORDS.iter().map(|word| word.bytes().map(letter).collect::<String>());
    let tokens = (0..=255).map(|byte| letter(byte).to_string()).chain(words);
    let vocab: Map<_, _> = tokens.zip(0..).map(|(token, id)| (token, json!(id))).collect();
    let added = CONTROL.iter().chain([&ADDED]).zip(vocab.len()..).map(|(&content, id)| {
        json!({"id": id, "content": content, "special": content != ADDED, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false})
    });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let tokenizer = json!({
        "added_tokens": added.collect::<Vec<_>>(), "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "ignore_merges": true},
    });
    let folder = tempfile::tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/llama3/hf");
    fs::copy(fixture.join("model.safetensors"), folder.path().join("model.safetensors")).unwrap();
    let config = json!({"eos_token_id": [vocab.len(), vocab.len() + 1]});
    for (name, value) in
        [("tokenizer", &tokenizer), ("config", &config), ("generation_config", &config)]
    {
        fs::write(folder.path().join(name).with_extension("json"), value.to_string()).unwrap();
    }
    let tokenizer =
        Arc::new(Tokenizer::from_checkpoint(&Checkpoint::open(folder.path()).unwrap()).unwrap());
    // Embeddings are often padded beyond the last token.
    Model {
        compiler: Compiler::new(Arc::clone(&tokenizer), tokenizer.vocab_size() + 40),
        tokenizer,
    }
});

pub fn compile(grammar: &Grammar) -> Box<dyn Constraint> {
    MODEL.compiler.compile(grammar).unwrap_or_else(|error| panic!("{error}\n{grammar:?}"))
}

pub fn source(text: &str) -> Grammar {
    Grammar::Source(text.into())
}

pub fn refusal(grammar: &Grammar) -> String {
    MODEL.compiler.compile(grammar).err().expect("the grammar was accepted").to_string()
}

#[track_caller]
pub fn assert_refused(grammar: &Grammar, cause: &str) {
    let error = refusal(grammar);
    assert!(error.contains(cause), "{cause:?} is not in: {error}");
}

pub fn id(text: &str) -> u32 {
    (0..MODEL.tokenizer.vocab_size() as u32)
        .find(|&id| MODEL.tokenizer.token_bytes(id) == text.as_bytes())
        .unwrap()
}

pub fn allowed(constraint: &mut dyn Constraint) -> Vec<u32> {
    let words = constraint.allowed().unwrap();
    (0..words.len() as u32 * 32)
        .filter(|id| words[*id as usize / 32] >> (id % 32) & 1 == 1)
        .collect()
}

pub fn is_end(token: u32) -> bool {
    MODEL.tokenizer.end_tokens().contains(&token)
}

/// Feeds `text` in a random one of its tokenizations, with no control token.
pub fn feed(constraint: &mut dyn Constraint, text: &str, rng: &mut Rng) -> bool {
    let mut rest = text.as_bytes();
    while let Some(&byte) = rest.first() {
        let words = WORDS.iter().chain([&ADDED]).filter(|word| rest.starts_with(word.as_bytes()));
        let token = rng
            .choice(words.map(|word| id(word)).chain([byte.into()]).collect::<Vec<_>>())
            .unwrap();
        // Looking ahead must leave no trace.
        if rng.bool() {
            constraint.forced();
        }
        if let Err(error) = constraint.accept(token) {
            assert!(error.contains("does not allow"), "{error}");
            return false;
        }
        rest = &rest[MODEL.tokenizer.token_bytes(token).len()..];
    }
    true
}

pub fn accepts(start: &dyn Constraint, text: &str, rng: &mut Rng) -> bool {
    let mut constraint = start.fork();
    feed(&mut *constraint, text, rng) && constraint.accept(id("<|end|>")).is_ok()
}

#[track_caller]
pub fn assert_language(grammar: &Grammar, valid: &[&str], invalid: &[&str]) {
    let (start, mut rng) = (compile(grammar), Rng::with_seed(1));
    for _ in 0..4 {
        for text in valid {
            assert!(accepts(&*start, text, &mut rng), "{text:?} was refused");
        }
        for text in invalid {
            assert!(!accepts(&*start, text, &mut rng), "{text:?} was accepted");
        }
    }
}

/// Draws allowed tokens, leaning to those with a `favoured` byte, until one ends the text.
pub fn walk(start: &dyn Constraint, favoured: &str, steps: usize, rng: &mut Rng) -> Option<String> {
    let (mut constraint, mut text) = (start.fork(), Vec::new());
    for _ in 0..steps {
        let mut options = allowed(&mut *constraint);
        if let Some(first) = constraint.forced().first() {
            assert!(options.contains(first) && !options.iter().copied().any(is_end));
        }
        let is_favoured = |&token: &u32| {
            is_end(token)
                || MODEL
                    .tokenizer
                    .token_bytes(token)
                    .iter()
                    .any(|byte| favoured.as_bytes().contains(byte))
        };
        if rng.bool() && options.iter().any(is_favoured) {
            options.retain(is_favoured);
        }
        let token = rng.choice(options).unwrap();
        constraint.accept(token).unwrap();
        if is_end(token) {
            return Some(String::from_utf8(text).unwrap());
        }
        text.extend(MODEL.tokenizer.token_bytes(token));
    }
    None
}

/// The texts of 40 walks, most of which must end.
pub fn walks(grammar: &Grammar, favoured: &str) -> Vec<String> {
    let (start, mut rng) = (compile(grammar), Rng::with_seed(2));
    let texts: Vec<_> = (0..40).filter_map(|_| walk(&*start, favoured, 400, &mut rng)).collect();
    assert!(texts.len() > 20, "only {} walks ended in {grammar:?}", texts.len());
    texts
}
