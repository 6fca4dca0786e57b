//! A lower bound on a text's token count, far cheaper than tokenizing it.
//!
//! Dividing the length by that of the longest token is not enough, since tokenizers drop text:
//! bytes that have no token, spaces beside some added tokens, whatever a normalizer removes. So
//! only bytes that are sure to end up in a token are counted.

use tokenizers::{NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior};

use crate::pipeline::Steps;
use crate::spelling::{SPACE_MARK, Spelling};

pub struct LengthBound {
    counted: [bool; 256],
    longest_token: usize,
}

impl LengthBound {
    pub fn new(steps: &Steps, spelling: Spelling, token_bytes: &[Vec<u8>]) -> Self {
        let mut counted = [false; 256];
        if spelling != Spelling::Plain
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
        Self { counted, longest_token }
    }

    pub fn min_tokens(&self, text: &str) -> usize {
        let kept = text.bytes().filter(|&byte| self.counted[usize::from(byte)]).count();
        kept.div_ceil(self.longest_token)
    }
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
