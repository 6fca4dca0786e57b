//! A tool that a request offers.

use std::collections::HashSet;

use serde_json::{Value, json};

pub(crate) const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    /// Needs no escaping in any format.
    pub name: String,
    /// A JSON schema, always written as an object.
    pub parameters: Value,
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("tool {index}: {problem}")]
pub struct InvalidTool {
    pub index: usize,
    pub problem: String,
}

impl Tool {
    /// Reads tools of the form `{"type":"function","function":{"name":..,"parameters":..}}`.
    pub fn list(tools: &[Value]) -> Result<Vec<Self>, InvalidTool> {
        let mut names = HashSet::new();
        let read = tools.iter().enumerate().map(|(index, tool)| {
            let tool = Self::read(tool).map_err(|problem| InvalidTool { index, problem })?;
            if !names.insert(tool.name.clone()) {
                let problem = format!("an earlier tool is also named `{}`", tool.name);
                return Err(InvalidTool { index, problem });
            }
            Ok(tool)
        });
        read.collect()
    }

    fn read(tool: &Value) -> Result<Self, String> {
        if !(tool["type"].is_null() || tool["type"] == "function") {
            return Err("`type` must be `function`".into());
        }
        let function = &tool["function"];
        let name = function["name"].as_str().ok_or("`function.name` must be a string")?;
        if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_name_character) {
            return Err(format!(
                "the name must have 1 to {MAX_NAME_BYTES} characters, each an ASCII letter, a \
                 digit or one of `_-.:/`"
            ));
        }
        let parameters = match &function["parameters"] {
            Value::Null => {
                json!({"type": "object", "properties": {}, "additionalProperties": false})
            }
            schema @ Value::Object(_) => schema.clone(),
            _ => return Err("`parameters` must be a JSON schema, written as an object".into()),
        };
        let strict = match function["strict"] {
            Value::Null => false,
            Value::Bool(strict) => strict,
            _ => return Err("`strict` must be true or false".into()),
        };
        Ok(Self { name: name.into(), parameters, strict })
    }
}

pub(crate) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.:/".contains(character)
}
