//! `tools` and `tool_choice`.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenmill_chat::reply::{ToolChoice, ToolUse};
use utoipa::ToSchema;

use crate::error::{ApiError, Step};
use crate::parameters::IgnoredNames;
use crate::wire::borrowed;
use crate::wire::unions::AsObject;

#[derive(Deserialize, ToSchema)]
pub struct InputTool {
    /// A tool of any type but `custom` is skipped.
    r#type: Option<String>,
    name: Option<String>,
    description: Option<String>,
    #[schema(value_type = Option<Object>)]
    input_schema: Option<Map<String, Value>>,
    /// Shown to the model after the description.
    #[schema(value_type = Option<Vec<Object>>)]
    input_examples: Option<Vec<Map<String, Value>>>,
    /// Refuse the tool if its schema cannot be enforced in full.
    strict: Option<bool>,
    /// The tool is skipped unless this holds `direct`.
    allowed_callers: Option<Vec<String>>,
}

/// The tools that the model can call, in the chat shape, and their places in the request.
pub fn callable(
    given: Vec<AsObject<InputTool>>,
    ignored: &IgnoredNames,
) -> Result<(Vec<Value>, Vec<usize>), ApiError> {
    let (mut tools, mut places) = (Vec::new(), Vec::new());
    for (index, AsObject(tool)) in given.into_iter().enumerate() {
        if let Some(kind) = tool.r#type.as_ref().filter(|kind| *kind != "custom") {
            ignored.log(&format!("tools[type={kind}]"));
        } else if !borrowed::allows_model(tool.allowed_callers.as_deref()) {
            ignored.log(&format!("tools[name={}]", tool.name.unwrap_or_default()));
        } else {
            tools.push(tool.into_function(index)?);
            places.push(index);
        }
    }
    Ok((tools, places))
}

impl InputTool {
    fn into_function(self, index: usize) -> Result<Value, ApiError> {
        let missing =
            |field: &str| ApiError::missing(["tools".into(), Step::Index(index), field.into()]);
        let mut description = self.description.unwrap_or_default();
        for example in self.input_examples.into_iter().flatten() {
            description += &format!("\nExample input: {}", Value::from(example));
        }
        // Many templates fail on a tool without a description.
        let mut function = json!({
            "name": self.name.ok_or_else(|| missing("name"))?,
            "description": description,
            "parameters": self.input_schema.ok_or_else(|| missing("input_schema"))?,
        });
        if self.strict == Some(true) {
            function["strict"] = true.into();
        }
        Ok(json!({"type": "function", "function": function}))
    }
}

#[derive(Deserialize, ToSchema)]
pub struct InputToolChoice {
    #[schema(inline)]
    r#type: ChoiceType,
    /// For `tool`.
    name: Option<String>,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ChoiceType {
    Auto,
    Any,
    Tool,
    None,
}

impl InputToolChoice {
    pub fn into_tool_use(self) -> Result<ToolUse, ApiError> {
        let no_name = || ApiError::missing(["tool_choice".into(), "name".into()]);
        let choice = match self.r#type {
            ChoiceType::Auto => ToolChoice::Auto,
            ChoiceType::Any => ToolChoice::Required,
            ChoiceType::Tool => ToolChoice::Named(self.name.ok_or_else(no_name)?),
            ChoiceType::None => ToolChoice::None,
        };
        Ok(ToolUse { choice, parallel: self.disable_parallel_tool_use != Some(true) })
    }
}
