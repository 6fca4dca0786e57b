//! Finds the tokens of models that can fill in the middle of a text.

use crate::tokenizer::Description;

/// The tokens that stand before the prefix, before the suffix and before the part to fill in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InfillTokens {
    pub prefix: u32,
    pub suffix: u32,
    pub middle: u32,
}

const SPELLINGS: [[&str; 3]; 7] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"], // Qwen, CodeGemma
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],       // StarCoder, Granite
    ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],       // SantaCoder
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"], // DeepSeek
    ["▁<PRE>", "▁<SUF>", "▁<MID>"],                         // CodeLlama
    ["<PRE>", "<SUF>", "<MID>"],
    ["<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"], // GLM
];

/// What such models write after the middle, when it is not their EOS.
const ENDINGS: [&str; 9] = [
    "▁<EOT>",
    "<EOT>",
    "<|endoftext|>",
    "<|fim_pad|>",
    "<fim_pad>",
    "<|file_sep|>",
    "<file_sep>",
    "<|file_separator|>",
    "<|repo_name|>",
];

/// Looks for the usual spellings unless the files named the tokens. They become control tokens,
/// which Qwen's are not in its files, so that a prefix cannot contain one.
pub fn complete(description: &mut Description) {
    let Description { tokens, infill, end_tokens, steps, .. } = description;
    let find = |text: &str| tokens.iter().rposition(|token| token == text).map(|id| id as u32);
    let spelled = |[prefix, suffix, middle]: &[&str; 3]| {
        Some(InfillTokens { prefix: find(prefix)?, suffix: find(suffix)?, middle: find(middle)? })
    };
    *infill = infill.or_else(|| SPELLINGS.iter().find_map(spelled));
    let Some(InfillTokens { prefix, suffix, middle }) = *infill else { return };
    end_tokens.extend(ENDINGS.into_iter().filter_map(find));
    for (id, token) in &mut steps.added {
        token.special |= [prefix, suffix, middle].contains(id);
    }
}
