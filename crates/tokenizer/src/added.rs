//! Finds added tokens, which are cut out of a text before the model sees it.

use std::ops::Range;

use aho_corasick::{AhoCorasick, Input, Match, MatchKind};
use regex_syntax::is_word_character as is_word;
use tokenizers::AddedToken;

/// A set of added tokens, matched leftmost first and then longest first.
pub struct AddedTokens {
    searcher: AhoCorasick,
    tokens: Vec<(u32, AddedToken)>,
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<(u32, AddedToken)>) -> tokenizers::Result<Self> {
        tokens.retain(|(_, token)| !token.content.is_empty());
        let searcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|(_, token)| &token.content))?;
        Ok(Self { searcher, tokens })
    }

    /// Cuts `text` into added tokens and the stretches between them. A control token counts only
    /// where `trusted` accepts its place.
    pub fn split(
        &self,
        text: &str,
        trusted: impl Fn(Range<usize>) -> bool,
    ) -> Vec<(Range<usize>, Option<u32>)> {
        let mut pieces = Vec::new();
        let (mut taken, mut searched) = (0, 0);
        while let Some(longest) = self.find(text, searched..text.len()) {
            let shorter = |found: &Match| {
                self.find(text, found.start()..found.end() - 1)
                    .filter(|next| next.start() == found.start())
            };
            let allowed = |found: &Match| !self.token(found).1.special || trusted(found.range());
            let Some(found) = std::iter::successors(Some(longest), shorter).find(allowed) else {
                // A trusted token may begin inside the one that was turned down.
                searched = longest.start() + 1;
                continue;
            };
            searched = found.end();
            let (id, token) = self.token(&found);
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            if token.single_word && (before.ends_with(is_word) || after.starts_with(is_word)) {
                continue;
            }
            let mut start = found.start();
            if token.lstrip && taken < start {
                start = taken + text[taken..start].trim_end().len();
            }
            if taken < start {
                pieces.push((taken..start, None));
            }
            pieces.push((found.range(), Some(*id)));
            taken = if token.rstrip { text.len() - after.trim_start().len() } else { found.end() };
        }
        if taken < text.len() {
            pieces.push((taken..text.len(), None));
        }
        pieces
    }

    fn find(&self, text: &str, span: Range<usize>) -> Option<Match> {
        self.searcher.find(Input::new(text).range(span))
    }

    fn token(&self, found: &Match) -> &(u32, AddedToken) {
        &self.tokens[found.pattern().as_usize()]
    }
}
