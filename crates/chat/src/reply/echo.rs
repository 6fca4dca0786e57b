//! A prompt, repeated at the start of its choices.

use tokenmill_sampling::TokenScores;
use tokenmill_tokenizer::Tokenizer;

use super::decoder::Decoder;
use super::delta::ScoredToken;

pub(super) struct Echo {
    pub text: String,
    pub characters: usize,
    /// Each token with its offset in `text`.
    tokens: Vec<(u32, usize)>,
}

impl Echo {
    /// Repeats `source`, the text that `tokens` came from, or else decodes them, control tokens too.
    pub fn new(tokens: &[u32], source: Option<String>, tokenizer: &Tokenizer) -> Self {
        let mut decoder = Decoder::new(tokenizer.strips_leading_space());
        let mut decoded = String::new();
        let mut offsets = Vec::with_capacity(tokens.len());
        for (position, &token) in tokens.iter().enumerate() {
            let bytes = tokenizer.token_bytes(token);
            let added_by_tokenizer = position == 0
                && tokenizer.is_control(token)
                && source.as_ref().is_some_and(|text| !text.as_bytes().starts_with(bytes));
            offsets.push(decoder.push(if added_by_tokenizer { b"" } else { bytes }, &mut decoded));
        }
        decoder.finish(&mut decoded);
        let text = source.unwrap_or(decoded);
        let characters = text.chars().count();
        // A normalising tokenizer can make the decoded text longer than its source.
        let offsets = offsets.into_iter().map(|offset| offset.min(characters));
        Self { text, characters, tokens: tokens.iter().copied().zip(offsets).collect() }
    }

    /// Pairs the tokens with `scores`, which start at the second: nothing predicts the first.
    pub fn scored(&self, scores: impl Iterator<Item = TokenScores>) -> Vec<ScoredToken> {
        let scores = std::iter::once(None).chain(scores.map(Some));
        let pairs = self.tokens.iter().zip(scores);
        pairs.map(|(&(token, offset), scores)| ScoredToken { token, offset, scores }).collect()
    }
}
