//! Tokens that a request favours or forbids.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokenmill_tokenizer::{Tokenizer, TokenizerError};

use super::error::{GenerateError, ensure, ensure_known};

const MAX_TEXTS: usize = 4096;
const MAX_TEXT_BYTES: usize = 256;

#[derive(Default)]
pub struct Preferences {
    /// Added to these ids' logits. Biases for one id add up.
    pub bias: Vec<(u32, f32)>,
    /// Added to the logit of each token of these texts.
    pub text_bias: Vec<(String, f32)>,
    /// Banned with and without a leading space: a word's last token may not follow the rest of it.
    pub bad_words: Vec<String>,
    pub bad_tokens: Vec<u32>,
}

impl Preferences {
    pub(super) fn validate(&self, vocab_size: usize) -> Result<(), GenerateError> {
        let biased = self.text_bias.iter().map(|(text, _)| text).collect::<Vec<_>>();
        for (field, texts) in
            [("logit_bias", biased), ("bad_words", self.bad_words.iter().collect())]
        {
            ensure(
                texts.len() <= MAX_TEXTS
                    && texts.iter().all(|text| (1..=MAX_TEXT_BYTES).contains(&text.len())),
                field,
                format_args!("at most {MAX_TEXTS} texts of 1 to {MAX_TEXT_BYTES} bytes"),
            )?;
        }
        let by_id = self.bias.iter().map(|(_, bias)| bias);
        let mut biases = by_id.chain(self.text_bias.iter().map(|(_, bias)| bias));
        ensure(biases.all(|bias| bias.is_finite()), "logit_bias", "finite numbers")?;
        ensure_known(self.bias.iter().map(|(id, _)| id), "logit_bias", vocab_size)?;
        ensure_known(&self.bad_tokens, "bad_words_token_ids", vocab_size)
    }

    /// One entry for each id, so that a step's work is bounded by the vocabulary.
    pub(super) fn biases(
        &self,
        tokenizer: &Tokenizer,
    ) -> Result<Arc<[(u32, f32)]>, TokenizerError> {
        let mut sums = BTreeMap::new();
        let mut add = |id, bias| *sums.entry(id).or_insert(0.0) += bias;
        self.bias.iter().for_each(|&(id, bias)| add(id, bias));
        for (text, bias) in &self.text_bias {
            BTreeSet::from_iter(spell(text, tokenizer)?).into_iter().for_each(|id| add(id, *bias));
        }
        Ok(sums.into_iter().collect())
    }

    pub(super) fn bans(&self, tokenizer: &Tokenizer) -> Result<Arc<[Vec<u32>]>, TokenizerError> {
        let alone = BTreeSet::from_iter(&self.bad_tokens);
        let mut bans: BTreeSet<_> = alone.into_iter().map(|&id| vec![id]).collect();
        for word in &self.bad_words {
            let bare = word.strip_prefix(' ').filter(|rest| !rest.is_empty()).unwrap_or(word);
            bans.extend([spell(bare, tokenizer)?, spell(&format!(" {bare}"), tokenizer)?]);
        }
        Ok(bans.into_iter().collect())
    }
}

/// The tokens of `text` in the middle of a reply. A control token's whole text is that token.
fn spell(text: &str, tokenizer: &Tokenizer) -> Result<Vec<u32>, TokenizerError> {
    if !tokenizer.control_markers().iter().any(|marker| marker == text) {
        return tokenizer.encode_plain(text);
    }
    let ids = tokenizer.encode(text, false)?;
    Ok(ids.into_iter().filter(|&id| tokenizer.is_control(id)).collect())
}
