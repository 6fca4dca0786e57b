//! `/v1/completions`.

use serde::{Deserialize, Serialize};
use tokenmill_chat::reply::{Delta, Prompt, Request};
use tokenmill_tokenizer::Tokenizer;

use super::envelope::FinishReason;
use super::generation::or_minus_one;
use super::logprobs::CompletionLogprobs;
use super::unions::{IdOr, IdsOr, TextOrList};
use super::{GenerationFields, Protocol};
use crate::error::{ApiError, Fault};

const DEFAULT_MAX_TOKENS: usize = 16;

/// A text, a list of ids, or a list of texts or of lists of ids.
type Prompts = TextOrList<IdOr<TextOrList<u32>>>;

#[derive(Deserialize)]
pub struct CompletionRequest {
    prompt: Prompts,
    logprobs: Option<i64>,
    echo: Option<bool>,
}

#[derive(Serialize)]
struct CompletionChoice<'a> {
    index: usize,
    text: String,
    logprobs: Option<CompletionLogprobs<'a>>,
    finish_reason: Option<FinishReason>,
}

impl Protocol for CompletionRequest {
    const ID_PREFIX: &str = "cmpl-";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";
    const PROMPT_FIELD: &str = "prompt";
    const TOP_LOGPROBS_FIELD: &str = "logprobs";
    const OPENS_CHOICES: bool = false;

    fn into_request(
        self,
        shared: GenerationFields,
        vocab_size: usize,
    ) -> Result<Request, ApiError> {
        let top = or_minus_one("logprobs", self.logprobs, vocab_size as u64)?;
        let request = shared.into_request(prompts(self.prompt)?, 0)?;
        Ok(Request {
            max_tokens: request.max_tokens.or(Some(DEFAULT_MAX_TOKENS)),
            logprobs: top.map(|top| top as usize),
            echo: self.echo.unwrap_or(false),
            ..request
        })
    }

    fn choice(whole: Delta, tokenizer: &Tokenizer) -> impl Serialize {
        CompletionChoice {
            index: whole.choice,
            text: whole.text,
            logprobs: CompletionLogprobs::new(whole.tokens, tokenizer),
            finish_reason: whole.finish.map(FinishReason::from),
        }
    }

    fn chunk_choice(delta: Delta, _first: bool, tokenizer: &Tokenizer) -> impl Serialize {
        Self::choice(delta, tokenizer)
    }
}

fn prompts(field: Prompts) -> Result<Vec<Prompt>, ApiError> {
    let items = match field {
        TextOrList::Text(text) => return Ok(vec![Prompt::Text(text)]),
        TextOrList::List(items) => items,
    };
    let prompt = |item| match item {
        TextOrList::Text(text) => Prompt::Text(text),
        TextOrList::List(ids) => Prompt::Tokens(ids),
    };
    match IdsOr::sort(items) {
        Some(IdsOr::Ids(ids)) => Ok(vec![Prompt::Tokens(ids)]),
        Some(IdsOr::Others(items)) => Ok(items.into_iter().map(prompt).collect()),
        None => {
            let problem = "must hold either prompts or token ids, not both";
            Err(ApiError::field(["prompt".into()], Fault::TypeError, problem))
        }
    }
}
