//! `/v1/completions`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokenmill_chat::reply::{Delta, Prompt, RawReply, Request};
use utoipa::ToSchema;

use super::calls::ReasoningAndCalls;
use super::envelope::{FinishReason, TokenIds};
use super::logprobs::{CompletionLogprobs, PromptLogprobs};
use super::unions::{IdOr, IdsOr, TextOrList};
use super::{Allowances, Attachments, GenerationFields, Names, Protocol, Style, schemas};
use crate::error::{ApiError, Fault};

const DEFAULT_MAX_TOKENS: usize = 16;

#[derive(Deserialize, ToSchema)]
pub struct CompletionRequest {
    #[schema(schema_with = schemas::prompt)]
    prompt: Option<TextOrList<IdOr<TextOrList<u32>>>>,
    #[schema(schema_with = schemas::id_prompts)]
    prompt_token_ids: Option<Vec<IdOr<Vec<u32>>>>,
    // An object is a bag of parameters, and has been unpacked by now.
    #[schema(schema_with = schemas::text_or_object)]
    suffix: Option<String>,
    /// Score each token, with this many alternatives. -1 is the whole vocabulary.
    #[schema(minimum = -1)]
    logprobs: Option<i64>,
    /// Start the text with the prompt.
    echo: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct CompletionChoice<'a> {
    index: usize,
    text: String,
    /// Only if the operator has them split from the text.
    #[serde(flatten)]
    parts: ReasoningAndCalls,
    logprobs: Option<CompletionLogprobs<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<CompletionLogprobs>)]
    draft_logprobs: Option<Option<CompletionLogprobs<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = schemas::prompt_logprobs)]
    prompt_logprobs: Option<PromptLogprobs<'a>>,
    #[serde(flatten)]
    ids: TokenIds,
    finish_reason: Option<FinishReason>,
    /// Seconds since inference began.
    arrival_time: f64,
}

impl Protocol for CompletionRequest {
    const ID_PREFIX: &str = "cmpl-";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";
    const OPENS_CHOICES: bool = false;
    const ADDS_SPECIAL_TOKENS: bool = true;

    fn into_request(
        mut self,
        shared: GenerationFields,
        allowances: &Allowances,
        _: Attachments,
    ) -> Result<(Request, Names), ApiError> {
        let logprobs = allowances.top("logprobs", self.logprobs)?;
        let (request, names) =
            shared.into_request(self.take_prompts()?, logprobs, 0, allowances)?;
        let fallback = allowances.max_tokens.unwrap_or(usize::MAX).min(DEFAULT_MAX_TOKENS);
        let echo = self.echo == Some(true);
        let raw_reply =
            if allowances.split_completions { RawReply::Split } else { RawReply::Whole };
        Ok((Request { fallback_max_tokens: Some(fallback), echo, raw_reply, ..request }, names))
    }

    fn choice(whole: Delta, style: Style<'_>) -> impl Serialize {
        CompletionChoice::new(whole, false, style)
    }

    fn chunk_choice(delta: Delta, _first: bool, style: Style<'_>) -> impl Serialize {
        CompletionChoice::new(delta, true, style)
    }
}

impl<'a> CompletionChoice<'a> {
    fn new(mut delta: Delta, is_chunk: bool, style: Style<'a>) -> Self {
        let ids = TokenIds::new(&delta, style.token_ids);
        let parts = ReasoningAndCalls::take(&mut delta, is_chunk, false);
        let draft_logprobs = CompletionLogprobs::new(delta.draft_tokens, style);
        Self {
            index: delta.choice,
            text: delta.text,
            parts,
            logprobs: CompletionLogprobs::new(delta.tokens, style),
            draft_logprobs: style.draft_logprobs.then_some(draft_logprobs),
            prompt_logprobs: PromptLogprobs::new(delta.prompt_scores, style),
            ids,
            finish_reason: delta.finish.map(|finish| FinishReason::new(finish, style)),
            arrival_time: delta.elapsed.as_secs_f64(),
        }
    }
}

impl CompletionRequest {
    /// The field that holds the prompts, and those.
    fn take_prompts(&mut self) -> Result<(&'static str, Vec<Prompt>), ApiError> {
        let ids = self.prompt_token_ids.take().filter(|ids| !ids.is_empty());
        let field = if ids.is_some() { "prompt_token_ids" } else { "prompt" };
        let prompts = match (ids, self.prompt.take()) {
            (Some(items), _) => prompts(field, items, Prompt::Tokens)?,
            (None, Some(TextOrList::Text(text))) => vec![Prompt::Text(text)],
            (None, Some(TextOrList::List(items))) => prompts(field, items, |item| match item {
                TextOrList::Text(text) => Prompt::Text(text),
                TextOrList::List(ids) => Prompt::Tokens(ids),
            })?,
            (None, None) => return Err(ApiError::missing([field.into()])),
        };
        let Some(suffix) = self.suffix.take().map(Arc::<str>::from) else {
            return Ok((field, prompts));
        };
        let infill = |prompt| match prompt {
            Prompt::Text(prefix) => Ok(Prompt::Infill { prefix, suffix: suffix.clone() }),
            other if suffix.is_empty() => Ok(other),
            _ => Err(ApiError::bad_request("suffix", "`suffix` needs a prompt of text, not ids.")),
        };
        Ok((field, prompts.into_iter().map(infill).collect::<Result<_, _>>()?))
    }
}

fn prompts<T>(
    field: &str,
    items: Vec<IdOr<T>>,
    prompt: impl Fn(T) -> Prompt,
) -> Result<Vec<Prompt>, ApiError> {
    match IdsOr::sort(items) {
        Some(IdsOr::Ids(ids)) => Ok(vec![Prompt::Tokens(ids)]),
        Some(IdsOr::Others(items)) => Ok(items.into_iter().map(prompt).collect()),
        None => {
            let problem = "must hold either prompts or token ids, not both";
            Err(ApiError::field([field.into()], Fault::TypeError, problem))
        }
    }
}
