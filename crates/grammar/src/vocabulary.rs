use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use llguidance::earley::SlicedBiasComputer;
use llguidance::toktrie::{INVALID_TOKEN, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use tokenmill_tokenizer::Tokenizer;

use crate::error::{GrammarError, Result};

/// A model's tokens, indexed for computing masks.
pub struct Vocabulary {
    text: Arc<TextTokens>,
    slicer: SlicedBiasComputer,
    end_tokens: Vec<u32>,
    /// Control and end tokens, by their text.
    markers: HashMap<String, u32>,
}

/// The tokens that spell text. The rest have no bytes here, so no text can ever allow them.
struct TextTokens {
    tokenizer: Arc<Tokenizer>,
    trie: TokTrie,
}

impl TokenizerEnv for TextTokens {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// Stops early where the bytes are not whole characters or the tokenizer would change them.
    fn tokenize_bytes(&self, mut bytes: &[u8]) -> Vec<u32> {
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let tokens = self.tokenizer.encode_plain(text).unwrap_or_default();
        let spells_next = |&token: &u32| {
            let spelling = self.trie.token(token);
            !spelling.is_empty() && bytes.split_off(..spelling.len()) == Some(spelling)
        };
        tokens.into_iter().take_while(spells_next).collect()
    }

    fn tokenize_is_canonical(&self) -> bool {
        false
    }
}

impl Vocabulary {
    pub fn new(tokenizer: &Arc<Tokenizer>, vocab_size: usize) -> Result<Self> {
        let size = vocab_size as u32;
        let end_tokens: Vec<_> =
            tokenizer.end_tokens().iter().copied().filter(|&id| id < size).collect();
        if end_tokens.is_empty() {
            return Err(GrammarError::invalid("the model has no token that ends a reply"));
        }
        let mut markers = HashMap::new();
        let mut spellings = vec![Vec::new(); vocab_size];
        for (id, spelling) in (0..).zip(&mut spellings) {
            let bytes = tokenizer.token_bytes(id);
            if tokenizer.is_control(id) || end_tokens.contains(&id) {
                markers.insert(String::from_utf8_lossy(bytes).into_owned(), id);
            } else if !bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) {
                *spelling = bytes.to_vec();
            }
        }
        markers.remove("");
        // The matcher handles end tokens itself.
        let trie = TokTrie::from(&TokRxInfo::new(size, INVALID_TOKEN), &spellings);
        let text = Arc::new(TextTokens { tokenizer: Arc::clone(tokenizer), trie });
        let environment: TokEnv = text.clone();
        let slicer = SlicedBiasComputer::new(&environment, &SlicedBiasComputer::json_slices())
            .map_err(GrammarError::invalid)?;
        Ok(Self { text, slicer, end_tokens, markers })
    }

    pub fn environment(&self) -> TokEnv {
        self.text.clone()
    }

    pub fn trie(&self) -> &TokTrie {
        &self.text.trie
    }

    pub fn slicer(&self) -> &SlicedBiasComputer {
        &self.slicer
    }

    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    pub fn tokenize(&self, bytes: &[u8]) -> Vec<u32> {
        self.text.tokenize_bytes(bytes)
    }

    /// The first control or end token in `text`: the text before it, its id, and the text after.
    pub fn split_at_marker<'a>(&self, text: &'a str) -> Option<(&'a str, u32, &'a str)> {
        let found = self.markers.iter().filter_map(|(marker, &id)| {
            text.split_once(marker.as_str()).map(|(before, after)| (before, id, after))
        });
        found.min_by_key(|(before, _, after)| (before.len(), after.len()))
    }

    /// Rewrites `<name>` or `<[1,5-9]>` as ids in Lark. Negated, it stands for every other token
    /// that spells text.
    pub fn token_reference(&self, written: &str, negated: bool) -> Result<String, String> {
        let list = written.strip_prefix("<[").and_then(|rest| rest.strip_suffix("]>"));
        let (ranges, negated) = match list {
            Some("*") => (Vec::new(), !negated),
            Some(list) => match list.strip_prefix('^') {
                Some(list) => (self.parse_ids(list)?, !negated),
                None => (self.parse_ids(list)?, negated),
            },
            None => {
                let id = self.markers.get(written).copied();
                let id = id.or_else(|| self.trie().token_id_at_bytes(written.as_bytes()));
                let id = id.ok_or_else(|| format!("the model has no token {written}"))?;
                (vec![id..=id], negated)
            }
        };
        let ranges = if negated { self.text_tokens_outside(ranges) } else { ranges };
        let ranges: Vec<_> =
            ranges.iter().map(|ids| format!("{}-{}", ids.start(), ids.end())).collect();
        Ok(format!("<[{}]>", ranges.join(",")))
    }

    fn parse_ids(&self, list: &str) -> Result<Vec<RangeInclusive<u32>>, String> {
        let size = self.trie().vocab_size() as u32;
        let parse = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.parse(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last && last < size => Ok(first..=last),
                _ => Err(format!("`{range}` is not a token id or a range of ids below {size}")),
            }
        };
        list.split(',').map(parse).collect()
    }

    fn text_tokens_outside(
        &self,
        mut excluded: Vec<RangeInclusive<u32>>,
    ) -> Vec<RangeInclusive<u32>> {
        excluded.extend(self.markers.values().map(|&id| id..=id));
        let known = self.text.tokenizer.vocab_size().min(self.trie().vocab_size());
        excluded.push(known as u32..=u32::MAX);
        excluded.sort_by_key(|ids| *ids.start());
        let (mut ranges, mut next) = (Vec::new(), 0);
        for ids in excluded {
            if next < *ids.start() {
                ranges.push(next..=ids.start() - 1);
            }
            next = next.max(ids.end().saturating_add(1));
        }
        ranges
    }
}
