//! Log probabilities, in the shape of chat and in that of completions.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::{Serialize, Serializer};
use tokenmill_chat::reply::ScoredToken;
use tokenmill_sampling::{Scored, TokenScores};
use tokenmill_tokenizer::Tokenizer;

/// JSON has no infinity; this is what OpenAI reports for an impossible token.
const IMPOSSIBLE: f32 = -9999.0;

#[derive(Serialize)]
pub struct ChatLogprobs<'a> {
    content: Vec<ChatEntry<'a>>,
}

#[derive(Serialize)]
struct ChatEntry<'a> {
    #[serde(flatten)]
    chosen: TokenLogprob<'a>,
    top_logprobs: Vec<TokenLogprob<'a>>,
}

#[derive(Serialize)]
struct TokenLogprob<'a> {
    token: Cow<'a, str>,
    logprob: f32,
    bytes: &'a [u8],
}

impl<'a> TokenLogprob<'a> {
    fn new(scored: &Scored, tokenizer: &'a Tokenizer) -> Self {
        let bytes = tokenizer.token_bytes(scored.token);
        Self { token: String::from_utf8_lossy(bytes), logprob: finite(scored), bytes }
    }
}

fn finite(scored: &Scored) -> f32 {
    scored.logprob.max(IMPOSSIBLE)
}

impl<'a> ChatLogprobs<'a> {
    pub fn new(tokens: Vec<ScoredToken>, tokenizer: &'a Tokenizer) -> Option<Self> {
        let entry = |TokenScores { chosen, top }| ChatEntry {
            chosen: TokenLogprob::new(&chosen, tokenizer),
            top_logprobs: top.iter().map(|other| TokenLogprob::new(other, tokenizer)).collect(),
        };
        let content: Vec<_> =
            tokens.into_iter().filter_map(|token| token.scores).map(entry).collect();
        (!content.is_empty()).then_some(Self { content })
    }
}

#[derive(Default, Serialize)]
pub struct CompletionLogprobs<'a> {
    tokens: Vec<Cow<'a, str>>,
    token_logprobs: Vec<Option<f32>>,
    top_logprobs: Vec<Option<LogprobsByText<'a>>>,
    text_offset: Vec<usize>,
}

impl<'a> CompletionLogprobs<'a> {
    pub fn new(tokens: Vec<ScoredToken>, tokenizer: &'a Tokenizer) -> Option<Self> {
        let mut lists = Self::default();
        for ScoredToken { token, offset, scores } in tokens {
            lists.tokens.push(String::from_utf8_lossy(tokenizer.token_bytes(token)));
            lists.token_logprobs.push(scores.as_ref().map(|scores| finite(&scores.chosen)));
            lists.top_logprobs.push(scores.map(|scores| LogprobsByText { scores, tokenizer }));
            lists.text_offset.push(offset);
        }
        (!lists.tokens.is_empty()).then_some(lists)
    }
}

/// An object from the text of the top tokens and the chosen one to their scores, best first.
struct LogprobsByText<'a> {
    scores: TokenScores,
    tokenizer: &'a Tokenizer,
}

impl Serialize for LogprobsByText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Of tokens that print alike, only the best is listed.
        let mut listed = HashSet::new();
        let entries = (self.scores.top.iter().chain([&self.scores.chosen]))
            .map(|scored| TokenLogprob::new(scored, self.tokenizer))
            .filter(|entry| listed.insert(entry.token.clone()));
        serializer.collect_map(entries.map(|entry| (entry.token, entry.logprob)))
    }
}
