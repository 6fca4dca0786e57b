//! The fields of a request.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokenmill_chat::reply::{Grammar, Request};
use utoipa::ToSchema;

use super::input::InputItem;
use super::schemas;
use super::tools::ToolSpec;
use crate::error::ApiError;
use crate::parameters::{self, IgnoredNames};
use crate::wire::borrowed::Route;
use crate::wire::unions::{AsObject, TextOrList};
use crate::wire::{Allowances, GenerationFields, Names};

const MAX_TOP_LOGPROBS: i64 = 20;

/// Features that OpenAI hosts.
const HOSTED: [&str; 4] = ["background", "context_management", "conversation", "prompt"];

/// These have nothing to change here, or belong to a socket's frame.
const NO_EFFECT: [&str; 7] = [
    "client_metadata",
    "max_tool_calls",
    "prompt_cache_retention",
    "service_tier",
    "stream_id",
    "stream_options",
    "type",
];

#[derive(Deserialize, ToSchema)]
pub struct ResponseRequest {
    #[schema(schema_with = schemas::input)]
    pub input: Option<TextOrList<AsObject<InputItem>>>,
    /// A system message for this response alone.
    pub instructions: Option<String>,
    /// The response whose conversation this continues.
    pub previous_response_id: Option<String>,
    #[schema(value_type = Option<Vec<ToolSpec>>)]
    pub tools: Option<Vec<AsObject<ToolSpec>>>,
    #[schema(schema_with = crate::wire::schemas::text_or_object)]
    pub tool_choice: Option<Value>,
    pub parallel_tool_calls: Option<bool>,
    #[schema(value_type = Option<TextOptions>)]
    pub text: Option<AsObject<TextOptions>>,
    #[schema(value_type = Option<ReasoningOptions>)]
    pub reasoning: Option<AsObject<ReasoningOptions>>,
    /// Variables for the template.
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Overrides the media processor's settings.
    #[schema(value_type = Option<Object>)]
    pub mm_processor_kwargs: Option<Map<String, Value>>,
    pub max_output_tokens: Option<usize>,
    /// False only computes the prompt, for a later request to continue.
    generate: Option<bool>,
    #[schema(value_type = Option<CacheOptions>)]
    prompt_cache_options: Option<AsObject<CacheOptions>>,
    /// Only `message.output_text.logprobs` adds anything.
    include: Option<Vec<String>>,
    #[schema(minimum = 0, maximum = 20)]
    pub top_logprobs: Option<i64>,
    #[schema(inline)]
    pub truncation: Option<Truncation>,
    pub store: Option<bool>,
    pub stream: Option<bool>,
    /// The client's own labels.
    pub metadata: Option<BTreeMap<String, String>>,
    /// Only repeated in the response: all requests share the cache, unless `cache_salt` parts them.
    pub prompt_cache_key: Option<String>,
    /// Logged in place of `user`.
    pub safety_identifier: Option<String>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
pub struct TextOptions {
    #[serde(default, deserialize_with = "or_default")]
    format: TextFormat,
    /// Given to the template.
    #[serde(skip_serializing_if = "Option::is_none")]
    verbosity: Option<String>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum TextFormat {
    #[default]
    Text,
    JsonObject {
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Object>)]
        schema: Option<Map<String, Value>>,
    },
    JsonSchema {
        #[serde(default, deserialize_with = "or_default")]
        name: String,
        description: Option<String>,
        #[schema(value_type = Object)]
        schema: Map<String, Value>,
        /// The schema is enforced either way.
        strict: Option<bool>,
    },
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
pub struct ReasoningOptions {
    /// Given to the template as `reasoning_effort`. `none` also turns thinking off.
    effort: Option<String>,
    /// `current_turn` leaves out the reasoning from before the last user message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    context: Option<ReasoningContext>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ReasoningContext {
    Auto,
    CurrentTurn,
    AllTurns,
}

#[derive(Deserialize, ToSchema)]
struct CacheOptions {
    /// True is `generate: false`.
    prewarm: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Truncation {
    Auto,
    #[default]
    Disabled,
}

fn or_default<'de, T: Default + Deserialize<'de>, D: serde::Deserializer<'de>>(
    value: D,
) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

pub fn read(
    body: &[u8],
    ignored: &IgnoredNames,
) -> Result<(ResponseRequest, GenerationFields), ApiError> {
    let given = parameters::parse(body)?;
    let own = [parameters::declared::<ResponseRequest>(), &NO_EFFECT];
    let route = Route { path: "/v1/responses", own: &own, hosted: &HOSTED };
    Ok((parameters::read(&given)?, route.read(given, ignored)?))
}

impl ResponseRequest {
    pub fn only_prefills(&self) -> bool {
        let prewarm = self.prompt_cache_options.as_ref().and_then(|options| options.0.prewarm);
        self.generate == Some(false) || prewarm == Some(true)
    }

    pub fn drops_old_reasoning(&self) -> bool {
        self.reasoning.as_ref().and_then(|it| it.0.context) == Some(ReasoningContext::CurrentTurn)
    }

    pub fn take_variables(&mut self) -> Map<String, Value> {
        let mut variables = self.chat_template_kwargs.take().unwrap_or_default();
        if let Some(effort) = self.reasoning.as_ref().and_then(|it| it.0.effort.as_deref()) {
            variables.insert("reasoning_effort".into(), effort.into());
        }
        if let Some(verbosity) = self.text.as_ref().and_then(|it| it.0.verbosity.as_deref()) {
            variables.insert("verbosity".into(), verbosity.into());
        }
        variables
    }

    /// A request that still lacks its prompt and tools.
    pub fn sampling(
        &self,
        shared: GenerationFields,
        allowances: &Allowances,
    ) -> Result<(Request, Names), ApiError> {
        if self.top_logprobs.is_some_and(|top| !(0..=MAX_TOP_LOGPROBS).contains(&top)) {
            let expected = format!("between 0 and {MAX_TOP_LOGPROBS}");
            return Err(ApiError::out_of_range("top_logprobs", expected));
        }
        if let Some(most) = allowances.max_tokens.filter(|&it| self.max_output_tokens > Some(it)) {
            return Err(ApiError::out_of_range(
                "max_output_tokens",
                format_args!("at most {most}"),
            ));
        }
        let top = allowances.top("top_logprobs", self.top_logprobs)?.unwrap_or(0);
        let mut included = self.include.iter().flatten();
        let is_scored = top > 0 || included.any(|name| name == "message.output_text.logprobs");
        let (mut request, mut names) =
            shared.into_request(("input", Vec::new()), is_scored.then_some(top), 0, allowances)?;
        request.max_tokens = self.max_output_tokens;
        if self.only_prefills() {
            (request.max_tokens, request.min_tokens) = (Some(0), 0);
        }
        request.grammar = self.text.as_ref().and_then(|text| match &text.0.format {
            TextFormat::Text => None,
            TextFormat::JsonObject { schema: None } => Some(Grammar::JsonObject),
            TextFormat::JsonObject { schema: Some(schema) }
            | TextFormat::JsonSchema { schema, .. } => {
                Some(Grammar::JsonSchema(schema.clone().into()))
            }
        });
        names.top_logprobs = "top_logprobs";
        if request.grammar.is_some() {
            names.constraint = "text.format";
        }
        Ok((request, names))
    }
}
