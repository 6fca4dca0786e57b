//! `/v1/chat/completions`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokenmill_chat::prompt::Conversation;
use tokenmill_chat::reply::{Delta, Prompt, Request};
use tokenmill_tokenizer::Tokenizer;

use super::envelope::FinishReason;
use super::generation::or_minus_one;
use super::logprobs::ChatLogprobs;
use super::messages::RequestMessage;
use super::unions::{IdOr, IdsOr};
use super::{GenerationFields, Protocol};
use crate::error::{ApiError, Fault};

#[derive(Deserialize)]
pub struct ChatRequest {
    messages: Vec<IdOr<RequestMessage>>,
    logprobs: Option<bool>,
    top_logprobs: Option<i64>,
    /// The client's own labels.
    #[serde(rename = "metadata")]
    _metadata: Option<Map<String, Value>>,
}

#[derive(Serialize)]
struct ChatChoice<'a> {
    index: usize,
    message: ReplyMessage,
    logprobs: Option<ChatLogprobs<'a>>,
    finish_reason: Option<FinishReason>,
}

#[derive(Serialize)]
struct ChatChunkChoice<'a> {
    index: usize,
    delta: ReplyMessage,
    logprobs: Option<ChatLogprobs<'a>>,
    finish_reason: Option<FinishReason>,
}

#[derive(Serialize)]
struct ReplyMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
}

const ROLE: &str = "assistant";

impl Protocol for ChatRequest {
    const ID_PREFIX: &str = "chatcmpl-";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    const PROMPT_FIELD: &str = "messages";
    const TOP_LOGPROBS_FIELD: &str = "top_logprobs";
    const OPENS_CHOICES: bool = true;

    fn into_request(
        self,
        shared: GenerationFields,
        vocab_size: usize,
    ) -> Result<Request, ApiError> {
        let top = or_minus_one("top_logprobs", self.top_logprobs, vocab_size as u64)?;
        let scored = self.logprobs == Some(true);
        if top.is_some() && !scored {
            let message = "`top_logprobs` can only be set when `logprobs` is true.";
            return Err(ApiError::bad_request("top_logprobs", message));
        }
        let request = shared.into_request(vec![prompt(self.messages)?], 1)?;
        Ok(Request { logprobs: scored.then_some(top.unwrap_or(0) as usize), ..request })
    }

    fn choice(whole: Delta, tokenizer: &Tokenizer) -> impl Serialize {
        ChatChoice {
            index: whole.choice,
            message: ReplyMessage { role: Some(ROLE), content: Some(whole.text) },
            logprobs: ChatLogprobs::new(whole.tokens, tokenizer),
            finish_reason: whole.finish.map(FinishReason::from),
        }
    }

    fn chunk_choice(delta: Delta, first: bool, tokenizer: &Tokenizer) -> impl Serialize {
        let only_finishes = !first && delta.text.is_empty() && delta.finish.is_some();
        let content = (!only_finishes).then_some(delta.text);
        ChatChunkChoice {
            index: delta.choice,
            delta: ReplyMessage { role: first.then_some(ROLE), content },
            logprobs: ChatLogprobs::new(delta.tokens, tokenizer),
            finish_reason: delta.finish.map(FinishReason::from),
        }
    }
}

fn prompt(messages: Vec<IdOr<RequestMessage>>) -> Result<Prompt, ApiError> {
    match IdsOr::sort(messages) {
        Some(IdsOr::Ids(ids)) => Ok(Prompt::Tokens(ids)),
        Some(IdsOr::Others(messages)) => {
            let messages = messages.into_iter().enumerate();
            let messages = messages.map(|(index, message)| message.into_message(index));
            let messages = messages.collect::<Result<_, _>>()?;
            Ok(Prompt::Conversation(Conversation { messages, ..Conversation::default() }))
        }
        None => {
            let problem = "must hold either messages or token ids, not both";
            Err(ApiError::field(["messages".into()], Fault::TypeError, problem))
        }
    }
}
