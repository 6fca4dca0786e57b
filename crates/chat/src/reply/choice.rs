//! One choice's tokens, turned into deltas.

use std::sync::Arc;

use tokenmill_sampling::TokenScores;
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::Syntax;

use super::decoder::Decoder;
use super::delta::{Delta, Finish, ScoredToken};
use super::echo::Echo;
use super::request::{Request, Scoring};
use super::splitter::Splitter;
use super::stop::StopMatcher;
use crate::prompt::EncodedPrompt;

/// What the choices of one request have in common.
pub(super) struct Rules {
    tokenizer: Arc<Tokenizer>,
    /// `None` if the text is raw.
    syntax: Option<Syntax>,
    /// The ids with which the model ends its turn.
    pub end_tokens: Vec<u32>,
    /// Those, unless they are ignored. Before `min_tokens` one comes only if nothing else can.
    pub final_tokens: Vec<u32>,
    /// The request's own ids that end a choice.
    pub stop_tokens: Vec<u32>,
    /// Those of them that give their text.
    kept_tokens: Vec<u32>,
    stop_strings: Vec<String>,
    min_tokens: usize,
    is_constrained: bool,
    scoring: Scoring,
}

impl Rules {
    pub fn new(request: &Request, syntax: Option<&Syntax>, tokenizer: &Arc<Tokenizer>) -> Self {
        let end_tokens =
            syntax.map_or_else(|| tokenizer.end_tokens().to_vec(), |it| it.end_tokens(tokenizer));
        Self {
            tokenizer: Arc::clone(tokenizer),
            final_tokens: if request.ignore_eos { Vec::new() } else { end_tokens.clone() },
            stop_tokens: request.stop_tokens.clone(),
            syntax: syntax.cloned(),
            end_tokens,
            stop_strings: request.stop.clone(),
            kept_tokens: if request.keep_stop { request.stop_tokens.clone() } else { Vec::new() },
            min_tokens: request.min_tokens,
            is_constrained: request.grammar.is_some(),
            scoring: request.scoring,
        }
    }

    /// Whether a control token with this text belongs to a call or to the thinking.
    fn is_marker(&self, text: &str) -> bool {
        self.syntax.as_ref().is_some_and(|syntax| syntax.control_token(text).is_some())
    }

    /// The request's own stop string, if `matched` is one.
    fn stop_string(&self, matched: Option<&[u8]>) -> Option<String> {
        self.stop_strings.iter().find(|stop| Some(stop.as_bytes()) == matched).cloned()
    }
}

/// What a choice starts from. It is sent with the first delta, so that none comes before a token.
#[derive(Clone)]
pub(super) struct Opening {
    pub echo: Option<Arc<Echo>>,
    pub prompt: Option<Arc<EncodedPrompt>>,
}

#[derive(Clone)]
pub(super) struct Choice {
    opening: Option<Opening>,
    echoed_characters: usize,
    prompt_scores: Vec<TokenScores>,
    generated: usize,
    decoder: Decoder,
    /// Sees every token, if the raw text is wanted.
    raw_decoder: Option<Decoder>,
    /// `None` if everything is text.
    splitter: Option<Splitter>,
    stops: StopMatcher,
}

impl Choice {
    pub fn new(
        opening: Opening,
        decoder: Decoder,
        splitter: Option<Splitter>,
        stops: StopMatcher,
    ) -> Self {
        Self {
            echoed_characters: opening.echo.as_ref().map_or(0, |echo| echo.characters),
            raw_decoder: opening.prompt.is_some().then(|| decoder.clone()),
            opening: Some(opening),
            prompt_scores: Vec::new(),
            generated: 0,
            decoder,
            splitter,
            stops,
        }
    }

    pub fn add_prompt_scores(&mut self, scores: Vec<TokenScores>) {
        self.prompt_scores.extend(scores);
    }

    pub fn is_thinking(&self) -> bool {
        self.splitter.as_ref().is_some_and(Splitter::is_thinking)
    }

    /// The delta for a new token. It finishes the choice if it completes a stop string.
    pub fn token(
        &mut self,
        token: u32,
        scores: Option<TokenScores>,
        draft_scores: Option<TokenScores>,
        rules: &Rules,
    ) -> Delta {
        let mut delta = self.start_delta(rules);
        self.generated += 1;
        let may_stop = self.generated > rules.min_tokens;
        let (bytes, control) =
            (rules.tokenizer.token_bytes(token), rules.tokenizer.is_control(token));
        let marker = control.then(|| String::from_utf8_lossy(bytes));
        // Clients name markers such as `<|im_start|>` as stop strings, though they give no text.
        let is_stop_marker = may_stop
            && self.stops.lists(bytes)
            && marker.as_ref().is_some_and(|text| !rules.is_marker(text));
        let is_last = is_stop_marker
            || rules.final_tokens.contains(&token)
            || (may_stop && rules.stop_tokens.contains(&token));
        let is_end = rules.end_tokens.contains(&token);
        let is_shown = if is_last {
            rules.kept_tokens.contains(&token) || self.stops.keeps(bytes)
        } else if rules.is_constrained {
            // Any other control token is there because the grammar names it.
            !is_end
        } else {
            !control
        };

        let mut text = String::new();
        let offset = self.decoder.push(if is_shown { bytes } else { b"" }, &mut text);
        let offset = self.echoed_characters + offset;
        let scored = |scores| ScoredToken { token, offset, scores: Some(scores) };
        delta.ids.push(token);
        delta.tokens.extend(scores.filter(|_| rules.scoring.logprobs.is_some()).map(scored));
        delta.draft_tokens.extend(draft_scores.map(scored));
        if let Some(decoder) = &mut self.raw_decoder {
            decoder.push(bytes, &mut delta.raw_text);
        }
        if let Some(splitter) = &mut self.splitter {
            match marker.filter(|_| !is_last && !is_end) {
                Some(marker) => splitter.read(&marker, true),
                None => splitter.read(&text, false),
            }
        }
        if self.write(&text, may_stop, &mut delta) {
            self.end(Finish::Stop, self.stop_match(rules), &mut delta);
        } else if is_stop_marker {
            self.close(Finish::Stop, rules.stop_string(Some(bytes)), rules, &mut delta);
        }
        delta
    }

    /// The last delta, with any text that was held back.
    pub fn finish(&mut self, reason: Finish, rules: &Rules) -> Delta {
        let mut delta = self.start_delta(rules);
        self.close(reason, None, rules, &mut delta);
        delta
    }

    fn start_delta(&mut self, rules: &Rules) -> Delta {
        let Some(Opening { echo, prompt }) = self.opening.take() else { return Delta::default() };
        // The engine listed as many alternatives as the larger of two fields asks for.
        let scores = std::mem::take(&mut self.prompt_scores);
        let cut_to = |top: usize| {
            scores.iter().map(move |all| TokenScores {
                top: all.top.iter().take(top).copied().collect(),
                ..*all
            })
        };
        let prompt_scores = rules.scoring.prompt_logprobs.map(|top| cut_to(top).collect());
        let mut delta = Delta { prompt, prompt_scores, ..Delta::default() };
        if let Some(echo) = echo {
            delta.text.clone_from(&echo.text);
            if let Some(top) = rules.scoring.logprobs {
                delta.tokens = echo.scored(cut_to(top));
            }
        }
        delta
    }

    /// Moves `text`, or what the splitter has made of it, into `delta`. Returns true if a stop
    /// string is complete.
    fn write(&mut self, text: &str, may_stop: bool, delta: &mut Delta) -> bool {
        match &mut self.splitter {
            Some(splitter) => splitter.write(&mut self.stops, may_stop, delta),
            None => self.stops.push(text, may_stop, &mut delta.text),
        }
    }

    fn stop_match(&self, rules: &Rules) -> Option<String> {
        rules.stop_string(self.stops.found())
    }

    fn close(&mut self, reason: Finish, stop: Option<String>, rules: &Rules, delta: &mut Delta) {
        let mut rest = String::new();
        self.decoder.finish(&mut rest);
        if let Some(splitter) = &mut self.splitter {
            splitter.read(&rest, false);
            splitter.read_end(reason);
        }
        let stopped = self.write(&rest, self.generated > rules.min_tokens, delta);
        self.stops.finish(&mut delta.text);
        self.end(
            if stopped { Finish::Stop } else { reason },
            self.stop_match(rules).or(stop),
            delta,
        );
    }

    fn end(&mut self, reason: Finish, stop: Option<String>, delta: &mut Delta) {
        if let Some(decoder) = &mut self.raw_decoder {
            decoder.finish(&mut delta.raw_text);
        }
        let reason = self.splitter.as_ref().map_or(reason, |splitter| splitter.finish(reason));
        delta.finish = Some(reason);
        delta.stop_match = stop.filter(|_| reason == Finish::Stop);
    }
}
