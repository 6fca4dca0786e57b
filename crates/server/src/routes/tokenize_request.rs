//! vLLM's request to `/tokenize`, which holds a raw prompt or a conversation.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenmill_chat::prompt::Conversation;
use tokenmill_chat::reply::{Generator, Prompt, Request};
use utoipa::ToSchema;

use crate::error::{ApiError, Fault};
use crate::refusals::refusal;
use crate::sources::Sources;
use crate::wire::{
    AsObject, Attachments, ChatTool, Names, RequestMessage, check_template, ending, read_messages,
    read_tools,
};

/// How much a request's template may write beyond the size of the body. Without a bound, a tiny
/// request could cost as much as the largest.
const MAX_ADDED_BYTES: usize = 256 << 10;

#[derive(Deserialize, ToSchema)]
pub struct TokenizeRequest {
    /// A raw prompt. Give this or `messages`.
    prompt: Option<String>,
    #[schema(value_type = Option<Vec<RequestMessage>>)]
    messages: Option<Vec<AsObject<RequestMessage>>>,
    /// Whether the tokenizer adds its own, such as BOS. True for `prompt`, false for `messages`.
    add_special_tokens: Option<bool>,
    /// Also list each token's text.
    pub return_token_strs: Option<bool>,
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
    chat_template: Option<String>,
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Overrides the media processor's settings.
    #[schema(value_type = Option<Object>)]
    mm_processor_kwargs: Option<Map<String, Value>>,
    #[schema(value_type = Option<Vec<ChatTool>>)]
    tools: Option<Vec<Value>>,
}

pub struct Context<'a> {
    pub model: &'a Arc<Generator>,
    pub sources: &'a Sources,
    pub allows_templates: bool,
    pub body_bytes: usize,
}

impl Context<'_> {
    /// Errors blame `field`.
    fn encode_text(
        &self,
        conversation: Conversation,
        brought: Option<&str>,
        field: &str,
    ) -> Result<Vec<u32>, ApiError> {
        let rendered = self.model.render(conversation, brought);
        let rendered = rendered.map_err(|error| ApiError::bad_request(field, error))?;
        let limit = 2 * self.body_bytes + MAX_ADDED_BYTES;
        if brought.is_some() && rendered.text().len() > limit {
            let message = format!("The template wrote more than {limit} bytes.");
            return Err(ApiError::bad_request(field, message));
        }
        let encoded = rendered.encode(self.model.tokenizer());
        Ok(encoded.map_err(|error| ApiError::bad_request(field, error))?.tokens)
    }
}

impl TokenizeRequest {
    pub fn encode(mut self, context: &Context) -> Result<Vec<u32>, ApiError> {
        let Some(prompt) = self.prompt.take() else { return self.encode_messages(context) };
        for (field, is_set) in [
            ("messages", self.messages.is_some()),
            ("continue_final_message", self.continue_final_message == Some(true)),
            ("chat_template", self.chat_template.is_some()),
            ("chat_template_kwargs", self.chat_template_kwargs.is_some_and(|it| !it.is_empty())),
            ("mm_processor_kwargs", self.mm_processor_kwargs.is_some_and(|it| !it.is_empty())),
            ("tools", self.tools.is_some_and(|tools| !tools.is_empty())),
        ] {
            if is_set {
                let message = format!("`{field}` cannot be used with `prompt`.");
                return Err(ApiError::bad_request(field, message));
            }
        }
        let tokens =
            context.model.tokenizer().encode(&prompt, self.add_special_tokens != Some(false));
        tokens.map_err(|error| ApiError::bad_request("prompt", error))
    }

    fn encode_messages(mut self, context: &Context) -> Result<Vec<u32>, ApiError> {
        let (conversation, tokenizer) = (self.conversation(context)?, context.model.tokenizer());
        let field = if self.chat_template.is_some() { "chat_template" } else { "messages" };
        let brought = self.chat_template.as_deref();
        check_template(brought, context.allows_templates)?;
        let mut tokens =
            match conversation.media.is_empty() && conversation.media_settings.is_empty() {
                true => context.encode_text(conversation, brought, field)?,
                false if brought.is_some() => {
                    return Err(ApiError::unsupported(
                        field,
                        "`chat_template` with media on /tokenize",
                    ));
                }
                false => {
                    let request = Request::new(Prompt::Conversation(conversation));
                    let prompts = context.model.prompt_tokens(request);
                    prompts.map_err(|error| refusal(error, Names::new(field, field)))?.concat()
                }
            };
        if self.add_special_tokens == Some(true) {
            // What the tokenizer makes of no text is all that it adds.
            let added = tokenizer.encode("", true).map_err(ApiError::internal)?;
            let (before, after) = added.split_at(tokenizer.leading_tokens().len());
            if !tokens.ends_with(after) {
                tokens.extend(after);
            }
            if !tokens.starts_with(before) {
                tokens.splice(..0, before.iter().copied());
            }
        }
        Ok(tokens)
    }

    fn conversation(&mut self, context: &Context) -> Result<Conversation, ApiError> {
        let messages = self.messages.take().ok_or_else(|| {
            ApiError::field(
                ["prompt".into()],
                Fault::Missing,
                "this field or `messages` is required",
            )
        })?;
        let ending = ending(self.add_generation_prompt, self.continue_final_message)?;
        let mut files = Attachments::new(context.model, context.sources);
        Ok(Conversation {
            messages: read_messages(messages, Some(&mut files))?,
            media: files.media,
            media_settings: self.mm_processor_kwargs.take().unwrap_or_default(),
            tools: read_tools(self.tools.take().unwrap_or_default())?,
            variables: self.chat_template_kwargs.take().unwrap_or_default(),
            ending,
        })
    }
}
