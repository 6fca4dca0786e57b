//! The pieces of a reply.

use std::sync::Arc;
use std::time::Duration;

use tokenmill_engine::Finish;
use tokenmill_sampling::TokenScores;

use crate::prompt::EncodedPrompt;

/// The next piece of one choice. Only `text` is ever held back, so the rest can run ahead of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Delta {
    /// The choice's index.
    pub choice: usize,
    /// Whole characters. Empty when a token has no text or its text is held back.
    pub text: String,
    /// The new tokens.
    pub ids: Vec<u32>,
    /// With `verbatim`, their text, control tokens and stop strings included.
    pub raw_text: String,
    /// With `logprobs`, the new tokens, after those of an echoed prompt.
    pub tokens: Vec<ScoredToken>,
    /// If asked for, the new tokens as the draft model scores them.
    pub draft_tokens: Vec<ScoredToken>,
    /// With `verbatim`, set on the choice's first delta.
    pub prompt: Option<Arc<EncodedPrompt>>,
    /// If asked for, set on the choice's first delta. They start at the prompt's second token.
    pub prompt_scores: Option<Arc<[TokenScores]>>,
    /// The time since the request's first step began.
    pub elapsed: Duration,
    /// Set on the choice's last delta.
    pub finish: Option<Finish>,
}

impl Delta {
    /// A delta that adds nothing.
    pub fn empty(choice: usize) -> Self {
        Self { choice, ..Self::default() }
    }

    /// How many ids and log probabilities this holds, which is what writing it out costs.
    pub fn entries(&self) -> usize {
        let scored = self.tokens.iter().chain(&self.draft_tokens).flat_map(|token| &token.scores);
        let scores = scored.chain(self.prompt_scores.as_deref().unwrap_or_default());
        let prompt = self.prompt.as_ref().map_or(0, |prompt| prompt.tokens.len());
        prompt + self.ids.len() + scores.map(|scores| 1 + scores.top.len()).sum::<usize>()
    }

    /// Adds the same choice's next delta.
    pub(super) fn append(&mut self, next: Self) {
        self.text += &next.text;
        self.ids.extend(next.ids);
        self.raw_text += &next.raw_text;
        self.tokens.extend(next.tokens);
        self.draft_tokens.extend(next.draft_tokens);
        self.prompt = self.prompt.take().or(next.prompt);
        self.prompt_scores = self.prompt_scores.take().or(next.prompt_scores);
        (self.elapsed, self.finish) = (next.elapsed, next.finish);
    }
}

/// A generated or echoed token with its log probabilities.
#[derive(Clone, Debug, PartialEq)]
pub struct ScoredToken {
    pub token: u32,
    /// Where the token starts in the choice's text, in characters.
    pub offset: usize,
    /// `None` for the first token of an echoed prompt.
    pub scores: Option<TokenScores>,
}
