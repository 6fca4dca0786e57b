//! The request fields that decide how a token is chosen.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tokenmill_chat::reply::{Preferences, SamplingOverrides, ThinkingLimit};
use tokenmill_sampling::{Mirostat, MirostatVersion};
use utoipa::ToSchema;

use super::generation::{GenerationFields, or_minus_one};
use crate::error::{ApiError, Fault, Step};
use crate::parameters;

const PROCESSORS: &str = "logits_processors_args";

#[derive(Clone, Copy, Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum BiasKeys {
    InputIds,
    Tokens,
}

impl GenerationFields {
    /// The spelling that this request uses.
    pub(super) fn repetition_penalty_field(&self) -> &'static str {
        if self.repetition_penalty.is_some() { "repetition_penalty" } else { "repeat_penalty" }
    }

    pub(super) fn sampling(&self) -> Result<SamplingOverrides, ApiError> {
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
            suppressed: Vec::new(),
        })
    }

    /// With llama-cpp-python's defaults and ranges.
    pub(super) fn mirostat(&self) -> Result<Option<Mirostat>, ApiError> {
        let (tau, eta) = (self.mirostat_tau.unwrap_or(5.0), self.mirostat_eta.unwrap_or(0.1));
        for (field, value, low, high) in
            [("mirostat_tau", tau, 0.0, 10.0), ("mirostat_eta", eta, 0.001, 1.0)]
        {
            if !(low..=high).contains(&value) {
                return Err(ApiError::out_of_range(
                    field,
                    format_args!("between {low} and {high}"),
                ));
            }
        }
        let version = match self.mirostat_mode {
            None | Some(0) => return Ok(None),
            Some(1) => MirostatVersion::One,
            Some(2) => MirostatVersion::Two,
            Some(_) => return Err(ApiError::out_of_range("mirostat_mode", "0, 1 or 2")),
        };
        Ok(Some(Mirostat { version, tau, eta }))
    }

    /// Of two budgets, the lower holds.
    pub(super) fn take_thinking_limit(&mut self) -> Result<ThinkingLimit, ApiError> {
        let mut take = |name: &str| {
            let arguments = self.logits_processors_args.as_mut();
            arguments.and_then(|arguments| arguments.shift_remove(name)).unwrap_or_default()
        };
        let [budget, sentence] = ["thinking_budget", "think_stop_sentence"];
        let budget: Option<usize> = parameters::read_within(&[PROCESSORS, budget], take(budget))?;
        Ok(ThinkingLimit {
            stop_sentence: parameters::read_within(&[PROCESSORS, sentence], take(sentence))?,
            max_tokens: budget.into_iter().chain(self.reasoning_max_tokens).min(),
        })
    }

    pub(super) fn take_preferences(&mut self) -> Result<Preferences, ApiError> {
        let mut preferences = Preferences {
            bad_words: self.bad_words.take().unwrap_or_default(),
            bad_tokens: self.bad_words_token_ids.take().unwrap_or_default(),
            ..Preferences::default()
        };
        let bias = self.logit_bias.take().unwrap_or_default();
        if self.logit_bias_type == Some(BiasKeys::Tokens) {
            preferences.text_bias.extend(bias);
        } else {
            preferences.bias = by_id(bias, &["logit_bias"])?;
        }
        let arguments = self.logits_processors_args.take().into_iter().flatten();
        for (name, value) in arguments.filter(|(_, value)| !value.is_null()) {
            preferences.bias.extend(processor_bias(&name, &value)?);
        }
        Ok(preferences)
    }
}

fn processor_bias(name: &str, value: &Value) -> Result<Vec<(u32, f32)>, ApiError> {
    let path = [PROCESSORS, name];
    if name != "logit_bias" {
        let param = path.join(".").chars().take(100).collect::<String>();
        return Err(ApiError::unsupported(&param, format_args!("`{param}`")));
    }
    by_id(parameters::read_within(&path, value)?, &path)
}

fn by_id(bias: BTreeMap<String, f32>, path: &[&str]) -> Result<Vec<(u32, f32)>, ApiError> {
    let entry = |(key, bias): (String, f32)| {
        key.parse().map(|id| (id, bias)).map_err(|_| {
            let path = path.iter().copied().map(Step::from);
            ApiError::field(path, Fault::ValueError, format_args!("{key:?} is not a token id"))
        })
    };
    bias.into_iter().map(entry).collect()
}
