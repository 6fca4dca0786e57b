//! Parameters that other servers define and this one does not serve.
//!
//! Ignoring one would silently change the result, so it is refused unless its value asks for
//! nothing. To serve one, declare it in a wire type and delete its row.

use serde_json::Value;

use crate::error::ApiError;
use crate::parameters::Parameters;

/// The values, besides null, with which a parameter changes nothing.
enum Neutral {
    /// An empty string, list or object.
    Empty,
    /// Any of these, written as JSON.
    OneOf(&'static [&'static str]),
    /// 1, or the value of `n`.
    ChoiceCount,
}
use Neutral::{ChoiceCount, Empty, OneOf};

const NULL: Neutral = OneOf(&[]);
const FALSE: Neutral = OneOf(&["false"]);
const TRUE: Neutral = OneOf(&["true"]);
const ZERO: Neutral = OneOf(&["0"]);
const ONE: Neutral = OneOf(&["1"]);
const NO_TOOL: Neutral = OneOf(&[r#""none""#, r#""auto""#]);

const TABLE: &[(&str, Neutral)] = &[
    // Served on one route only.
    ("echo", FALSE),
    ("top_logprobs", ZERO),
    // Sampling.
    ("allowed_token_ids", NULL),
    ("bad_words", Empty),
    ("bad_words_token_ids", Empty),
    ("best_of", ChoiceCount),
    ("include_stop_str_in_output", FALSE),
    ("logit_bias", Empty),
    ("logits_processors_args", Empty),
    ("min_tokens", ZERO),
    ("mirostat", ZERO),
    ("mirostat_mode", ZERO),
    ("typical_p", ONE),
    ("use_beam_search", FALSE),
    // Logprobs.
    ("include_draft_logprobs", FALSE),
    ("include_logprobs_decode_token", TRUE),
    ("prompt_logprobs", NULL),
    ("temp_scaled_logprobs", FALSE),
    ("top_p_normalized_logprobs", FALSE),
    // Prompts and ids.
    ("add_generation_prompt", TRUE),
    ("add_special_tokens", NULL),
    ("chat_template", NULL),
    ("chat_template_kwargs", Empty),
    ("completion_token_ids", Empty),
    ("continue_final_message", FALSE),
    ("disable_chat_template", FALSE),
    ("prompt_token_ids", Empty),
    ("return_token_ids", FALSE),
    ("skip_special_tokens", TRUE),
    ("suffix", Empty),
    ("truncate_prompt_tokens", NULL),
    // Structured output.
    ("grammar", Empty),
    ("guided_choice", NULL),
    ("guided_grammar", NULL),
    ("guided_json", NULL),
    ("guided_regex", NULL),
    ("response_format", OneOf(&[r#"{"type":"text"}"#])),
    ("structural_tag", NULL),
    ("structured_outputs", Empty),
    // Tools and reasoning.
    ("enable_thinking", NULL),
    ("function_call", NO_TOOL),
    ("functions", Empty),
    ("reasoning_effort", NULL),
    ("reasoning_max_tokens", NULL),
    ("tool_choice", NO_TOOL),
    ("tools", Empty),
    // Media, and OpenAI's hosted features.
    ("audio", NULL),
    ("mm_processor_kwargs", Empty),
    ("modalities", OneOf(&[r#"["text"]"#])),
    ("moderation", NULL),
    ("verbosity", OneOf(&[r#""medium""#])),
    ("web_search_options", NULL),
    // Delivery.
    ("collect_metrics", FALSE),
    ("max_streaming_response_tokens", ONE),
    ("request_id", NULL),
];

impl Neutral {
    fn admits(&self, value: &Value, parameters: &Parameters) -> bool {
        match (self, value) {
            (_, Value::Null) => true,
            (Empty, Value::String(text)) => text.is_empty(),
            (Empty, Value::Array(items)) => items.is_empty(),
            (Empty, Value::Object(fields)) => fields.is_empty(),
            (Empty, _) => false,
            (OneOf(texts), _) => (texts.iter())
                .any(|text| serde_json::from_str(text).is_ok_and(|neutral| same(value, &neutral))),
            (ChoiceCount, _) => value == 1 || Some(value) == parameters.get("n"),
        }
    }
}

/// Equality under which 1.0 is 1 and a null field is absent.
fn same(value: &Value, neutral: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_f64() == neutral.as_f64(),
        Value::Object(fields) => neutral
            .as_object()
            .is_some_and(|neutral| fields.iter().filter(|(_, value)| !value.is_null()).eq(neutral)),
        _ => value == neutral,
    }
}

fn row(name: &str) -> Option<&'static Neutral> {
    TABLE.iter().find(|(known, _)| *known == name).map(|(_, neutral)| neutral)
}

/// Refuses the first parameter that is not `served` and asks for something. Returns the names that
/// the table does not know either.
pub fn check(
    parameters: &Parameters,
    served: impl Fn(&str) -> bool,
) -> Result<Vec<&str>, ApiError> {
    let mut unknown = Vec::new();
    for (name, value) in parameters.iter().filter(|(name, _)| !served(name)) {
        match row(name) {
            Some(neutral) if neutral.admits(value, parameters) => {}
            Some(_) => return Err(ApiError::unsupported(name, format_args!("`{name}`"))),
            None => unknown.push(name.as_str()),
        }
    }
    if served("metadata") {
        check_metadata(parameters, served)?;
    }
    Ok(unknown)
}

/// FastDeploy reads parameters from a chat request's `metadata`, where OpenAI's clients put labels.
/// Labels are strings, so a string is opaque unless its parameter takes one.
fn check_metadata(parameters: &Parameters, served: impl Fn(&str) -> bool) -> Result<(), ApiError> {
    let takes_text = |name: &str| {
        name.starts_with("guided_")
            || matches!(
                name,
                "stop" | "cache_salt" | "grammar" | "structural_tag" | "chat_template"
            )
    };
    let entries = parameters.get("metadata").and_then(Value::as_object).into_iter().flatten();
    for (name, value) in entries {
        let label = value.is_null() || (value.is_string() && !takes_text(name));
        let has_effect = match row(name) {
            Some(neutral) => !neutral.admits(value, parameters),
            None => served(name) && !matches!(name.as_str(), "model" | "user" | "metadata"),
        };
        if name == "raw_request" || (has_effect && !label && !parameters.contains_key(name)) {
            let param = format!("metadata.{name}");
            return Err(ApiError::unsupported(&param, format_args!("`{name}` inside `metadata`")));
        }
    }
    Ok(())
}
