//! `/v1/chat/completions`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokenmill_chat::prompt::Conversation;
use tokenmill_chat::reply::{Delta, Prompt, RawReply, Request, ToolUse};
use utoipa::ToSchema;

use super::calls::ReasoningAndCalls;
use super::envelope::{FinishReason, TokenIds};
use super::logprobs::{ChatLogprobs, PromptLogprobs};
use super::messages::{RequestMessage, check_template, ending, ids_or_messages, read_messages};
use super::tools::{self, ChatFunction, ChatTool};
use super::unions::{AsObject, IdOr, IdsOr, TextOrObject};
use super::{Allowances, Attachments, GenerationFields, Names, Protocol, Style, schemas};
use crate::error::ApiError;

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
    /// Overrides the media processor's settings.
    #[schema(value_type = Option<Object>)]
    mm_processor_kwargs: Option<Map<String, Value>>,
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
    #[schema(value_type = Option<Vec<ChatTool>>)]
    tools: Option<Vec<Value>>,
    #[schema(schema_with = schemas::tool_choice)]
    tool_choice: Option<TextOrObject>,
    /// Whether a reply may make several calls. True by default.
    parallel_tool_calls: Option<bool>,
    /// The legacy form of `tools`. The reply then has at most one call, in `function_call`.
    #[schema(value_type = Option<Vec<ChatFunction>>)]
    functions: Option<Vec<Value>>,
    /// The legacy form of `tool_choice`.
    #[schema(schema_with = schemas::function_call)]
    function_call: Option<TextOrObject>,
    /// A variable for the template, such as `low` or `high`. `none` also turns thinking off.
    reasoning_effort: Option<String>,
    /// A variable for the template.
    enable_thinking: Option<bool>,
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
    /// Null in a message that has only calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    content: Option<Option<String>>,
    #[serde(flatten)]
    parts: ReasoningAndCalls,
    #[serde(flatten)]
    ids: TokenIds,
}

impl Protocol for ChatRequest {
    const ID_PREFIX: &str = "chatcmpl-";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    const OPENS_CHOICES: bool = true;
    const ADDS_SPECIAL_TOKENS: bool = false;

    fn has_legacy_calls(&self) -> bool {
        self.functions.as_ref().is_some_and(|functions| !functions.is_empty())
    }

    fn into_request(
        mut self,
        shared: GenerationFields,
        allowances: &Allowances,
        files: Attachments,
    ) -> Result<(Request, Names), ApiError> {
        let top = allowances.top("top_logprobs", self.top_logprobs)?;
        let scored = self.logprobs == Some(true);
        if top.is_some() && !scored {
            let message = "`top_logprobs` can only be set when `logprobs` is true.";
            return Err(ApiError::bad_request("top_logprobs", message));
        }
        check_template(self.chat_template.as_deref(), allowances.templates)?;
        let tools_field = if self.has_legacy_calls() { "functions" } else { "tools" };
        let (choice_field, tool_use) = self.take_tool_use()?;
        let tools = self.take_tools()?;
        let has_tools = !tools.is_empty();
        let (field, mut prompt) = match self.prompt_token_ids.take().filter(|ids| !ids.is_empty()) {
            Some(_) if self.messages.iter().flatten().any(has_media) => {
                let message = "`prompt_token_ids` cannot be used with media in `messages`.";
                return Err(ApiError::bad_request("prompt_token_ids", message));
            }
            Some(ids) => ("prompt_token_ids", Prompt::Tokens(ids)),
            None => ("messages", self.take_messages(files)?),
        };
        let mut raw_reply = RawReply::Whole;
        match &mut prompt {
            Prompt::Conversation(conversation) => conversation.tools = tools,
            _ => raw_reply = RawReply::Turn { tools },
        }
        let logprobs = scored.then_some(top.unwrap_or(0));
        let (request, names) =
            shared.into_request((field, vec![prompt]), logprobs, 1, allowances)?;
        let template = if self.chat_template.is_some() { "chat_template" } else { field };
        let names = Names {
            template,
            top_logprobs: "top_logprobs",
            constraint: if has_tools && request.grammar.is_none() {
                tools_field
            } else {
                names.constraint
            },
            tools: tools_field,
            tool_choice: choice_field,
            ..names
        };
        Ok((Request { template: self.chat_template, tool_use, raw_reply, ..request }, names))
    }

    fn choice(whole: Delta, style: Style<'_>) -> impl Serialize {
        let index = whole.choice;
        let (message, outcome) = split(whole, Place::Whole, style);
        ChatChoice { index, message, outcome }
    }

    fn chunk_choice(delta: Delta, first: bool, style: Style<'_>) -> impl Serialize {
        let (index, arrival_time) = (delta.choice, delta.elapsed.as_secs_f64());
        let (delta, outcome) = split(delta, if first { Place::First } else { Place::Later }, style);
        ChatChunkChoice { index, delta, outcome, arrival_time }
    }
}

/// Which part of its choice a delta is.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Whole,
    First,
    Later,
}

fn split(mut delta: Delta, place: Place, style: Style<'_>) -> (ReplyMessage, ChatOutcome<'_>) {
    let ids = TokenIds::new(&delta, style.token_ids);
    let parts = ReasoningAndCalls::take(&mut delta, place != Place::Whole, style.legacy_calls);
    let has_other_news = parts.has_calls() || parts.has_reasoning() || delta.finish.is_some();
    let content = match place {
        Place::Whole if delta.text.is_empty() && parts.has_calls() => Some(None),
        Place::Later if delta.text.is_empty() && has_other_news => None,
        _ => Some(Some(delta.text)),
    };
    let role = (place != Place::Later).then_some("assistant");
    let message = ReplyMessage { role, content, parts, ids };
    let outcome = ChatOutcome {
        logprobs: ChatLogprobs::new(delta.tokens, style),
        draft_logprobs: style
            .draft_logprobs
            .then_some(ChatLogprobs::new(delta.draft_tokens, style)),
        prompt_logprobs: PromptLogprobs::new(delta.prompt_scores, style),
        finish_reason: delta.finish.map(|finish| FinishReason::new(finish, style)),
    };
    (message, outcome)
}

impl ChatRequest {
    fn take_tools(&mut self) -> Result<Vec<Value>, ApiError> {
        let given = self.tools.take().unwrap_or_default();
        match self.functions.take().filter(|functions| !functions.is_empty()) {
            None => tools::read_tools(given),
            Some(functions) if given.is_empty() => tools::read_functions(functions),
            Some(_) => Err(both("functions", "tools")),
        }
    }

    /// Also gives the field that holds the choice.
    fn take_tool_use(&mut self) -> Result<(&'static str, ToolUse), ApiError> {
        let (field, choice) = match (self.tool_choice.take(), self.function_call.take()) {
            (given, None) => ("tool_choice", given.map(tools::read_tool_choice).transpose()?),
            (None, Some(given)) => ("function_call", Some(tools::read_function_call(given)?)),
            (Some(_), Some(_)) => return Err(both("function_call", "tool_choice")),
        };
        let parallel = self.parallel_tool_calls != Some(false) && !self.has_legacy_calls();
        Ok((field, ToolUse { choice: choice.unwrap_or_default(), parallel }))
    }

    fn take_messages(&mut self, mut files: Attachments) -> Result<Prompt, ApiError> {
        let is_raw = self.disable_chat_template == Some(true);
        let messages = match ids_or_messages(self.messages.take())? {
            IdsOr::Ids(ids) => return Ok(Prompt::Tokens(ids)),
            IdsOr::Others(messages) => read_messages(messages, (!is_raw).then_some(&mut files))?,
        };
        if is_raw {
            let first = messages.into_iter().next().and_then(|message| message.content);
            return Ok(Prompt::Text(first.unwrap_or_default()));
        }
        let mut variables = self.chat_template_kwargs.take().unwrap_or_default();
        let effort = self.reasoning_effort.take().map(|it| ("reasoning_effort".into(), it.into()));
        let thinks = self.enable_thinking.map(|it| ("enable_thinking".into(), it.into()));
        variables.extend(effort.into_iter().chain(thinks));
        // FastDeploy's clients put these two among the variables.
        let mut flag = |name: &str, own: Option<bool>| {
            let inner = variables.get(name).and_then(Value::as_bool);
            own.or(inner.inspect(|_| _ = variables.shift_remove(name)))
        };
        let ending = ending(
            flag("add_generation_prompt", self.add_generation_prompt),
            flag("continue_final_message", self.continue_final_message),
        )?;
        Ok(Prompt::Conversation(Conversation {
            messages,
            tools: Vec::new(),
            variables,
            ending,
            media: files.media,
            media_settings: self.mm_processor_kwargs.take().unwrap_or_default(),
        }))
    }
}

fn has_media(item: &IdOr<AsObject<RequestMessage>>) -> bool {
    matches!(item, IdOr::Other(message) if message.0.has_media())
}

fn both(legacy: &str, current: &str) -> ApiError {
    let message = format!("`{legacy}` is the legacy form of `{current}`. Send only one of them.");
    ApiError::bad_request(legacy, message)
}
