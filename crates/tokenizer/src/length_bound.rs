//! A lower bound on a text's token count, far cheaper than tokenizing it.
//!
//! Dividing the length by that of the longest token is not enough, since tokenizers drop text:
//! bytes that have no token, spaces beside some added tokens, whatever a normalizer removes. So
//! only bytes that are sure to end up in a token are counted. Where one token can stand
//! for any length of unknown text, as in WordPiece and Unigram, words are counted instead.

use tokenizers::{ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior};

use crate::error::catch_panic;
use crate::pipeline::{Model, Steps};
use crate::spelling::{SPACE_MARK, Spelling};

pub struct LengthBound {
    counted: [bool; 256],
    longest_token: usize,
    counts_words: bool,
}

impl LengthBound {
    pub fn new(steps: &Steps, spelling: Spelling, token_bytes: &[Vec<u8>]) -> Self {
        let mut counted = [false; 256];
        if matches!(spelling, Spelling::ByteLevel | Spelling::SentencePiece)
            && steps.normalizer.as_ref().is_none_or(normalizer_keeps_ascii)
            && steps.pre_tokenizer.as_ref().is_none_or(pre_tokenizer_keeps_text)
        {
            let strips = steps.added.iter().any(|(_, token)| token.lstrip || token.rstrip);
            // Only unnormalized byte-level text is sure to keep its other bytes as they are.
            let keeps_all = spelling == Spelling::ByteLevel && steps.normalizer.is_none();
            for bytes in token_bytes {
                if let [byte] = bytes[..] {
                    counted[usize::from(byte)] =
                        byte.is_ascii_graphic() || (!strips && (keeps_all || byte.is_ascii()));
                }
            }
        }
        // An added token may match the space before it as well.
        let longest_token = token_bytes.iter().map(Vec::len).max().unwrap_or(0) + 1;
        Self { counted, longest_token, counts_words: keeps_words_apart(steps) }
    }

    pub fn min_tokens(&self, text: &str) -> usize {
        if self.counts_words {
            // Beside other characters, a normalizer may treat the space or the letter differently.
            let starts_word =
                |bytes: &&[u8]| bytes[1] == b' ' && bytes[2].is_ascii_graphic() && bytes.is_ascii();
            return text.as_bytes().windows(4).filter(starts_word).count();
        }
        let kept = text.bytes().filter(|&byte| self.counted[usize::from(byte)]).count();
        kept.div_ceil(self.longest_token)
    }
}

/// Whether each word that starts with printable ASCII gives a token of its own.
fn keeps_words_apart(steps: &Steps) -> bool {
    use PreTokenizerWrapper::{BertPreTokenizer, Metaspace, Sequence, WhitespaceSplit};
    let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
    let keeps_ascii = match &steps.normalizer {
        None | Some(NormalizerWrapper::BertNormalizer(_)) => true,
        // A damaged map panics, here as in encoding.
        Some(NormalizerWrapper::Precompiled(map)) => catch_panic(|| {
            Ok((' '..='~').all(|character| map.transform(&character.to_string()).is_none()))
        })
        .unwrap_or(false),
        Some(_) => false,
    };
    let splits_words = match &steps.pre_tokenizer {
        Some(Sequence(steps)) => matches!(steps.as_ref(), [WhitespaceSplit(_), Metaspace(_)]),
        step => matches!(step, Some(BertPreTokenizer(_))),
    };
    let Model::Library(model) = &steps.model else { return false };
    keeps_ascii
        && splits_words
        && steps.added.iter().all(|(_, token)| is_word(&token.content))
        && matches!(**model, ModelWrapper::WordPiece(_) | ModelWrapper::Unigram(_))
}

fn normalizer_keeps_ascii(normalizer: &NormalizerWrapper) -> bool {
    match normalizer {
        NormalizerWrapper::Sequence(steps) => steps.as_ref().iter().all(normalizer_keeps_ascii),
        NormalizerWrapper::NFC(_) | NormalizerWrapper::Prepend(_) => true,
        // The pattern is private, except to serde.
        NormalizerWrapper::Replace(replace) => {
            replace.content == SPACE_MARK
                && serde_json::to_value(replace).is_ok_and(|json| json["pattern"]["String"] == " ")
        }
        _ => false,
    }
}

fn pre_tokenizer_keeps_text(pre_tokenizer: &PreTokenizerWrapper) -> bool {
    use PreTokenizerWrapper::{ByteLevel, Digits, Metaspace, Sequence, Split};
    match pre_tokenizer {
        Sequence(steps) => steps.as_ref().iter().all(pre_tokenizer_keeps_text),
        Split(split) => split.behavior != SplitDelimiterBehavior::Removed,
        ByteLevel(_) | Digits(_) | Metaspace(_) => true,
        _ => false,
    }
}
