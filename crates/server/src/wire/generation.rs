//! The request fields that chat and completions share.

use std::time::Instant;

use serde::Deserialize;
use tokenmill_chat::reply::{Prompt, Request, SamplingOverrides};

use super::unions::TextOrList;
use crate::error::ApiError;

#[derive(Deserialize)]
pub struct GenerationFields {
    /// With one model served, any name means that one.
    pub model: Option<String>,
    /// Only logged.
    pub user: Option<String>,
    n: Option<u32>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    repeat_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    seed: Option<i64>,
    stop: Option<TextOrList<String>>,
    stop_token_ids: Option<Vec<u32>>,
    ignore_eos: Option<bool>,
    priority: Option<i64>,
    cache_salt: Option<String>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
    continuous_usage_stats: Option<bool>,
}

/// How the client wants its reply.
pub enum Delivery {
    Whole,
    Stream { final_usage: bool, running_usage: bool },
}

impl GenerationFields {
    pub fn delivery(&self) -> Result<Delivery, ApiError> {
        let options = self.stream_options.as_ref();
        let include = options.and_then(|options| options.include_usage);
        let continuous = options.and_then(|options| options.continuous_usage_stats);
        if self.stream == Some(true) {
            let final_usage = include.unwrap_or(options.is_some());
            Ok(Delivery::Stream { final_usage, running_usage: continuous == Some(true) })
        } else if include.or(continuous).is_some() {
            let message = "`stream_options` can only be set when `stream` is true.";
            Err(ApiError::bad_request("stream_options", message))
        } else {
            Ok(Delivery::Whole)
        }
    }

    /// The spelling that this request uses.
    pub fn repetition_penalty_field(&self) -> &'static str {
        if self.repetition_penalty.is_some() { "repetition_penalty" } else { "repeat_penalty" }
    }

    /// A request for `prompts`, whose token limit must be at least `least_tokens`.
    pub(super) fn into_request(
        self,
        prompts: Vec<Prompt>,
        least_tokens: usize,
    ) -> Result<Request, ApiError> {
        let (field, max_tokens) = match self.max_completion_tokens {
            Some(limit) => ("max_completion_tokens", Some(limit)),
            None => ("max_tokens", self.max_tokens),
        };
        if max_tokens.is_some_and(|limit| limit < least_tokens) {
            return Err(ApiError::out_of_range(field, format_args!("at least {least_tokens}")));
        }
        Ok(Request {
            prompts,
            choices: self.n.unwrap_or(1),
            sampling: self.sampling()?,
            max_tokens,
            stop: match self.stop {
                Some(TextOrList::Text(stop)) => vec![stop],
                Some(TextOrList::List(stops)) => stops,
                None => Vec::new(),
            },
            stop_tokens: self.stop_token_ids.unwrap_or_default(),
            ignore_eos: self.ignore_eos.unwrap_or(false),
            logprobs: None,
            echo: false,
            priority: self.priority.unwrap_or(0),
            cache_salt: self.cache_salt.map(Into::into),
            arrival: Instant::now(),
        })
    }

    fn sampling(&self) -> Result<SamplingOverrides, ApiError> {
        if self.repetition_penalty.zip(self.repeat_penalty).is_some_and(|(one, other)| one != other)
        {
            let message = "`repeat_penalty` and `repetition_penalty` are one setting, but differ.";
            return Err(ApiError::bad_request("repeat_penalty", message));
        }
        Ok(SamplingOverrides {
            temperature: self.temperature,
            top_k: or_minus_one("top_k", self.top_k, 0)?.map(|k| k as usize),
            top_p: self.top_p,
            min_p: self.min_p,
            repetition_penalty: self.repetition_penalty.or(self.repeat_penalty),
            frequency_penalty: self.frequency_penalty,
            presence_penalty: self.presence_penalty,
            seed: or_minus_one("seed", self.seed, fastrand::u64(..))?,
        })
    }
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
