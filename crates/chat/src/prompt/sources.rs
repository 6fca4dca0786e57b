//! Finds the chat templates in a model's files.

use serde_json::Value;
use tokenmill_formats::{Checkpoint, Folder};

use super::PromptError;

const GGUF_KEY: &str = "tokenizer.chat_template";
const JINJA_FILE: &str = "chat_template.jinja";

/// A model may bring several templates by name. Transformers picks among these two.
#[derive(Default)]
pub struct Sources {
    pub default: Option<String>,
    /// For conversations that have tools.
    pub tool_use: Option<String>,
}

impl Sources {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self, PromptError> {
        Ok(Self::find(checkpoint)?.0)
    }

    /// The file or the GGUF key that holds the default one, if there is one.
    pub fn origin(checkpoint: &Checkpoint) -> Result<Option<&'static str>, PromptError> {
        let (sources, origin) = Self::find(checkpoint)?;
        Ok(sources.default.map(|_| origin))
    }

    fn find(checkpoint: &Checkpoint) -> Result<(Self, &'static str), PromptError> {
        match checkpoint {
            Checkpoint::Folder(folder) => Self::from_folder(folder),
            Checkpoint::Gguf(file) => {
                let read = |key| file.metadata().string(key).map(|text| text.map(str::to_owned));
                let tool_use = read("tokenizer.chat_template.tool_use")?;
                Ok((Self { default: read(GGUF_KEY)?, tool_use }, GGUF_KEY))
            }
        }
    }

    fn from_folder(folder: &Folder) -> Result<(Self, &'static str), PromptError> {
        if let Some(default) = folder.text(JINJA_FILE)? {
            let tool_use = folder.text("additional_chat_templates/tool_use.jinja")?;
            return Ok((Self { default: Some(default), tool_use }, JINJA_FILE));
        }
        for file in ["tokenizer_config.json", "chat_template.json"] {
            let settings = folder.json(file)?.unwrap_or_default();
            let templates = &settings["chat_template"];
            if templates.is_null() {
                continue;
            }
            let named = |name: &str| {
                let source = match templates {
                    Value::Array(list) => {
                        &list.iter().find(|entry| entry["name"] == name)?["template"]
                    }
                    map => &map[name],
                };
                source.as_str()
            };
            let default = templates.as_str().or_else(|| named("default")).ok_or_else(|| {
                PromptError::InvalidTemplate(format!(
                    "chat_template in {file} is neither text nor a list with one named \"default\""
                ))
            })?;
            let tool_use = named("tool_use").map(Into::into);
            return Ok((Self { default: Some(default.into()), tool_use }, file));
        }
        Ok(Default::default())
    }
}
