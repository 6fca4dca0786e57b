//! The checks that a request must pass before any work is done for it.

use super::error::{GenerateError, OutOfRange, ensure, ensure_known};
use super::request::{Prompt, Request, Scoring};

const MAX_CHOICES_PER_PROMPT: u32 = 128;
const MAX_CHOICES: usize = 1024;
const MAX_STOP_STRINGS: usize = 256;
const MAX_STOP_BYTES: usize = 4096;
const MAX_STOP_TOKENS: usize = 1024;
const MAX_SALT_BYTES: usize = 1024;
const MAX_STOP_SENTENCE_BYTES: usize = 4096;
/// Bytes of suffix and resumed ids that the prompts after the first repeat.
const MAX_REPEATED: usize = 256 << 10;
/// Ids and log probabilities in one reply: enough for 20 alternatives over 128K tokens.
const MAX_REPLY_ENTRIES: usize = 3_000_000;

impl Request {
    pub(super) fn validate(&self, vocab_size: usize) -> Result<(), GenerateError> {
        self.sampling.validate()?;
        self.validate_ranges(vocab_size)?;
        self.preferences.validate(vocab_size)?;
        ensure_known(&self.stop_tokens, "stop_token_ids", vocab_size)?;
        ensure_known(&self.resumed, "completion_token_ids", vocab_size)?;
        if self.candidates() < self.choices {
            return Err(GenerateError::Conflict { field: "best_of", problem: "is below n".into() });
        }
        if let Some(limit) = self.max_tokens.filter(|&limit| limit < self.min_tokens) {
            let problem = format!("is above max_tokens, which is {limit}");
            return Err(GenerateError::Conflict { field: "min_tokens", problem });
        }
        Ok(())
    }

    fn validate_ranges(&self, vocab_size: usize) -> Result<(), OutOfRange> {
        for (field, count) in [("n", self.choices), ("best_of", self.candidates())] {
            let valid = (1..=MAX_CHOICES_PER_PROMPT).contains(&count);
            ensure(valid, field, format_args!("between 1 and {MAX_CHOICES_PER_PROMPT}"))?;
        }
        ensure(
            self.prompts.len() <= MAX_CHOICES / self.candidates() as usize,
            "prompt",
            format_args!("few enough prompts for at most {MAX_CHOICES} choices in all"),
        )?;
        let repeated = self.prompts.iter().skip(1).map(|prompt| match prompt {
            Prompt::Infill { suffix, .. } => suffix.len() + self.resumed.len(),
            _ => self.resumed.len(),
        });
        ensure(
            repeated.sum::<usize>() <= MAX_REPEATED,
            "prompt",
            format_args!(
                "few enough to repeat at most {MAX_REPEATED} suffix bytes and resumed ids"
            ),
        )?;
        ensure(
            self.stop.len() <= MAX_STOP_STRINGS
                && self.stop.iter().all(|stop| stop.len() <= MAX_STOP_BYTES),
            "stop",
            format_args!("at most {MAX_STOP_STRINGS} strings of at most {MAX_STOP_BYTES} bytes"),
        )?;
        ensure(
            self.stop_tokens.len() <= MAX_STOP_TOKENS,
            "stop_token_ids",
            format_args!("at most {MAX_STOP_TOKENS} ids"),
        )?;
        ensure(
            self.thinking
                .stop_sentence
                .as_ref()
                .is_none_or(|it| it.len() <= MAX_STOP_SENTENCE_BYTES),
            "think_stop_sentence",
            format_args!("at most {MAX_STOP_SENTENCE_BYTES} bytes long"),
        )?;
        check_salt(self.cache_salt.as_deref())?;
        ensure(self.tokens_per_delta > 0, "max_streaming_response_tokens", "at least 1")?;
        let Scoring { logprobs, prompt_logprobs, .. } = self.scoring;
        for (field, top) in [("logprobs", logprobs), ("prompt_logprobs", prompt_logprobs)] {
            let expected = format!("at most the size of the vocabulary, {vocab_size}");
            ensure(top.is_none_or(|top| top <= vocab_size), field, expected)?;
        }
        Ok(())
    }

    /// Refuses a reply that could grow too large, given the number of tokens in each prompt.
    pub(super) fn check_reply_size(
        &self,
        prompt_lengths: impl Iterator<Item = usize>,
        context: usize,
    ) -> Result<(), GenerateError> {
        let (read, generated) = prompt_lengths.fold((0, 0), |(read, generated), length| {
            (read + length, generated + self.max_tokens.unwrap_or(context).min(context - length))
        });
        let Scoring { logprobs, prompt_logprobs, by_draft_model, .. } = self.scoring;
        let width = |top: Option<usize>| top.map_or(0, |top| top + 1);
        let per_token = 1 + logprobs.unwrap_or(0);
        let parts = [
            ("echo", read, usize::from(self.echo && logprobs.is_none())),
            ("logprobs", generated + if self.echo { read } else { 0 }, width(logprobs)),
            ("prompt_logprobs", read, width(prompt_logprobs)),
            ("include_draft_logprobs", generated, if by_draft_model { per_token } else { 0 }),
            ("return_token_ids", read, usize::from(self.verbatim)),
        ];
        let parts = parts.map(|(field, tokens, width)| {
            (tokens.saturating_mul(width).saturating_mul(self.candidates() as usize), field)
        });
        let entries = parts.iter().fold(0usize, |sum, (part, _)| sum.saturating_add(*part));
        match parts.into_iter().max() {
            Some((_, field)) if entries > MAX_REPLY_ENTRIES => {
                Err(GenerateError::ReplyTooLarge { field, entries, limit: MAX_REPLY_ENTRIES })
            }
            _ => Ok(()),
        }
    }
}

/// An empty salt is more likely a tenant's missing name than a tenant.
pub(crate) fn check_salt(salt: Option<&str>) -> Result<(), OutOfRange> {
    let valid = salt.is_none_or(|salt| (1..=MAX_SALT_BYTES).contains(&salt.len()));
    ensure(valid, "cache_salt", format_args!("between 1 and {MAX_SALT_BYTES} bytes long"))
}
