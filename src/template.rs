//! The flags that change how a conversation becomes a prompt.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use tokenmill_chat::prompt::ChatTemplate;
use tokenmill_formats::Checkpoint;
use tokenmill_tokenizer::Tokenizer;

use crate::terminal::warn;
use crate::text_file;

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
}

fn variables(text: &str) -> Result<Map<String, Value>, String> {
    let variables: Map<String, Value> = serde_json::from_str(text)
        .map_err(|_| r#"give an object, such as {"enable_thinking": false}"#)?;
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match variables.keys().find(|name| !is_name(name)) {
        Some(name) => Err(format!("`{name}` cannot be the name of a variable")),
        None => Ok(variables),
    }
}

impl TemplateArgs {
    pub fn read(
        &self,
        checkpoint: &Checkpoint,
        tokenizer: &Tokenizer,
    ) -> Result<Option<ChatTemplate>> {
        let template = match (&self.chat_template, &self.chat_format) {
            (Some(_), Some(_)) => anyhow::bail!("give --chat-template or --chat-format, not both"),
            // These formats read no variables.
            (None, Some(name)) => return Ok(Some(ChatTemplate::named(name, tokenizer)?)),
            (Some(path), None) => {
                let read = || anyhow::Ok(ChatTemplate::new(&text_file::read(path)?, tokenizer)?);
                Some(read().with_context(|| format!("--chat-template {}", path.display()))?)
            }
            // Raw prompts work without a template, so a bad one need not stop the model.
            (None, None) => {
                ChatTemplate::from_checkpoint(checkpoint, tokenizer).unwrap_or_else(|error| {
                    warn(format_args!("only raw prompts will work: {error}"));
                    None
                })
            }
        };
        let (Some(template), Some(variables)) = (&template, &self.chat_template_kwargs) else {
            return Ok(template);
        };
        // The line break after a block is dropped, so this writes nothing.
        let defaults = variables.iter().map(|(name, value)| {
            let value = literal(value);
            format!("{{% set {name} = {name} if {name} is defined else {value} %}}\n")
        });
        let source = defaults.collect::<String>() + template.source();
        Ok(Some(ChatTemplate::new(&source, tokenizer).context("--chat-template-kwargs")?))
    }
}

/// Jinja reads JSON, except that its null is `none`.
fn literal(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(literal)).join(",")),
        Value::Object(map) => {
            let entry = |(key, value): (&String, _)| {
                format!("{}: {}", Value::from(key.as_str()), literal(value))
            };
            format!("{{{} }}", Vec::from_iter(map.iter().map(entry)).join(","))
        }
        _ => value.to_string(),
    }
}
