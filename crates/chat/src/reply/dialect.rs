//! A chat template, together with the way in which it has a model write calls and thinking.

use std::sync::OnceLock;

use serde_json::{Map, Value};
use tokenmill_tokenizer::Tokenizer;
use tokenmill_tools::{Detection, Format, Syntax, Thinking, format, generic};

use super::error::GenerateError;
use super::replay::{self, is_instruction, is_of_a_call};
use crate::prompt::{ChatTemplate, Conversation, Ending, Message, PromptError, RenderedPrompt};

/// What the operator decides about every template, a request's own included.
#[derive(Clone, Default)]
pub struct TemplateSettings {
    /// For conversations that do not set them.
    pub variables: Map<String, Value>,
    /// Used in place of the detected one.
    pub tool_format: Option<&'static Format>,
}

impl TemplateSettings {
    /// How a model's replies would be read, known without loading it.
    pub fn detect(self, template: ChatTemplate, tokenizer: &Tokenizer) -> Detection {
        Dialect::new(Some(template), self).detection(tokenizer).clone()
    }
}

pub(super) struct Dialect {
    pub template: Option<ChatTemplate>,
    pub settings: TemplateSettings,
    detection: OnceLock<Detection>,
    wants_thinking_blocks: OnceLock<bool>,
}

impl Dialect {
    pub fn new(template: Option<ChatTemplate>, settings: TemplateSettings) -> Self {
        Self {
            template,
            settings,
            detection: OnceLock::new(),
            wants_thinking_blocks: OnceLock::new(),
        }
    }

    pub fn detection(&self, tokenizer: &Tokenizer) -> &Detection {
        self.detection.get_or_init(|| match (&self.template, self.settings.tool_format) {
            (Some(template), None) => detect(template, tokenizer),
            (template, format) => {
                let thinking = template.as_ref().and_then(|it| Thinking::detect(&it.all_sources()));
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
        if conversation.tools.is_empty() && !conversation.messages.iter().any(is_of_a_call) {
            self.place_reasoning(template, &mut conversation, tokenizer);
            return Ok(template.render(&conversation)?);
        }
        let format = self.detection(tokenizer).syntax.format;
        if format.is_generic() {
            return Ok(render_generic(template, conversation)?);
        }
        replay::suit(format, &mut conversation.messages);
        self.place_reasoning(template, &mut conversation, tokenizer);
        Ok(render_own(template, conversation)?)
    }

    /// Ministral 3's template reads reasoning only as a block of the content.
    fn place_reasoning(
        &self,
        template: &ChatTemplate,
        conversation: &mut Conversation,
        tokenizer: &Tokenizer,
    ) {
        let wants_blocks = || {
            let Some(thinking) = self.detection(tokenizer).syntax.thinking else { return false };
            let shows = |reply: &Message| {
                let messages = vec![Message::new("user", "Hi"), reply.clone()];
                let trial = Conversation { messages, ending: Ending::Closed, ..Default::default() };
                template.render(&trial).is_ok_and(|it| {
                    let after = it.text().split_once("Qz0");
                    after.is_some_and(|(_, rest)| rest.trim_start().starts_with(thinking.close))
                })
            };
            let mut reply = Message::new("assistant", "Hello");
            reply.extra.insert("reasoning_content".into(), "Qz0".into());
            let reads_the_field = shows(&reply);
            replay::make_thinking_block(&mut reply);
            !reads_the_field && shows(&reply)
        };
        // Only text can be continued.
        let continued = usize::from(conversation.ending == Ending::ContinueFinalMessage);
        for message in conversation.messages.iter_mut().rev().skip(continued) {
            if message.extra.contains_key("reasoning_content")
                && *self.wants_thinking_blocks.get_or_init(wants_blocks)
            {
                replay::make_thinking_block(message);
            }
        }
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
    Syntax::detect(&template.all_sources(), tokenizer, &|messages, tools| {
        let messages = messages.iter().cloned().map(from_json).collect();
        let trial = Conversation { messages, tools: tools.to_vec(), ..Conversation::default() };
        let rendered = (!has_failed.get()).then(|| template.render(&trial).ok()).flatten();
        has_failed.set(rendered.is_none());
        rendered.map(|it| it.text().into())
    })
}

/// What the template takes as it is stays so, and gives the same text as in transformers.
fn render_own(
    template: &ChatTemplate,
    mut conversation: Conversation,
) -> Result<RenderedPrompt, PromptError> {
    let rendered = template.render(&conversation);
    let has_changed = match rendered {
        Err(PromptError::Render(_)) => replay::complete_tools(&mut conversation.tools),
        Err(PromptError::Refused(_)) => {
            replay::answer_interrupted_turns(&mut conversation.messages)
        }
        _ => false,
    };
    if has_changed { template.render(&conversation) } else { rendered }
}

fn render_generic(
    template: &ChatTemplate,
    mut conversation: Conversation,
) -> Result<RenderedPrompt, PromptError> {
    let tools = std::mem::take(&mut conversation.tools);
    let messages = conversation.messages.drain(..).map(to_json).collect();
    conversation.messages = generic::rewrite(messages, &tools).into_iter().map(from_json).collect();
    let rendered = template.render(&conversation);
    let messages = &mut conversation.messages;
    let instructions = messages.iter().take_while(|message| is_instruction(message)).count();
    if instructions == 0 || !matches!(rendered, Err(PromptError::Refused(_))) {
        return rendered;
    }
    // The template may refuse only the system role.
    let has_user = messages.get(instructions).is_some_and(|next| next.role == "user");
    let opening = messages.drain(..instructions + usize::from(has_user));
    let texts: Vec<_> = opening.filter_map(|message| message.content).collect();
    messages.insert(0, Message::new("user", texts.join("\n\n")));
    template.render(&conversation)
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
