//! The rules for splitting text into words, which GGUF names in `tokenizer.ggml.pre`.

use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{PreTokenizerWrapper, SplitDelimiterBehavior};

use crate::error::{Result, TokenizerError};

pub const KEY: &str = "tokenizer.ggml.pre";

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// A pattern that starts a word at a capital. It takes what may follow a word, and the numbers.
macro_rules! by_case {
    ($suffix:literal, $numbers:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $suffix,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $suffix,
            "|",
            $numbers,
            r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        )
    };
}

const TEKKEN: &str = by_case!("", r"\p{N}");
const GPT4O: &str = by_case!("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}");
const DIGIT: &str = r"\p{N}";
const HAN_AND_HANGUL: &str = r"[\x{4E00}-\x{9FA5}\x{0800}-\x{4E00}\x{AC00}-\x{D7FF}]+";

pub struct Rules {
    names: &'static [&'static str],
    /// Each pattern splits the pieces that the one before it left.
    patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary is taken whole, whatever the merges say.
    pub whole_words: bool,
    /// These two are for files that do not say.
    pub adds_bos: bool,
    pub composes_unicode: bool,
}

const PLAIN: Rules = Rules {
    names: &[],
    patterns: &[],
    whole_words: false,
    adds_bos: false,
    composes_unicode: false,
};

const TABLE: [Rules; 9] = [
    // SmolLM's tokenizer.json splits digits off first, and so does llama.cpp. Transformers does
    // not, and a GGUF file has to agree with its folder: see `Class::apply`.
    Rules { names: &["gpt-2", "phi-2", "smollm"], patterns: &[GPT2], ..PLAIN },
    Rules {
        names: &["llama-bpe", "llama3", "llama-v3", "falcon3"],
        patterns: &[LLAMA3],
        whole_words: true,
        adds_bos: true,
        ..PLAIN
    },
    Rules { names: &["smaug-bpe", "dbrx"], patterns: &[LLAMA3], ..PLAIN },
    Rules {
        names: &["tekken", "pixtral"],
        patterns: &[TEKKEN],
        whole_words: true,
        adds_bos: true,
        ..PLAIN
    },
    Rules {
        names: &["qwen2", "deepseek-r1-qwen"],
        patterns: &[QWEN2],
        composes_unicode: true,
        ..PLAIN
    },
    Rules { names: &["qwen35"], patterns: &[QWEN35], ..PLAIN },
    Rules { names: &["gpt-4o"], patterns: &[GPT4O], whole_words: true, ..PLAIN },
    Rules {
        names: &["starcoder", "refact", "command-r", "minerva-7b"],
        patterns: &[DIGIT, GPT2],
        ..PLAIN
    },
    Rules {
        names: &["deepseek-coder"],
        patterns: &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", HAN_AND_HANGUL, DIGIT],
        ..PLAIN
    },
];

impl Rules {
    pub fn named(name: &str) -> Result<&'static Self> {
        TABLE.iter().find(|rules| rules.names.contains(&name)).ok_or_else(|| {
            let mut names: Vec<_> = TABLE.iter().flat_map(|rules| rules.names).copied().collect();
            names.sort_unstable();
            TokenizerError::Unsupported { key: KEY, name: name.into(), supported: names.join(", ") }
        })
    }

    pub fn pre_tokenizer(&self) -> Result<PreTokenizerWrapper> {
        let mut steps = Vec::new();
        for &pattern in self.patterns {
            let pattern = SplitPattern::Regex(pattern.into());
            let split = Split::new(pattern, SplitDelimiterBehavior::Isolated, false);
            steps.push(split.map_err(|error| TokenizerError::invalid(KEY, error))?.into());
        }
        steps.push(ByteLevel::new(false, false, false).into());
        Ok(Sequence::new(steps).into())
    }
}
