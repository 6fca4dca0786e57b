//! A chat request's tools, and its choice among them, in today's fields and the legacy ones.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenmill_chat::reply::ToolChoice;
use utoipa::ToSchema;

use super::unions::{AsObject, TextOrObject};
use crate::error::ApiError;
use crate::parameters;

// A template prints a tool as the client wrote it, so the next two types only check its shape.

#[derive(Deserialize, ToSchema)]
pub struct ChatTool {
    /// Only `function`, the default, is served.
    r#type: Option<String>,
    #[schema(value_type = ChatFunction)]
    function: Option<AsObject<ChatFunction>>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct ChatFunction {
    #[serde(rename = "name")]
    _name: String,
    #[serde(rename = "description")]
    _description: Option<String>,
    /// A JSON Schema for the arguments.
    #[serde(rename = "parameters")]
    #[schema(value_type = Option<Object>)]
    _parameters: Option<Map<String, Value>>,
    /// Refuse a schema that cannot be enforced in full.
    #[serde(rename = "strict")]
    _strict: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum ChatToolMode {
    Auto,
    None,
    Required,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct ChatToolSelection {
    #[schema(inline)]
    r#type: Option<SelectionType>,
    #[schema(inline, value_type = Option<FunctionName>)]
    function: Option<AsObject<FunctionName>>,
    #[schema(inline, value_type = Option<ChatAllowedTools>)]
    allowed_tools: Option<AsObject<ChatAllowedTools>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum SelectionType {
    Function,
    AllowedTools,
}

#[derive(Deserialize, ToSchema)]
struct ChatAllowedTools {
    #[schema(inline)]
    mode: Option<ChatToolMode>,
    #[schema(inline, value_type = Vec<ChatAllowedTool>)]
    tools: Vec<AsObject<ChatAllowedTool>>,
}

#[derive(Deserialize, ToSchema)]
struct ChatAllowedTool {
    #[schema(inline, value_type = FunctionName)]
    function: AsObject<FunctionName>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct FunctionName {
    name: String,
}

/// The tools in `tools`, as a template reads them.
pub fn read_tools(given: Vec<Value>) -> Result<Vec<Value>, ApiError> {
    let checked: Vec<AsObject<ChatTool>> = parameters::read_list("tools", &given)?;
    for (index, AsObject(tool)) in checked.into_iter().enumerate() {
        if let Some(other) = tool.r#type.filter(|kind| kind != "function") {
            let param = format!("tools[{index}].type");
            return Err(ApiError::unsupported(&param, format_args!("`{other}` tools in a chat")));
        }
        if tool.function.is_none() {
            return Err(ApiError::missing(["tools".into(), index.into(), "function".into()]));
        }
    }
    let complete = |mut tool: Value| {
        drop_nulls(&mut tool["function"]);
        if tool["type"].is_null() { wrap(tool["function"].take()) } else { tool }
    };
    Ok(given.into_iter().map(complete).collect())
}

/// The same for `functions`.
pub(super) fn read_functions(mut given: Vec<Value>) -> Result<Vec<Value>, ApiError> {
    parameters::read_list::<AsObject<ChatFunction>>("functions", &given)?;
    given.iter_mut().for_each(drop_nulls);
    Ok(given.into_iter().map(wrap).collect())
}

fn wrap(function: Value) -> Value {
    json!({"type": "function", "function": function})
}

fn drop_nulls(function: &mut Value) {
    if let Some(fields) = function.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
}

pub(super) fn read_tool_choice(given: TextOrObject) -> Result<ToolChoice, ApiError> {
    const FIELD: &str = "tool_choice";
    let selection: ChatToolSelection = match given {
        TextOrObject::Text(mode) => return read_mode(FIELD, mode),
        TextOrObject::Object(fields) => parameters::read_within(&[FIELD], fields)?,
    };
    let missing = |name: &str| ApiError::missing([FIELD.into(), name.into()]);
    if !matches!(selection.r#type, Some(SelectionType::AllowedTools)) {
        return Ok(ToolChoice::Named(
            selection.function.ok_or_else(|| missing("function"))?.0.name,
        ));
    }
    let AsObject(allowed) = selection.allowed_tools.ok_or_else(|| missing("allowed_tools"))?;
    let names = allowed.tools.into_iter().map(|tool| tool.0.function.0.name).collect();
    Ok(match allowed.mode {
        Some(ChatToolMode::None) => ToolChoice::None,
        mode => ToolChoice::Among { names, required: matches!(mode, Some(ChatToolMode::Required)) },
    })
}

pub(super) fn read_function_call(given: TextOrObject) -> Result<ToolChoice, ApiError> {
    const FIELD: &str = "function_call";
    match given {
        TextOrObject::Text(mode) => read_mode(FIELD, mode),
        TextOrObject::Object(fields) => {
            Ok(ToolChoice::Named(parameters::read_within::<FunctionName>(&[FIELD], fields)?.name))
        }
    }
}

fn read_mode(field: &str, mode: String) -> Result<ToolChoice, ApiError> {
    Ok(match parameters::read_within(&[field], Value::from(mode))? {
        ChatToolMode::Auto => ToolChoice::Auto,
        ChatToolMode::None => ToolChoice::None,
        ChatToolMode::Required => ToolChoice::Required,
    })
}
