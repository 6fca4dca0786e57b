//! One choice's tokens, turned into deltas.

use std::sync::Arc;

use tokenmill_engine::Finish;
use tokenmill_sampling::TokenScores;
use tokenmill_tokenizer::Tokenizer;

use super::decoder::Decoder;
use super::echo::Echo;
use super::stop::StopMatcher;
use super::stream::{Delta, ScoredToken};

/// What the choices of one request have in common.
pub(super) struct Rules {
    pub tokenizer: Arc<Tokenizer>,
    /// Every id that ends a choice.
    pub stop_tokens: Vec<u32>,
    pub scored: bool,
}

pub(super) struct Choice {
    index: usize,
    /// Sent with the first delta, so that no delta comes before the first token.
    echo: Option<Arc<Echo>>,
    echoed_characters: usize,
    prompt_scores: Vec<TokenScores>,
    decoder: Decoder,
    stops: StopMatcher,
}

impl Choice {
    pub fn new(
        index: usize,
        echo: Option<Arc<Echo>>,
        decoder: Decoder,
        stops: StopMatcher,
    ) -> Self {
        let echoed_characters = echo.as_ref().map_or(0, |echo| echo.characters);
        Self { index, echo, echoed_characters, prompt_scores: Vec::new(), decoder, stops }
    }

    pub fn add_prompt_scores(&mut self, scores: Vec<TokenScores>) {
        self.prompt_scores.extend(scores);
    }

    /// The delta for a new token. It finishes the choice if it completes a stop string.
    pub fn token(&mut self, token: u32, scores: Option<TokenScores>, rules: &Rules) -> Delta {
        let mut delta = self.start_delta(rules);
        let bytes = rules.tokenizer.token_bytes(token);
        let control = rules.tokenizer.is_control(token);
        let silent = control || rules.stop_tokens.contains(&token);
        let mut text = String::new();
        let offset = self.decoder.push(if silent { b"" } else { bytes }, &mut text);
        if rules.scored {
            let offset = self.echoed_characters + offset;
            delta.tokens.push(ScoredToken { token, offset, scores });
        }
        if self.stops.push(&text, &mut delta.text) {
            delta.finish = Some(Finish::Stop);
        } else if control && self.stops.lists(bytes) {
            // Clients name markers such as `<|im_start|>` as stop strings, though they give no text.
            self.close(Finish::Stop, &mut delta);
        }
        delta
    }

    /// The last delta, with any text that was held back.
    pub fn finish(&mut self, reason: Finish, rules: &Rules) -> Delta {
        let mut delta = self.start_delta(rules);
        self.close(reason, &mut delta);
        delta
    }

    fn start_delta(&mut self, rules: &Rules) -> Delta {
        let mut delta = Delta::empty(self.index);
        if let Some(echo) = self.echo.take() {
            delta.text.clone_from(&echo.text);
            if rules.scored {
                delta.tokens = echo.scored(std::mem::take(&mut self.prompt_scores));
            }
        }
        delta
    }

    fn close(&mut self, reason: Finish, delta: &mut Delta) {
        let mut rest = String::new();
        self.decoder.finish(&mut rest);
        let stopped = self.stops.push(&rest, &mut delta.text);
        self.stops.finish(&mut delta.text);
        delta.finish = Some(if stopped { Finish::Stop } else { reason });
    }
}
