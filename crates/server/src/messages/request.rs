//! The top-level fields of a request.

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenmill_chat::prompt::{Conversation, Ending};
use tokenmill_chat::reply::{Prompt, Request, SamplingOverrides};
use utoipa::ToSchema;

use super::history::{History, InputBlock, InputMessage};
use super::options::{ContextManagement, OutputConfig, OutputFormat, ThinkingConfig};
use super::schemas;
use super::tools::{self, InputTool, InputToolChoice};
use crate::error::ApiError;
use crate::parameters::{self, IgnoredNames};
use crate::state::State;
use crate::wire::unions::{AsObject, TextOrList};

/// These need Anthropic's own infrastructure, and ignoring one would change the reply.
const REFUSED: [&str; 5] = ["compaction", "container", "mcp_servers", "resumption", "thread"];
/// These say where and how fast to compute, which changes no reply.
const WITHOUT_EFFECT: [&str; 4] = ["cache_control", "inference_geo", "service_tier", "speed"];

pub struct MessagesRequest {
    pub input: TokenCountRequest,
    generation: Generation,
}

/// The fields that decide the prompt.
#[derive(Deserialize, ToSchema)]
pub struct TokenCountRequest {
    /// An id or alias. With one model served, any name means that one.
    #[serde(rename = "model")]
    _model: Option<String>,
    #[schema(value_type = Vec<InputMessage>, min_items = 1)]
    messages: Vec<AsObject<InputMessage>>,
    #[schema(schema_with = schemas::content)]
    system: Option<TextOrList<AsObject<InputBlock>>>,
    #[schema(value_type = Option<Vec<InputTool>>)]
    tools: Option<Vec<AsObject<InputTool>>>,
    #[schema(value_type = Option<InputToolChoice>)]
    tool_choice: Option<AsObject<InputToolChoice>>,
    #[schema(value_type = Option<ThinkingConfig>)]
    thinking: Option<AsObject<ThinkingConfig>>,
    #[schema(value_type = Option<OutputConfig>)]
    output_config: Option<AsObject<OutputConfig>>,
    /// An older name for `output_config.format`.
    #[schema(value_type = Option<OutputFormat>)]
    output_format: Option<AsObject<OutputFormat>>,
    /// Refused unless it removes nothing.
    #[schema(value_type = Option<ContextManagement>)]
    context_management: Option<AsObject<ContextManagement>>,
}

#[derive(Deserialize, ToSchema)]
pub struct Generation {
    /// Clamped to the context. 0 only fills the cache.
    max_tokens: Option<usize>,
    stop_sequences: Option<Vec<String>>,
    stream: Option<bool>,
    /// 0 is greedy.
    #[schema(minimum = 0, maximum = 2)]
    temperature: Option<f32>,
    #[schema(minimum = 0, maximum = 1)]
    top_p: Option<f32>,
    /// 0 is off.
    top_k: Option<usize>,
    /// Its `user_id` is logged.
    #[schema(value_type = Option<Object>)]
    metadata: Option<Map<String, Value>>,
    /// Requests share cached prefixes only if their salts are equal.
    #[schema(min_length = 1, max_length = 1024)]
    cache_salt: Option<String>,
}

/// Where the parts of a translated request came from, for errors.
pub struct Origins {
    /// For each tool that was not skipped, its place in `tools`.
    pub tools: Vec<usize>,
    pub constraint: &'static str,
}

/// What writing the reply needs to know of the request.
pub struct Delivery {
    pub stream: bool,
    pub max_tokens: usize,
    pub omits_thinking: bool,
    pub origins: Origins,
}

impl MessagesRequest {
    pub fn read(body: &[u8], ignored: &IgnoredNames) -> Result<Self, ApiError> {
        let given = parameters::parse(body)?;
        let known = [
            parameters::declared::<TokenCountRequest>(),
            parameters::declared::<Generation>(),
            &WITHOUT_EFFECT,
        ];
        for (name, value) in &given {
            let name = name.as_str();
            if REFUSED.contains(&name) && !value.as_array().is_some_and(Vec::is_empty) {
                return Err(ApiError::unsupported(name, format_args!("`{name}`")));
            }
            if !known.iter().any(|names| names.contains(&name)) {
                ignored.log(name);
            }
        }
        Ok(Self { input: parameters::read(&given)?, generation: parameters::read(&given)? })
    }

    pub fn user(&self) -> Option<&str> {
        self.generation.metadata.as_ref()?.get("user_id")?.as_str()
    }

    pub fn translate(self, state: &State) -> Result<(Request, Delivery), ApiError> {
        let Generation { temperature, top_p, top_k, .. } = self.generation;
        let max_tokens = self.generation.max_tokens;
        let max_tokens = max_tokens.ok_or_else(|| ApiError::missing(["max_tokens".into()]))?;
        if let Some(most) = state.settings.max_tokens_limit.filter(|&most| max_tokens > most) {
            return Err(ApiError::out_of_range("max_tokens", format_args!("at most {most}")));
        }
        let omits_thinking = self.input.thinking.as_ref().is_some_and(|it| it.0.is_omitted());
        let (request, origins) = self.input.translate(&state.ignored)?;
        let request = Request {
            max_tokens: Some(max_tokens),
            stop: self.generation.stop_sequences.unwrap_or_default(),
            sampling: SamplingOverrides { temperature, top_p, top_k, ..Default::default() },
            cache_salt: self.generation.cache_salt.map(Into::into),
            ..request
        };
        let stream = self.generation.stream == Some(true);
        Ok((request, Delivery { stream, max_tokens, omits_thinking, origins }))
    }
}

impl TokenCountRequest {
    pub fn translate(self, ignored: &IgnoredNames) -> Result<(Request, Origins), ApiError> {
        self.context_management.map(|it| it.0.check()).transpose()?;
        let History { messages, ending, effort } = History::read(self.system, self.messages)?;
        let (tools, places) = tools::callable(self.tools.unwrap_or_default(), ignored)?;
        let tool_use = self.tool_choice.map(|it| it.0.into_tool_use()).transpose()?;
        let thinking = self.thinking.map(|it| it.0);
        let limit = thinking.as_ref().map(ThinkingConfig::limit).transpose()?;

        let config = self.output_config.map(|it| it.0).unwrap_or_default();
        let mut variables = Map::new();
        variables.insert("enable_thinking".into(), thinking.is_some_and(|it| it.is_on()).into());
        if let Some(effort) = effort.or(config.effort) {
            variables.insert("reasoning_effort".into(), effort.for_template().into());
        }
        let (field, grammar) = config.into_grammar(self.output_format)?.unzip();
        if let Some(field) = field.filter(|_| ending == Ending::ContinueFinalMessage) {
            let message = format!("`{field}` cannot be used with a final assistant message.");
            return Err(ApiError::bad_request(field, message));
        }
        let request = Request {
            grammar,
            tool_use: tool_use.unwrap_or_default(),
            thinking: limit.unwrap_or_default(),
            ..Request::new(Prompt::Conversation(Conversation {
                messages,
                tools,
                variables,
                ending,
            }))
        };
        Ok((request, Origins { tools: places, constraint: field.unwrap_or("tools") }))
    }
}
