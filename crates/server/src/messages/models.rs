//! What Anthropic's clients need in an entry of `/v1/models`.

use axum::http::HeaderMap;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

/// These are there only if the request has an `anthropic-version` header.
#[derive(Default, Serialize, ToSchema)]
pub struct AnthropicModel {
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    display_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lifecycle: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_input_tokens: Option<usize>,
}

impl AnthropicModel {
    /// `created` is in Unix time.
    pub fn new(headers: &HeaderMap, name: &str, created: u64, context: Option<usize>) -> Self {
        if !headers.contains_key("anthropic-version") {
            return Self::default();
        }
        Self {
            r#type: Some("model"),
            display_name: Some(name.into()),
            created_at: Timestamp::from_second(created as i64).ok().map(|time| time.to_string()),
            lifecycle: Some("active"),
            max_input_tokens: context,
        }
    }
}
