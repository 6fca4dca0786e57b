//! The top-level fields of a request.

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenmill_chat::prompt::{Conversation, Ending};
use tokenmill_chat::reply::{Prompt, Request, ThinkingLimit};
use utoipa::ToSchema;

use super::history::{History, InputBlock, InputMessage};
use super::options::{ContextManagement, OutputConfig, OutputFormat, ThinkingConfig};
use super::schemas;
use super::tools::{self, InputTool, InputToolChoice};
use crate::error::ApiError;
use crate::parameters::{self, IgnoredNames};
use crate::wire::borrowed::Route;
use crate::wire::unions::{AsObject, TextOrList};
use crate::wire::{Allowances, Attachments, GenerationFields, Names};

/// These need Anthropic's own infrastructure, and ignoring one would change the reply.
const REFUSED: [&str; 5] = ["compaction", "container", "mcp_servers", "resumption", "thread"];
/// These say where and how fast to compute, or ask for usage, which every reply has.
const WITHOUT_EFFECT: [&str; 5] =
    ["cache_control", "inference_geo", "service_tier", "speed", "stream_options"];

pub struct MessagesRequest {
    pub input: TokenCountRequest,
    generation: Generation,
    pub borrowed: GenerationFields,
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
    /// Variables for the template.
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Overrides the media processor's settings.
    #[schema(value_type = Option<Object>)]
    mm_processor_kwargs: Option<Map<String, Value>>,
}

#[derive(Deserialize, ToSchema)]
pub struct Generation {
    /// Clamped to the context. 0 only fills the cache.
    max_tokens: Option<usize>,
    stop_sequences: Option<Vec<String>>,
    stream: Option<bool>,
    /// Its `user_id` is logged.
    #[schema(value_type = Option<Object>)]
    metadata: Option<Map<String, Value>>,
}

/// Where the parts of a translated request came from, for errors.
pub struct Origins {
    /// For each tool that was not skipped, its place in `tools`.
    pub tools: Vec<usize>,
    pub names: Names,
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
        let own = [
            parameters::declared::<TokenCountRequest>(),
            parameters::declared::<Generation>(),
            &WITHOUT_EFFECT,
        ];
        let route = Route { path: "/v1/messages", own: &own, hosted: &REFUSED };
        let (input, generation) = (parameters::read(&given)?, parameters::read(&given)?);
        Ok(Self { input, generation, borrowed: route.read(given, ignored)? })
    }

    pub fn user(&self) -> Option<&str> {
        let id = self.generation.metadata.as_ref().and_then(|it| it.get("user_id")?.as_str());
        id.or(self.borrowed.user.as_deref())
    }

    pub fn translate(
        self,
        allowances: &Allowances,
        ignored: &IgnoredNames,
        files: Attachments,
    ) -> Result<(Request, Delivery), ApiError> {
        let max_tokens = self.generation.max_tokens;
        let max_tokens = max_tokens.ok_or_else(|| ApiError::missing(["max_tokens".into()]))?;
        if let Some(most) = allowances.max_tokens.filter(|&most| max_tokens > most) {
            return Err(ApiError::out_of_range("max_tokens", format_args!("at most {most}")));
        }
        let omits_thinking = self.input.thinking.as_ref().is_some_and(|it| it.0.is_omitted());
        let (mut request, names) =
            self.borrowed.into_request(("messages", Vec::new()), None, 0, allowances)?;
        request.max_tokens = Some(max_tokens);
        request.stop.extend(self.generation.stop_sequences.into_iter().flatten());
        let (request, origins) = self.input.add_to(request, names, ignored, files)?;
        let stream = self.generation.stream == Some(true);
        Ok((request, Delivery { stream, max_tokens, omits_thinking, origins }))
    }
}

impl TokenCountRequest {
    pub fn translate(
        self,
        ignored: &IgnoredNames,
        files: Attachments,
    ) -> Result<(Request, Origins), ApiError> {
        self.add_to(Request::batch(Vec::new()), Names::new("messages", "tools"), ignored, files)
    }

    /// Gives `request` its prompt, and what constrains the reply.
    fn add_to(
        self,
        request: Request,
        mut names: Names,
        ignored: &IgnoredNames,
        mut files: Attachments,
    ) -> Result<(Request, Origins), ApiError> {
        self.context_management.map(|it| it.0.check()).transpose()?;
        let History { messages, ending, effort } =
            History::read(self.system, self.messages, &mut files)?;
        let (tools, places) = tools::callable(self.tools.unwrap_or_default(), ignored)?;
        let tool_use = self.tool_choice.map(|it| it.0.into_tool_use()).transpose()?;
        let thinking = self.thinking.map(|it| it.0);
        let budget = thinking.as_ref().map(ThinkingConfig::budget).transpose()?.flatten();

        let config = self.output_config.map(|it| it.0).unwrap_or_default();
        let mut variables = self.chat_template_kwargs.unwrap_or_default();
        let thinks = variables.entry("enable_thinking").or_insert(false.into());
        if let Some(thinking) = thinking {
            *thinks = thinking.is_on().into();
        }
        if let Some(effort) = effort.or(config.effort) {
            variables.insert("reasoning_effort".into(), effort.for_template().into());
        }
        let (field, grammar) = config.into_grammar(self.output_format)?.unzip();
        if let Some(field) = field.filter(|_| ending == Ending::ContinueFinalMessage) {
            let message = format!("`{field}` cannot be used with a final assistant message.");
            return Err(ApiError::bad_request(field, message));
        }
        names.constraint =
            field.or((!tools.is_empty()).then_some("tools")).unwrap_or(names.constraint);
        // Of two budgets, the lower holds.
        let max_tokens = budget.into_iter().chain(request.thinking.max_tokens).min();
        let (media, media_settings) = (files.media, self.mm_processor_kwargs.unwrap_or_default());
        let conversation =
            Conversation { messages, tools, variables, ending, media, media_settings };
        let request = Request {
            prompts: vec![Prompt::Conversation(conversation)],
            grammar,
            tool_use: tool_use.unwrap_or_default(),
            thinking: ThinkingLimit { max_tokens, ..request.thinking },
            ..request
        };
        Ok((request, Origins { tools: places, names }))
    }
}
