//! The pieces of a reply.

use std::sync::Arc;
use std::time::Duration;

use tokenmill_sampling::TokenScores;

use crate::prompt::EncodedPrompt;

/// The next piece of one choice. Its `reasoning`, `text` and `calls` happened in that order. Only
/// those three are ever held back, so the rest can run ahead of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Delta {
    /// The choice's index.
    pub choice: usize,
    /// What the model thinks before it answers, without the markers around it.
    pub reasoning: String,
    /// Whole characters. Empty when a token has no text or its text is held back.
    pub text: String,
    /// At most one entry for each call, in order of index.
    pub calls: Vec<CallDelta>,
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
    /// The request's stop string that ended the choice, if one did.
    pub stop_match: Option<String>,
}

/// Why a choice ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    Stop,
    /// It reached its token limit, or ended inside a call.
    Length,
    /// It made calls, and all of them are complete.
    ToolCalls,
}

impl From<tokenmill_engine::Finish> for Finish {
    fn from(finish: tokenmill_engine::Finish) -> Self {
        match finish {
            tokenmill_engine::Finish::Stop => Self::Stop,
            tokenmill_engine::Finish::Length => Self::Length,
        }
    }
}

/// The next piece of a tool call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallDelta {
    /// Counts the choice's calls from 0.
    pub index: usize,
    /// Set on the call's first piece.
    pub opening: Option<CallOpening>,
    /// The next fragment of a JSON object.
    pub arguments: String,
    /// Set on the call's last piece, unless the call is cut off.
    pub complete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallOpening {
    pub id: String,
    pub name: String,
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
        self.reasoning += &next.reasoning;
        self.text += &next.text;
        next.calls.into_iter().for_each(|call| self.add_call(call));
        self.ids.extend(next.ids);
        self.raw_text += &next.raw_text;
        self.tokens.extend(next.tokens);
        self.draft_tokens.extend(next.draft_tokens);
        self.prompt = self.prompt.take().or(next.prompt);
        self.prompt_scores = self.prompt_scores.take().or(next.prompt_scores);
        (self.elapsed, self.finish, self.stop_match) = (next.elapsed, next.finish, next.stop_match);
    }

    pub(super) fn add_call(&mut self, piece: CallDelta) {
        match self.calls.last_mut().filter(|call| call.index == piece.index) {
            Some(call) => {
                call.arguments += &piece.arguments;
                call.complete = piece.complete;
            }
            None => self.calls.push(piece),
        }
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
