//! The request fields for thinking, the form of the answer, and editing the context.

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenmill_chat::reply::Grammar;
use utoipa::ToSchema;

use crate::error::ApiError;
use crate::wire::unions::AsObject;

#[derive(Deserialize, ToSchema)]
pub struct ThinkingConfig {
    #[schema(inline)]
    r#type: ThinkingType,
    /// For `enabled`. After this many tokens thinking is closed, and the answer goes on.
    budget_tokens: Option<usize>,
    /// Only `omitted` has an effect: thinking is never summarized.
    display: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ThinkingType {
    Enabled,
    Adaptive,
    Disabled,
}

impl ThinkingConfig {
    pub fn is_on(&self) -> bool {
        self.r#type != ThinkingType::Disabled
    }

    pub fn is_omitted(&self) -> bool {
        self.display.as_deref() == Some("omitted")
    }

    pub fn budget(&self) -> Result<Option<usize>, ApiError> {
        match (self.r#type, self.budget_tokens) {
            (ThinkingType::Enabled, None) => {
                Err(ApiError::missing(["thinking".into(), "budget_tokens".into()]))
            }
            // Some models think whatever their template is told.
            (ThinkingType::Disabled, _) => Ok(Some(0)),
            (_, budget) => Ok(budget),
        }
    }
}

#[derive(Default, Deserialize, ToSchema)]
pub struct OutputConfig {
    /// Reaches the template as `reasoning_effort`.
    #[schema(inline)]
    pub effort: Option<Effort>,
    #[schema(value_type = Option<OutputFormat>)]
    format: Option<AsObject<OutputFormat>>,
    /// Refused unless null.
    task_budget: Option<Value>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    /// Open models are trained on three levels.
    pub fn for_template(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High | Self::Xhigh | Self::Max => "high",
        }
    }
}

#[derive(Deserialize, ToSchema)]
pub struct OutputFormat {
    #[serde(rename = "type")]
    #[schema(inline)]
    _type: OutputFormatType,
    #[schema(value_type = Object)]
    schema: Map<String, Value>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum OutputFormatType {
    JsonSchema,
}

impl OutputConfig {
    /// The grammar of the answer, and its field. `older` is the request's `output_format`.
    pub fn into_grammar(
        self,
        older: Option<AsObject<OutputFormat>>,
    ) -> Result<Option<(&'static str, Grammar)>, ApiError> {
        if self.task_budget.is_some() {
            let field = "output_config.task_budget";
            return Err(ApiError::unsupported(field, format_args!("`{field}`")));
        }
        let (field, format) = match (self.format, older) {
            (None, None) => return Ok(None),
            (Some(format), None) => ("output_config.format", format),
            (None, Some(format)) => ("output_format", format),
            (Some(_), Some(_)) => {
                let message = "Set `output_config.format` or `output_format`, not both.";
                return Err(ApiError::bad_request("output_format", message));
            }
        };
        Ok(Some((field, Grammar::JsonSchema(format.0.schema.into()))))
    }
}

#[derive(Deserialize, ToSchema)]
pub struct ContextManagement {
    #[schema(value_type = Option<Vec<ContextEdit>>)]
    edits: Option<Vec<AsObject<ContextEdit>>>,
}

#[derive(Deserialize, ToSchema)]
struct ContextEdit {
    r#type: String,
    keep: Option<Value>,
}

impl ContextManagement {
    /// Claude Code always sends an edit that clears thinking, but keeps all of it.
    pub fn check(self) -> Result<(), ApiError> {
        for (index, AsObject(edit)) in self.edits.into_iter().flatten().enumerate() {
            let keeps_all = edit.keep.is_some_and(|keep| keep == "all" || keep["type"] == "all");
            if !(keeps_all && edit.r#type.starts_with("clear_thinking_")) {
                let field = format!("context_management.edits[{index}]");
                let what = format_args!("the context edit `{}`", edit.r#type);
                return Err(ApiError::unsupported(&field, what));
            }
        }
        Ok(())
    }
}
