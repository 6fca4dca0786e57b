//! What GGUF leaves unsaid about a family's markers: which end a reply, which are control tokens
//! in the original, and which swallow the whitespace after them.

use tokenizers::AddedToken;

use super::{Kind, Vocabulary};
use crate::error::Result;

/// Control tokens that end a reply. GGUF names at most three, often without the one that ends a turn.
const ENDINGS: [&str; 13] = [
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|EOT|>",
    "<|end|>",
    // gpt-oss
    "<|return|>",
    "<|call|>",
    // Gemma
    "<eos>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
];

/// Gemma's control tokens that converters mark as text. Left so, a message could contain them.
const DEMOTED: [&str; 9] = [
    "<start_of_turn>",
    "<end_of_turn>",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    "<|\"|>",
];

impl Vocabulary<'_> {
    pub(super) fn has_control(&self, marker: &str) -> bool {
        self.entries().any(|(_, text, kind)| kind == Kind::Control && text == marker)
    }

    /// `named` are the tokens that have a role.
    pub(super) fn restore_control(&mut self, named: &[(String, u32)]) {
        for (name, id) in named {
            let kind = &mut self.kinds[*id as usize];
            // Some converters leave the last two marked as ordinary text.
            if *kind == Kind::UserDefined || name == "bos_token" || name == "eos_token" {
                *kind = Kind::Control;
            }
        }
        for (text, kind) in self.tokens.iter().zip(&mut self.kinds) {
            if DEMOTED.contains(&text.as_str()) {
                *kind = Kind::Control;
            }
        }
    }

    pub(super) fn end_tokens(&self) -> Result<Vec<u32>> {
        let usual = self.entries().filter_map(|(id, text, kind)| {
            (kind == Kind::Control && ENDINGS.contains(&text)).then_some(id)
        });
        let mut ids: Vec<_> = usual.chain(self.id("eot")?).chain(self.id("eom")?).collect();
        // What ends Phi's turn ends only one channel of gpt-oss's.
        if self.has_control("<|return|>") {
            ids.retain(|&id| self.tokens[id as usize] != "<|end|>");
        }
        Ok(ids)
    }

    pub(super) fn added(&self) -> Vec<(u32, AddedToken)> {
        self.entries()
            .filter(|(.., kind)| matches!(kind, Kind::Control | Kind::UserDefined))
            .map(|(id, text, kind)| {
                (id, AddedToken::from(text, kind == Kind::Control).normalized(false))
            })
            .collect()
    }

    /// Phi 3's template writes a line break after each marker, which the model never saw.
    pub(super) fn added_to_sentencepiece(&self) -> Result<Vec<(u32, AddedToken)>> {
        let mut added = self.added();
        if self.metadata.string("general.architecture")? == Some("phi3") {
            for (_, token) in &mut added {
                token.rstrip = !["<unk>", "<s>", "<|endoftext|>"].contains(&token.content.as_str());
            }
        }
        Ok(added)
    }
}
