//! A grammar as a stage of a chain that a caller puts together, at once or after a trigger.

use std::sync::Arc;

use regex::bytes::Regex;
use tokenmill_sampling::stages::{List, Stage};
use tokenmill_sampling::{Constraint, SampleError};
use tokenmill_tokenizer::Tokenizer;

use crate::error::{GrammarError, Result};
use crate::{Compiler, Grammar, Matcher};

/// What makes a grammar start to apply.
#[derive(Clone)]
pub struct Triggers {
    patterns: Vec<Regex>,
    tokens: Vec<u32>,
}

impl Triggers {
    /// The grammar's text starts with one of `tokens`, or where a pattern matches the reply: at its
    /// first group that is not empty, if it has one.
    pub fn patterns(patterns: &[&str], tokens: &[u32]) -> Result<Self> {
        let compile = |pattern: &&str| {
            Regex::new(pattern).map_err(|error| {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default();
                GrammarError::invalid(format_args!("trigger pattern {pattern:?}: {cause}"))
            })
        };
        Ok(Self {
            patterns: patterns.iter().map(compile).collect::<Result<_>>()?,
            tokens: tokens.to_vec(),
        })
    }

    /// The grammar's text starts with one of `tokens` or `words`.
    pub fn words(words: &[&str], tokens: &[u32]) -> Result<Self> {
        let escaped: Vec<_> = words.iter().map(|word| regex::escape(word)).collect();
        let pattern = (!words.is_empty()).then(|| escaped.join("|"));
        Self::patterns(pattern.as_deref().as_slice(), tokens)
    }

    fn find(&self, text: &[u8]) -> Option<usize> {
        let groups = self.patterns.iter().find_map(|pattern| pattern.captures(text))?;
        let group = groups.iter().skip(1).flatten().find(|group| !group.is_empty());
        group.or(groups.get(0)).map(|found| found.start())
    }
}

#[derive(Clone)]
enum Phase {
    Waiting {
        triggers: Triggers,
        tokens: Vec<u32>,
        text: Vec<u8>,
    },
    Active,
    /// The text that triggered the grammar does not fit it.
    Failed(SampleError),
}

/// Masks the tokens that a grammar rules out.
#[derive(Clone)]
pub struct GrammarStage {
    matcher: Matcher,
    tokenizer: Arc<Tokenizer>,
    phase: Phase,
}

impl GrammarStage {
    pub fn new(compiler: &Compiler, grammar: &Grammar, triggers: Option<Triggers>) -> Result<Self> {
        let waiting = |triggers| Phase::Waiting { triggers, tokens: Vec::new(), text: Vec::new() };
        Ok(Self {
            matcher: Matcher::clone(&*compiler.prepare(grammar)?),
            tokenizer: Arc::clone(compiler.tokenizer()),
            phase: triggers.map_or(Phase::Active, waiting),
        })
    }

    /// Takes in `token` but for its first `skipped` bytes. Text that does not fit changes nothing.
    fn feed(&mut self, token: u32, skipped: usize) -> Result<(), SampleError> {
        let text = &self.tokenizer.token_bytes(token)[skipped..];
        let refusal = match skipped {
            0 => self.matcher.accept(token).err(),
            _ => Some(format!("the grammar does not allow the end of token {token} here")),
        };
        match refusal {
            None => Ok(()),
            // Grammars may spell out a control token, such as the one that triggers them.
            Some(_) if !text.is_empty() && self.matcher.fits(text) => self.matcher.push(text),
            Some(refusal) => Err(refusal),
        }
        .map_err(SampleError::Constraint)
    }

    /// Starts the grammar at byte `start` of the text of `tokens`.
    fn replay(&mut self, tokens: &[u32], mut start: usize) -> Result<(), SampleError> {
        for &token in tokens {
            let length = self.tokenizer.token_bytes(token).len();
            if start < length {
                self.feed(token, start)?;
            }
            start = start.saturating_sub(length);
        }
        Ok(())
    }
}

impl Stage for GrammarStage {
    fn apply(&mut self, list: &mut List) -> Result<(), SampleError> {
        match &self.phase {
            Phase::Waiting { .. } => {}
            Phase::Active => {
                list.keep_only(self.matcher.allowed().map_err(SampleError::Constraint)?)
            }
            Phase::Failed(error) => return Err(error.clone()),
        }
        Ok(())
    }

    fn accept(&mut self, token: u32) -> Result<(), SampleError> {
        let started = match &mut self.phase {
            Phase::Active => return self.feed(token, 0),
            Phase::Failed(error) => return Err(error.clone()),
            Phase::Waiting { triggers, .. } if triggers.tokens.contains(&token) => {
                self.feed(token, 0)
            }
            Phase::Waiting { triggers, tokens, text } => {
                tokens.push(token);
                text.extend(self.tokenizer.token_bytes(token));
                let Some(start) = triggers.find(text) else { return Ok(()) };
                let tokens = std::mem::take(tokens);
                self.replay(&tokens, start)
            }
        };
        self.phase = started.clone().map_or_else(Phase::Failed, |()| Phase::Active);
        started
    }
}
