//! The request fields that chat and completions share.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenmill_chat::reply::{Prompt, Request, Scoring};
use utoipa::ToSchema;

use super::sampling::BiasKeys;
use super::schemas;
use super::structure::ResponseFormat;
use super::unions::{AsObject, TextOrList, TextOrObject};
use crate::error::ApiError;
use crate::transfer::{DisaggregateInfo, KvTransferParams};

/// Every chunk repeats the id.
const MAX_REQUEST_ID_BYTES: usize = 256;

#[derive(Deserialize, ToSchema)]
pub struct GenerationFields {
    /// An id or alias. With one model served, any name means that one.
    #[serde(rename = "model")]
    _model: Option<String>,
    /// Only logged.
    pub user: Option<String>,
    /// The reply's id, after the usual prefix.
    request_id: Option<String>,
    /// The first tokens of an answer to resume.
    completion_token_ids: Option<Vec<u32>>,
    /// Choices per prompt.
    #[schema(minimum = 1, maximum = 128)]
    n: Option<u32>,
    /// Generate this many, and keep the `n` with the best mean logprob.
    #[schema(minimum = 1, maximum = 128)]
    best_of: Option<u32>,

    max_tokens: Option<usize>,
    /// Beats `max_tokens`.
    max_completion_tokens: Option<usize>,
    min_tokens: Option<usize>,
    #[schema(schema_with = schemas::stop)]
    stop: Option<TextOrList<String>>,
    stop_token_ids: Option<Vec<u32>>,
    include_stop_str_in_output: Option<bool>,
    ignore_eos: Option<bool>,
    /// After this many tokens of thinking, its closing marker is forced.
    pub(super) reasoning_max_tokens: Option<usize>,

    /// 0 is greedy.
    #[schema(minimum = 0, maximum = 2)]
    pub(super) temperature: Option<f32>,
    /// 0 or -1 is off.
    #[schema(minimum = -1)]
    pub(super) top_k: Option<i64>,
    #[schema(minimum = 0, maximum = 1)]
    pub(super) top_p: Option<f32>,
    #[schema(minimum = 0, maximum = 1)]
    pub(super) min_p: Option<f32>,
    #[schema(exclusive_minimum = 0)]
    pub(super) repetition_penalty: Option<f32>,
    /// Another name for `repetition_penalty`.
    #[schema(exclusive_minimum = 0)]
    pub(super) repeat_penalty: Option<f32>,
    #[schema(minimum = -2, maximum = 2)]
    pub(super) frequency_penalty: Option<f32>,
    #[schema(minimum = -2, maximum = 2)]
    pub(super) presence_penalty: Option<f32>,
    /// -1 is random.
    #[schema(minimum = -1)]
    pub(super) seed: Option<i64>,
    /// 0 is off.
    #[schema(maximum = 2)]
    pub(super) mirostat_mode: Option<u32>,
    #[schema(minimum = 0, maximum = 10)]
    pub(super) mirostat_tau: Option<f32>,
    #[schema(minimum = 0.001, maximum = 1)]
    pub(super) mirostat_eta: Option<f32>,
    /// Added to logits. Keys are ids, or text if `logit_bias_type` is `tokens`.
    pub(super) logit_bias: Option<BTreeMap<String, f32>>,
    #[schema(inline)]
    pub(super) logit_bias_type: Option<BiasKeys>,
    /// May hold a further `logit_bias` by id, `thinking_budget` and `think_stop_sentence`.
    #[schema(value_type = Option<Object>)]
    pub(super) logits_processors_args: Option<Map<String, Value>>,
    pub(super) bad_words: Option<Vec<String>>,
    pub(super) bad_words_token_ids: Option<Vec<u32>>,

    #[schema(value_type = Option<ResponseFormat>)]
    pub(super) response_format: Option<AsObject<ResponseFormat>>,
    #[schema(schema_with = schemas::text_or_object)]
    pub(super) guided_json: Option<TextOrObject>,
    pub(super) guided_regex: Option<String>,
    pub(super) guided_choice: Option<Vec<String>>,
    /// GBNF or Lark.
    pub(super) guided_grammar: Option<String>,
    /// Another name for `guided_grammar`.
    pub(super) grammar: Option<String>,
    #[schema(schema_with = schemas::text_or_object)]
    pub(super) structural_tag: Option<TextOrObject>,

    /// Score the prompt, with this many alternatives. -1 is the whole vocabulary.
    #[schema(minimum = -1)]
    prompt_logprobs: Option<i64>,
    temp_scaled_logprobs: Option<bool>,
    top_p_normalized_logprobs: Option<bool>,
    include_logprobs_decode_token: Option<bool>,
    include_draft_logprobs: Option<bool>,
    return_token_ids: Option<bool>,

    stream: Option<bool>,
    #[schema(value_type = Option<StreamOptions>)]
    stream_options: Option<AsObject<StreamOptions>>,
    /// Merge this many tokens into one chunk.
    #[schema(minimum = 1)]
    max_streaming_response_tokens: Option<usize>,
    collect_metrics: Option<bool>,

    /// Lower goes first.
    priority: Option<i64>,
    /// Requests share cached prefixes only if their salts are equal.
    #[schema(min_length = 1, max_length = 1024)]
    cache_salt: Option<String>,
    /// Only logged.
    pub mm_hashes: Option<Vec<Value>>,
    /// The replica to serve this, counted from 0. If it cannot, another does.
    gpu_preference: Option<i64>,
    /// A listed peer that is to compute the prompt. Otherwise it is computed here.
    #[schema(value_type = Option<DisaggregateInfo>)]
    pub disaggregate_info: Option<AsObject<DisaggregateInfo>>,
    #[schema(value_type = Option<KvTransferParams>)]
    pub kv_transfer_params: Option<AsObject<KvTransferParams>>,
}

#[derive(Deserialize, ToSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
    continuous_usage_stats: Option<bool>,
}

/// What the model and the operator let a request ask for.
pub struct Allowances {
    pub vocab_size: usize,
    pub max_logprobs: Option<usize>,
    pub max_tokens: Option<usize>,
    pub templates: bool,
    pub split_completions: bool,
}

impl Allowances {
    /// Reads a number of alternatives to list for each token.
    pub fn top(&self, field: &str, value: Option<i64>) -> Result<Option<usize>, ApiError> {
        let top = or_minus_one(field, value, self.vocab_size as u64)?.map(|top| top as usize);
        match self.max_logprobs {
            Some(limit) if top > Some(limit) => {
                let expected = format!("between 0 and {limit}, this server's limit");
                Err(ApiError::out_of_range(field, expected))
            }
            _ => Ok(top),
        }
    }
}

/// The fields in which a request gave things that have several names, for errors.
#[derive(Clone, Copy)]
pub struct Names {
    pub prompt: &'static str,
    pub template: &'static str,
    pub top_logprobs: &'static str,
    pub repetition_penalty: &'static str,
    /// The grammar, or without one the bans.
    pub constraint: &'static str,
    pub tools: &'static str,
    pub tool_choice: &'static str,
}

impl Names {
    /// For a request with its prompt and its grammar in these fields, and otherwise the usual names.
    pub const fn new(prompt: &'static str, constraint: &'static str) -> Self {
        let (top_logprobs, repetition_penalty) = ("logprobs", "repetition_penalty");
        let (template, tools, tool_choice) = (prompt, "tools", "tool_choice");
        Self { prompt, template, top_logprobs, repetition_penalty, constraint, tools, tool_choice }
    }
}

/// How the client wants its reply.
pub struct Delivery {
    pub request_id: Option<String>,
    pub stream: bool,
    /// Whether a stream ends with a chunk of only usage.
    pub final_usage: bool,
    pub running_usage: bool,
    pub metrics: bool,
    pub token_text: bool,
    pub draft_logprobs: bool,
}

impl GenerationFields {
    pub fn delivery(&self) -> Result<Delivery, ApiError> {
        let options = self.stream_options.as_ref().map(|options| &options.0);
        let include = options.and_then(|options| options.include_usage);
        let continuous = options.and_then(|options| options.continuous_usage_stats);
        let stream = self.stream == Some(true);
        if !stream && include.or(continuous).is_some() {
            let message = "`stream_options` can only be set when `stream` is true.";
            return Err(ApiError::bad_request("stream_options", message));
        }
        if stream && self.best_of.is_some_and(|count| count > self.n.unwrap_or(1)) {
            let message = "A reply cannot be streamed when `best_of` is above `n`.";
            return Err(ApiError::bad_request("best_of", message));
        }
        Ok(Delivery {
            request_id: read_request_id(self.request_id.as_deref())?,
            stream,
            final_usage: include.unwrap_or(options.is_some()),
            running_usage: continuous == Some(true),
            metrics: self.collect_metrics == Some(true),
            token_text: self.include_logprobs_decode_token != Some(false),
            draft_logprobs: self.include_draft_logprobs == Some(true),
        })
    }

    /// A request for the `prompts` in `field`, whose token limit must be at least `least_tokens`.
    pub fn into_request(
        mut self,
        (field, prompts): (&'static str, Vec<Prompt>),
        logprobs: Option<usize>,
        least_tokens: usize,
        allowances: &Allowances,
    ) -> Result<(Request, Names), ApiError> {
        let (grammar_field, grammar) = self.take_grammar()?.unzip();
        let bans = if self.bad_words.is_some() { "bad_words" } else { "bad_words_token_ids" };
        let names = Names {
            repetition_penalty: self.repetition_penalty_field(),
            ..Names::new(field, grammar_field.unwrap_or(bans))
        };
        let request = Request {
            choices: self.n.unwrap_or(1),
            best_of: self.best_of,
            sampling: self.sampling()?,
            mirostat: self.mirostat()?,
            thinking: self.take_thinking_limit()?,
            preferences: self.take_preferences()?,
            grammar,
            max_tokens: self.token_limit(least_tokens, allowances.max_tokens)?,
            fallback_max_tokens: allowances.max_tokens,
            min_tokens: self.min_tokens.unwrap_or(0),
            stop: match self.stop {
                Some(TextOrList::Text(stop)) => vec![stop],
                Some(TextOrList::List(stops)) => stops,
                None => Vec::new(),
            },
            stop_tokens: self.stop_token_ids.unwrap_or_default(),
            keep_stop: self.include_stop_str_in_output == Some(true),
            ignore_eos: self.ignore_eos == Some(true),
            resumed: self.completion_token_ids.unwrap_or_default(),
            scoring: Scoring {
                logprobs,
                prompt_logprobs: allowances.top("prompt_logprobs", self.prompt_logprobs)?,
                by_draft_model: self.include_draft_logprobs == Some(true),
                at_temperature: self.temp_scaled_logprobs == Some(true),
                within_top_p: self.top_p_normalized_logprobs == Some(true),
            },
            verbatim: self.return_token_ids == Some(true),
            tokens_per_delta: self.max_streaming_response_tokens.unwrap_or(1),
            priority: self.priority.unwrap_or(0),
            cache_salt: self.cache_salt.map(Into::into),
            replica: preferred_replica(self.gpu_preference),
            ..Request::batch(prompts)
        };
        Ok((request, names))
    }

    fn token_limit(&self, least: usize, most: Option<usize>) -> Result<Option<usize>, ApiError> {
        let (field, limit) = match self.max_completion_tokens {
            Some(limit) => ("max_completion_tokens", Some(limit)),
            None => ("max_tokens", self.max_tokens),
        };
        match (limit, most) {
            (Some(limit), _) if limit < least => {
                Err(ApiError::out_of_range(field, format_args!("at least {least}")))
            }
            (Some(limit), Some(most)) if limit > most => {
                Err(ApiError::out_of_range(field, format_args!("at most {most}")))
            }
            _ => Ok(limit),
        }
    }
}

/// An empty id is none.
pub fn read_request_id(id: Option<&str>) -> Result<Option<String>, ApiError> {
    if id.is_some_and(|id| id.len() > MAX_REQUEST_ID_BYTES) {
        let expected = format!("at most {MAX_REQUEST_ID_BYTES} bytes long");
        return Err(ApiError::out_of_range("request_id", expected));
    }
    Ok(id.filter(|id| !id.is_empty()).map(Into::into))
}

/// A negative number names no replica, and a preference never fails a request.
pub fn preferred_replica(gpu_preference: Option<i64>) -> Option<usize> {
    gpu_preference?.try_into().ok()
}

/// Reads a field that is a natural number, or -1 to mean `special`.
pub(super) fn or_minus_one(
    field: &str,
    value: Option<i64>,
    special: u64,
) -> Result<Option<u64>, ApiError> {
    match value {
        Some(-1) => Ok(Some(special)),
        Some(..-1) => Err(ApiError::out_of_range(field, "at least -1")),
        natural => Ok(natural.map(i64::unsigned_abs)),
    }
}
