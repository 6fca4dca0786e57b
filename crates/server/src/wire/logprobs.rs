//! Log probabilities, in the shapes of chat, of completions and of `prompt_logprobs`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use tokenmill_chat::reply::ScoredToken;
use tokenmill_sampling::{Scored, TokenScores};
use tokenmill_tokenizer::Tokenizer;
use utoipa::ToSchema;

/// JSON has no infinity; this is what OpenAI reports for an impossible token.
const IMPOSSIBLE: f32 = -9999.0;

/// How the client wants choices written.
#[derive(Clone, Copy)]
pub struct Style<'a> {
    pub tokenizer: &'a Tokenizer,
    pub token_text: bool,
    pub token_ids: bool,
    pub legacy_calls: bool,
    /// Whether `draft_logprobs` is there, if only as null.
    pub draft_logprobs: bool,
}

impl<'a> Style<'a> {
    fn bytes(self, token: u32) -> &'a [u8] {
        if self.token_text { self.tokenizer.token_bytes(token) } else { &[] }
    }

    fn text(self, token: u32) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes(token))
    }
}

fn finite(scored: &Scored) -> f32 {
    scored.logprob.max(IMPOSSIBLE)
}

#[derive(Serialize, ToSchema)]
pub struct ChatLogprobs<'a> {
    content: Vec<ChatEntry<'a>>,
    /// Always null.
    refusal: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ChatEntry<'a> {
    #[serde(flatten)]
    chosen: TokenLogprob<'a>,
    top_logprobs: Vec<TokenLogprob<'a>>,
}

#[derive(Serialize, ToSchema)]
struct TokenLogprob<'a> {
    #[schema(value_type = String)]
    token: Cow<'a, str>,
    logprob: f32,
    #[schema(value_type = Vec<u32>)]
    bytes: &'a [u8],
}

impl<'a> ChatLogprobs<'a> {
    pub fn new(tokens: Vec<ScoredToken>, style: Style<'a>) -> Option<Self> {
        let logprob = |scored: &Scored| TokenLogprob {
            token: style.text(scored.token),
            logprob: finite(scored),
            bytes: style.bytes(scored.token),
        };
        let entry = |TokenScores { chosen, top, .. }| ChatEntry {
            chosen: logprob(&chosen),
            top_logprobs: top.iter().map(logprob).collect(),
        };
        let content: Vec<_> =
            tokens.into_iter().filter_map(|token| token.scores).map(entry).collect();
        (!content.is_empty()).then_some(Self { content, refusal: None })
    }
}

#[derive(Default, Serialize, ToSchema)]
pub struct CompletionLogprobs<'a> {
    #[schema(value_type = Vec<String>)]
    tokens: Vec<Cow<'a, str>>,
    token_logprobs: Vec<Option<f32>>,
    #[schema(value_type = Vec<Option<std::collections::BTreeMap<String, f32>>>)]
    top_logprobs: Vec<Option<LogprobsByText<'a>>>,
    text_offset: Vec<usize>,
}

impl<'a> CompletionLogprobs<'a> {
    pub fn new(tokens: Vec<ScoredToken>, style: Style<'a>) -> Option<Self> {
        let mut lists = Self::default();
        for ScoredToken { token, offset, scores } in tokens {
            lists.tokens.push(style.text(token));
            lists.token_logprobs.push(scores.as_ref().map(|scores| finite(&scores.chosen)));
            lists.top_logprobs.push(scores.map(|scores| LogprobsByText { scores, style }));
            lists.text_offset.push(offset);
        }
        (!lists.tokens.is_empty()).then_some(lists)
    }
}

/// An object from the text of the top tokens and the chosen one to their scores, best first.
struct LogprobsByText<'a> {
    scores: TokenScores,
    style: Style<'a>,
}

impl Serialize for LogprobsByText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Of tokens that print alike, only the best is listed.
        let mut listed = HashSet::new();
        let entries = (self.scores.top.iter().chain([&self.scores.chosen]))
            .map(|scored| (self.style.text(scored.token), finite(scored)))
            .filter(|(text, _)| listed.insert(text.clone()));
        serializer.collect_map(entries)
    }
}

/// For each prompt token but the first, an object from ids to scores: its own, then the top ones.
pub struct PromptLogprobs<'a> {
    scores: Arc<[TokenScores]>,
    style: Style<'a>,
}

#[derive(Serialize, ToSchema)]
pub struct PromptLogprob {
    logprob: f32,
    /// 1 is best.
    rank: u32,
    decoded_token: Option<String>,
}

impl<'a> PromptLogprobs<'a> {
    pub fn new(scores: Option<Arc<[TokenScores]>>, style: Style<'a>) -> Option<Self> {
        Some(Self { scores: scores?, style })
    }
}

impl Serialize for PromptLogprobs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entries = self.scores.iter().map(|scores| Some(LogprobsById(scores, self.style)));
        serializer.collect_seq(std::iter::once(None).chain(entries))
    }
}

struct LogprobsById<'a>(&'a TokenScores, Style<'a>);

impl Serialize for LogprobsById<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(TokenScores { chosen, top, .. }, style) = self;
        let others = top.iter().filter(|other| other.token != chosen.token);
        serializer.collect_map(std::iter::once(chosen).chain(others).map(|scored| {
            let decoded_token = style.token_text.then(|| style.text(scored.token).into_owned());
            let entry = PromptLogprob { logprob: finite(scored), rank: scored.rank, decoded_token };
            (scored.token, entry)
        }))
    }
}
