//! `/v1/chat/completions`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokenmill_chat::prompt::{Conversation, Ending};
use tokenmill_chat::reply::{Delta, Prompt, Request};
use utoipa::ToSchema;

use super::envelope::{FinishReason, TokenIds};
use super::logprobs::{ChatLogprobs, PromptLogprobs};
use super::messages::RequestMessage;
use super::unions::{AsObject, IdOr, IdsOr};
use super::{Allowances, GenerationFields, Names, Protocol, Style, schemas};
use crate::error::{ApiError, Fault};

#[derive(Deserialize, ToSchema)]
pub struct ChatRequest {
    #[schema(schema_with = schemas::messages)]
    messages: Option<Vec<IdOr<AsObject<RequestMessage>>>>,
    /// The prompt, untouched. Beats `messages`.
    prompt_token_ids: Option<Vec<u32>>,
    /// Use the first message's content as a raw prompt.
    disable_chat_template: Option<bool>,
    /// Jinja source to use in place of the model's.
    chat_template: Option<String>,
    /// Variables for the template.
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
    logprobs: Option<bool>,
    /// -1 is the whole vocabulary.
    #[schema(minimum = -1)]
    top_logprobs: Option<i64>,
    /// The client's own labels. A parameter's name with a value of its type sets that parameter.
    #[serde(rename = "metadata")]
    #[schema(value_type = Option<Object>)]
    _metadata: Option<Map<String, Value>>,
}

#[derive(Serialize, ToSchema)]
pub struct ChatChoice<'a> {
    index: usize,
    message: ReplyMessage,
    #[serde(flatten)]
    outcome: ChatOutcome<'a>,
}

#[derive(Serialize, ToSchema)]
pub struct ChatChunkChoice<'a> {
    index: usize,
    delta: ReplyMessage,
    #[serde(flatten)]
    outcome: ChatOutcome<'a>,
    /// Seconds since inference began.
    arrival_time: f64,
}

#[derive(Serialize, ToSchema)]
struct ChatOutcome<'a> {
    logprobs: Option<ChatLogprobs<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<ChatLogprobs>)]
    draft_logprobs: Option<Option<ChatLogprobs<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = schemas::prompt_logprobs)]
    prompt_logprobs: Option<PromptLogprobs<'a>>,
    finish_reason: Option<FinishReason>,
}

#[derive(Serialize, ToSchema)]
struct ReplyMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    #[serde(flatten)]
    ids: TokenIds,
}

impl Protocol for ChatRequest {
    const ID_PREFIX: &str = "chatcmpl-";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    const OPENS_CHOICES: bool = true;

    fn into_request(
        mut self,
        shared: GenerationFields,
        allowances: &Allowances,
    ) -> Result<(Request, Names), ApiError> {
        let top = allowances.top("top_logprobs", self.top_logprobs)?;
        let scored = self.logprobs == Some(true);
        if top.is_some() && !scored {
            let message = "`top_logprobs` can only be set when `logprobs` is true.";
            return Err(ApiError::bad_request("top_logprobs", message));
        }
        if self.chat_template.is_some() && !allowances.templates {
            let message = "This server's operator has not allowed `chat_template` in requests.";
            return Err(ApiError::bad_request("chat_template", message));
        }
        let (field, prompt) = match self.prompt_token_ids.take().filter(|ids| !ids.is_empty()) {
            Some(ids) => ("prompt_token_ids", Prompt::Tokens(ids)),
            None => ("messages", self.take_messages()?),
        };
        let logprobs = scored.then_some(top.unwrap_or(0));
        let (request, names) =
            shared.into_request((field, vec![prompt]), logprobs, 1, allowances)?;
        let template = if self.chat_template.is_some() { "chat_template" } else { field };
        let names = Names { template, top_logprobs: "top_logprobs", ..names };
        Ok((Request { template: self.chat_template, ..request }, names))
    }

    fn choice(whole: Delta, style: Style<'_>) -> impl Serialize {
        let index = whole.choice;
        let (message, outcome) = split(whole, true, style);
        ChatChoice { index, message, outcome }
    }

    fn chunk_choice(delta: Delta, first: bool, style: Style<'_>) -> impl Serialize {
        let (index, arrival_time) = (delta.choice, delta.elapsed.as_secs_f64());
        let (delta, outcome) = split(delta, first, style);
        ChatChunkChoice { index, delta, outcome, arrival_time }
    }
}

fn split(delta: Delta, first: bool, style: Style<'_>) -> (ReplyMessage, ChatOutcome<'_>) {
    let only_finishes = !first && delta.text.is_empty() && delta.finish.is_some();
    let message = ReplyMessage {
        role: first.then_some("assistant"),
        ids: TokenIds::new(&delta, style.token_ids),
        content: (!only_finishes).then_some(delta.text),
    };
    let outcome = ChatOutcome {
        logprobs: ChatLogprobs::new(delta.tokens, style),
        draft_logprobs: style
            .draft_logprobs
            .then_some(ChatLogprobs::new(delta.draft_tokens, style)),
        prompt_logprobs: PromptLogprobs::new(delta.prompt_scores, style),
        finish_reason: delta.finish.map(FinishReason::from),
    };
    (message, outcome)
}

impl ChatRequest {
    fn take_messages(&mut self) -> Result<Prompt, ApiError> {
        let items = self.messages.take().ok_or_else(|| ApiError::missing(["messages".into()]))?;
        let messages = match IdsOr::sort(items) {
            Some(IdsOr::Ids(ids)) => return Ok(Prompt::Tokens(ids)),
            Some(IdsOr::Others(messages)) => messages.into_iter().enumerate(),
            None => {
                let problem = "must hold either messages or token ids, not both";
                return Err(ApiError::field(["messages".into()], Fault::TypeError, problem));
            }
        };
        let messages = messages.map(|(index, message)| message.0.into_message(index));
        let messages: Vec<_> = messages.collect::<Result<_, _>>()?;
        if self.disable_chat_template == Some(true) {
            let first = messages.into_iter().next().and_then(|message| message.content);
            return Ok(Prompt::Text(first.unwrap_or_default()));
        }
        let mut variables = self.chat_template_kwargs.take().unwrap_or_default();
        // FastDeploy's clients put these two among the variables.
        let mut flag = |name: &str, own: Option<bool>| {
            let inner = variables.get(name).and_then(Value::as_bool);
            own.or(inner.inspect(|_| _ = variables.shift_remove(name)))
        };
        let ending = ending(
            flag("add_generation_prompt", self.add_generation_prompt),
            flag("continue_final_message", self.continue_final_message),
        )?;
        Ok(Prompt::Conversation(Conversation { messages, tools: Vec::new(), variables, ending }))
    }
}

pub fn ending(
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
) -> Result<Ending, ApiError> {
    match (add_generation_prompt, continue_final_message) {
        (Some(true), Some(true)) => {
            let message = "`continue_final_message` cannot be used with `add_generation_prompt`.";
            Err(ApiError::bad_request("continue_final_message", message))
        }
        (_, Some(true)) => Ok(Ending::ContinueFinalMessage),
        (Some(false), _) => Ok(Ending::Closed),
        _ => Ok(Ending::GenerationPrompt),
    }
}
