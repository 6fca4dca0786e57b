//! The special tokens that GGUF metadata puts around texts.

use super::Vocabulary;
use crate::error::{Result, TokenizerError};
use crate::frame::{Framing, Layout, Side};

impl Vocabulary<'_> {
    fn added_to_text(&self, role: &str, default: bool) -> Result<Vec<u32>> {
        let key = format!("tokenizer.ggml.add_{role}_token");
        match (self.metadata.bool(&key)?, self.id(role)?) {
            (Some(true), None) => {
                Err(TokenizerError::invalid(&key, format!("true, but there is no {role} token")))
            }
            (adds, id) => Ok(id.filter(|_| adds.unwrap_or(default)).into_iter().collect()),
        }
    }

    /// The flags are for files that do not say.
    pub(super) fn framing(&self, adds_bos: bool, adds_eos: bool) -> Result<Framing> {
        let before = self.added_to_text("bos", adds_bos)?;
        let after = self.added_to_text("eos", adds_eos)?;
        let adds_separator = self.flag("add_sep_token")?;
        let separator = self.id("seperator")?.filter(|_| adds_separator.unwrap_or(adds_eos));
        let mut between: Vec<_> = after.iter().copied().chain(separator).collect();
        if between.is_empty() {
            // As in Llama's folders, where each text has its own BOS.
            between.clone_from(&before);
        }
        let pair = Layout {
            before: before.clone(),
            between,
            after: after.clone(),
            second_type_after: None,
        };
        let single = Layout { before, after, ..Layout::default() };
        Ok(Framing { single, pair: Some(pair), side: Side::Right })
    }

    pub(super) fn bert_framing(&mut self) -> Result<Framing> {
        let first = self.control(&["cls", "bos"], "[CLS]")?;
        let last = self.control(&["seperator", "eos"], "[SEP]")?;
        let single = || Layout { before: vec![first], after: vec![last], ..Layout::default() };
        let pair = Layout { between: vec![last], second_type_after: Some(1), ..single() };
        Ok(Framing { single: single(), pair: Some(pair), side: Side::Right })
    }
}
