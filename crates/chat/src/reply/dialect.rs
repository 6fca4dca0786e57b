//! A chat template, together with the way in which it has a model write calls and thinking.

use std::sync::OnceLock;

use serde_json::{Map, Value};
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::{Detection, Format, Syntax, Thinking, format, generic};

use super::error::GenerateError;
use crate::prompt::{ChatTemplate, Conversation, Message, PromptError, RenderedPrompt};

const SHORT_ID_LENGTH: usize = 9;

/// What the operator decides about every template, a request's own included.
#[derive(Clone, Default)]
pub struct TemplateSettings {
    /// For conversations that do not set them.
    pub variables: Map<String, Value>,
    /// Used in place of the detected one.
    pub tool_format: Option<&'static Format>,
}

pub(super) struct Dialect {
    pub template: Option<ChatTemplate>,
    pub settings: TemplateSettings,
    detection: OnceLock<Detection>,
}

impl Dialect {
    pub fn new(template: Option<ChatTemplate>, settings: TemplateSettings) -> Self {
        Self { template, settings, detection: OnceLock::new() }
    }

    pub fn detection(&self, tokenizer: &Tokenizer) -> &Detection {
        self.detection.get_or_init(|| match (&self.template, self.settings.tool_format) {
            (Some(template), None) => detect(template, tokenizer),
            (template, format) => {
                let thinking = template.as_ref().and_then(|it| Thinking::detect(it.source()));
                let syntax = Syntax::new(format.unwrap_or(&format::GENERIC), thinking, tokenizer);
                Detection { syntax, is_fallback: false }
            }
        })
    }

    pub fn render(
        &self,
        mut conversation: Conversation,
        tokenizer: &Tokenizer,
    ) -> Result<RenderedPrompt, GenerateError> {
        let template = self.template.as_ref().ok_or(GenerateError::NoTemplate)?;
        self.complete(&mut conversation.variables);
        let is_of_a_call = |it: &Message| it.role == "tool" || it.extra.contains_key("tool_calls");
        if conversation.tools.is_empty() && !conversation.messages.iter().any(is_of_a_call) {
            return Ok(template.render(&conversation)?);
        }
        let format = self.detection(tokenizer).syntax.format;
        if format.is_generic() {
            return Ok(render_generic(template, conversation)?);
        }
        if format.short_ids {
            conversation.messages.iter_mut().for_each(shorten_ids);
        }
        Ok(template.render(&conversation)?)
    }

    fn complete(&self, variables: &mut Map<String, Value>) {
        // Most templates that can turn thinking off know nothing of effort.
        if variables.get("reasoning_effort").is_some_and(|effort| effort == "none") {
            variables.entry("enable_thinking").or_insert(false.into());
        }
        for (name, value) in &self.settings.variables {
            variables.entry(name).or_insert_with(|| value.clone());
        }
    }
}

fn detect(template: &ChatTemplate, tokenizer: &Tokenizer) -> Detection {
    // A request's template may run until its fuel is spent, and once is enough.
    let has_failed = std::cell::Cell::new(false);
    Syntax::detect(template.source(), tokenizer, &|messages, tools| {
        let messages = messages.iter().cloned().map(from_json).collect();
        let trial = Conversation { messages, tools: tools.to_vec(), ..Conversation::default() };
        let rendered = (!has_failed.get()).then(|| template.render(&trial).ok()).flatten();
        has_failed.set(rendered.is_none());
        rendered.map(|it| it.text().into())
    })
}

fn render_generic(
    template: &ChatTemplate,
    mut conversation: Conversation,
) -> Result<RenderedPrompt, PromptError> {
    let tools = std::mem::take(&mut conversation.tools);
    let had_system = conversation.messages.first().is_some_and(|first| first.role == "system");
    let messages = conversation.messages.drain(..).map(to_json).collect();
    conversation.messages = generic::rewrite(messages, &tools).into_iter().map(from_json).collect();
    let rendered = template.render(&conversation);
    match (&rendered, &mut conversation.messages[..]) {
        // The template may refuse only the system message that holds the tools.
        (Err(PromptError::Refused(_)), [system, user, ..])
            if !had_system && system.role == "system" && user.role == "user" =>
        {
            let texts = [system, user].map(|message| message.content.take().unwrap_or_default());
            conversation.messages.remove(0);
            conversation.messages[0].content = Some(texts.join("\n\n"));
            template.render(&conversation)
        }
        _ => rendered,
    }
}

fn to_json(Message { role, content, mut extra }: Message) -> Value {
    extra.extend([("role".into(), role.into()), ("content".into(), content.into())]);
    extra.into()
}

fn from_json(message: Value) -> Message {
    let Value::Object(mut extra) = message else { return Message::default() };
    let mut text = |key: &str| match extra.shift_remove(key) {
        Some(Value::String(text)) => Some(text),
        _ => None,
    };
    Message { role: text("role").unwrap_or_default(), content: text("content"), extra }
}

/// An id always gets the same short one, so results still match their calls and the cache holds.
fn shorten_ids(message: &mut Message) {
    let calls = message.extra.get_mut("tool_calls").and_then(Value::as_array_mut);
    calls.into_iter().flatten().filter_map(|call| call.get_mut("id")).for_each(shorten);
    message.extra.get_mut("tool_call_id").into_iter().for_each(shorten);
}

fn shorten(id: &mut Value) {
    let Value::String(id) = id else { return };
    if id.len() == SHORT_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return;
    }
    // FNV-1a, since the standard hasher may change between builds, which share a disk cache.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = id.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    let rests = std::iter::successors(Some(hash), |rest| Some(rest / 36)).take(SHORT_ID_LENGTH);
    *id = rests.filter_map(|rest| char::from_digit((rest % 36) as u32, 36)).collect();
}
