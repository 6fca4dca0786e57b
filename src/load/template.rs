//! The flags that change how a conversation becomes a prompt.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use tokenmill_chat::prompt::{ChatTemplate, TemplateSources};
use tokenmill_chat::reply::{Detection, FORMATS, Format, Generator, TemplateSettings};
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

use crate::terminal::{note, warn};
use crate::text_file;

/// llama-cpp-python needs one of these formats for tools, which here work with any template.
const FOR_TOOLS: [&str; 4] =
    ["chatml-function-calling", "functionary", "functionary-v1", "functionary-v2"];

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Chat template")]
pub struct TemplateArgs {
    /// A Jinja template to use in place of the model's own
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// A format to use in place of the model's template, such as chatml or llama-3
    #[arg(long, value_name = "NAME")]
    chat_format: Option<String>,
    /// A JSON object of variables for the template, where a request does not set them
    #[arg(long, value_name = "JSON", value_parser = variables)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// How the model writes tool calls, such as hermes or generic [default: as its template does]
    #[arg(long, value_name = "NAME", value_parser = tool_format)]
    tool_format: Option<&'static Format>,
}

fn variables(text: &str) -> Result<Map<String, Value>, String> {
    let variables: Map<String, Value> = serde_json::from_str(text)
        .map_err(|_| r#"give an object, such as {"enable_thinking": false}"#)?;
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !["messages", "tools", "add_generation_prompt"].contains(&name)
    };
    match variables.keys().find(|name| !is_name(name)) {
        Some(name) => Err(format!("`{name}` cannot be the name of a variable")),
        None => Ok(variables),
    }
}

fn tool_format(name: &str) -> Result<&'static Format, String> {
    Format::named(name)
        .ok_or_else(|| format!("give one of {}", FORMATS.map(|it| it.name).join(", ")))
}

impl TemplateArgs {
    pub fn read(
        &self,
        checkpoint: &Checkpoint,
        tokenizer: &Tokenizer,
    ) -> Result<Option<ChatTemplate>> {
        // Raw prompts work without a template, so a bad one need not stop the model.
        let own = || {
            ChatTemplate::from_checkpoint(checkpoint, tokenizer).unwrap_or_else(|error| {
                warn(format_args!("only raw prompts will work: {error}"));
                None
            })
        };
        let named = |name| ChatTemplate::named(name, tokenizer);
        Ok(match (&self.chat_template, self.chat_format.as_deref()) {
            (Some(_), Some(_)) => anyhow::bail!("give --chat-template or --chat-format, not both"),
            (None, Some("chatml-function-calling")) => Some(named("chatml")?),
            (None, Some(name)) if FOR_TOOLS.contains(&name) => {
                let own = ChatTemplate::from_checkpoint(checkpoint, tokenizer).ok().flatten();
                Some(own.map_or_else(|| named("chatml"), Ok)?)
            }
            (None, Some(name)) => Some(named(name)?),
            (Some(path), None) => {
                let read = || anyhow::Ok(ChatTemplate::new(&text_file::read(path)?, tokenizer)?);
                Some(read().with_context(|| format!("--chat-template {}", path.display()))?)
            }
            (None, None) => own(),
        })
    }

    /// As much of [`Self::read`] as can be done with `files`, the model's if they are at hand.
    pub fn check(&self, files: Option<&Checkpoint>) -> Result<()> {
        if let Some(name) = self.chat_format.as_deref().filter(|name| !FOR_TOOLS.contains(name)) {
            ChatTemplate::check_name(name)?;
        }
        let Some(path) = &self.chat_template else { return Ok(()) };
        match files {
            Some(files) => self.read(files, &Tokenizer::from_checkpoint(files)?).map(drop),
            None => (text_file::read(path).map(drop))
                .with_context(|| format!("--chat-template {}", path.display())),
        }
    }

    /// Each flag's value, or null. A file stands as its text, unless reading would use it up.
    pub fn choices(&self) -> [(&'static str, Value); 4] {
        let text = |path: &PathBuf| path.is_file().then(|| text_file::read(path).ok());
        [
            ("chat_template", json!(self.chat_template.as_ref().and_then(text))),
            ("chat_format", json!(self.chat_format)),
            ("chat_template_kwargs", json!(self.chat_template_kwargs)),
            ("tool_format", json!(self.tool_format.map(|format| format.name))),
        ]
    }

    /// Where the template that [`Self::read`] gave came from.
    pub fn origin(&self, checkpoint: &Checkpoint) -> String {
        match (&self.chat_template, &self.chat_format) {
            (Some(path), _) => format!("--chat-template {}", path.display()),
            (_, Some(name)) => format!("--chat-format {name}"),
            _ => TemplateSources::origin(checkpoint).ok().flatten().unwrap_or_default().into(),
        }
    }

    pub fn settings(&self) -> TemplateSettings {
        let variables = self.chat_template_kwargs.clone().unwrap_or_default();
        TemplateSettings { variables, tool_format: self.tool_format }
    }
}

/// Tells the operator how the model's replies will be read.
pub fn report_syntax(generator: &Generator) {
    if generator.template().is_none() {
        return;
    }
    let Detection { syntax, is_fallback } = generator.detection();
    let thinking = syntax.thinking.map(|it| format!("; thinking ends at {}", it.close));
    note(format_args!("Tool format: {}{}", syntax.format.name, thinking.unwrap_or_default()));
    if *is_fallback {
        warn(
            "the chat template writes tool calls in an unknown format, so the model is asked for \
             the generic one. See --tool-format",
        );
    }
}
